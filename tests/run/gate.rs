//! The gate, against engines that really do leave a protection out.
//!
//! Both engines end in crun, so a wrapper adopted in its place edits the spec that it is given.

use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::support::{
    Ran, Run, Who, World, across, eventually, everywhere, processes_with, signal,
};
use crate::{real_tool, settled_as, text};

struct Wrapped<'a> {
    world: &'a World,
    toolroot: PathBuf,
    /// Holds the wrapper and its jq filter.
    dir: PathBuf,
}

impl<'a> Wrapped<'a> {
    fn new(world: &'a World) -> Self {
        let (toolroot, dir) = (world.dir.join("toolroot"), world.dir.join("wrapper"));
        let script = format!(
            "#!/bin/sh\n\
             for word; do\n\
                 if [ \"$previous\" = --bundle ]; then\n\
                     edited=$(jq -f '{}/filter' \"$word/config.json\") || exit\n\
                     printf %s \"$edited\" > \"$word/config.json\"\n\
                 fi\n\
                 previous=$word\n\
             done\n\
             exec '{}' \"$@\"\n",
            text(&dir),
            text(&real_tool("crun"))
        );
        let mut tools = vec![("crun", world.write_program(dir.join("crun"), script))];
        if world.engine == "podman" {
            tools.extend(["podman", "conmon"].map(|tool| (tool, real_tool(tool))));
        }
        let wrapped = Self { world, toolroot, dir };
        tools.iter().for_each(|(tool, path)| wrapped.adopt(tool, path));
        wrapped
    }

    fn adopt(&self, tool: &str, path: &Path) {
        let mut adopt = self.world.immure(["toolroot", "adopt", tool, "--path", text(path)]);
        adopt.env("IMMURE_TOOLROOT", &self.toolroot).run().ok();
    }

    /// Also says whether the worker ran.
    fn run(&self, filter: &str) -> (Ran, bool) {
        let Self { world, toolroot, dir } = self;
        world.write(dir.join("filter"), filter);
        let sign = world.outside.join("ran");
        let mut worker =
            world.worker(&["--write", text(&world.outside)], &format!("touch {}", text(&sign)));
        (worker.env("IMMURE_TOOLROOT", toolroot).run(), std::fs::remove_file(sign).is_ok())
    }
}

#[test]
fn the_worker_never_starts_if_the_engine_departs_from_the_plan() {
    everywhere(|world| {
        let wrapped = Wrapped::new(world);
        let (control, ran) = wrapped.run(".");
        control.exits(0);
        assert!(ran);

        let without = |kind| format!("del(.linux.namespaces[] | select(.type == \"{kind}\"))");
        let bind = |target: &str| {
            let source = text(&wrapped.dir);
            format!(
                ".mounts += [{{destination: \"{target}\", type: \"bind\", source: \"{source}\", options: [\"rbind\"]}}]"
            )
        };
        let departures = [
            (without("network"), "shares the host's network namespace"),
            (
                without("ipc") + "| del(.mounts[] | select(.type == \"mqueue\"))",
                "shares the host's IPC namespace",
            ),
            (
                "del(.linux.seccomp, .annotations[\"run.oci.seccomp_bpf_data\"])".into(),
                "no seccomp filter",
            ),
            (
                ".process.capabilities.bounding = [\"CAP_SYS_ADMIN\"]".into(),
                "bounding capability set",
            ),
            (".process.noNewPrivileges = false".into(), "can gain new privileges"),
            (".root.readonly = false".into(), "the root is not read-only"),
            (bind("/tmp/extra"), "the mount /tmp/extra is not in the plan"),
            (bind("/dev/shm"), "the mount /dev/shm is not of the planned source"),
            (bind(text(&world.checkout)), "project is not of the planned source"),
        ];
        for (filter, cause) in departures {
            let (refusal, ran) = wrapped.run(&filter);
            refusal.refused(&["the gate refused", cause]);
            assert!(!ran, "{filter}");
            let evidence = settled_as(world, "last", "refused");
            assert!(evidence["started"].is_null() && evidence["axes"] == serde_json::json!({}));
            assert!(
                !std::path::Path::new(&format!("/proc/{}", evidence["observed"]["pid"])).exists()
            );
        }
    });
}

#[test]
fn podman_killed_with_its_launcher_and_supervisor_before_init_starts_leaves_no_helper() {
    across(&[Who::User], &["podman"], |world| {
        let wrapped = Wrapped::new(world);
        let sign = world.outside.join("podman");
        // podman has made the container by now, and conmon and crun wait for its word.
        world.write_program(
            wrapped.dir.join("crun"),
            format!(
                "#!/bin/sh\ncase \" $* \" in *' start '*) touch {0}; sleep 600; esac\n\
                 exec '{1}' \"$@\"\n",
                text(&sign),
                text(&real_tool("crun"))
            ),
        );
        wrapped.adopt("crun", &wrapped.dir.join("crun"));
        let mut run = world.worker(&[], "true");
        let mut supervisor = run.env("IMMURE_TOOLROOT", &wrapped.toolroot).spawn().unwrap();
        eventually("podman is about to start init", || sign.exists());
        assert!(!processes_with(&format!("-r {}", text(&wrapped.dir))).is_empty());

        // The launcher, the first process of its namespace, and podman: each the first child.
        let child_of = |pid: &i32| {
            let all =
                procfs::process::all_processes().unwrap().filter_map(|one| one.ok()?.stat().ok());
            all.filter(|stat| stat.ppid == *pid)
                .min_by_key(|stat| (stat.starttime, stat.pid))
                .map(|stat| stat.pid)
        };
        let chain: Vec<_> =
            std::iter::successors(Some(supervisor.id() as i32), child_of).take(4).collect();
        assert_eq!(world.read(format!("/proc/{}/comm", chain[3])), "podman\n");
        chain.iter().for_each(|pid| signal(*pid, Signal::STOP));
        chain.iter().rev().for_each(|pid| signal(*pid, Signal::KILL));
        supervisor.wait().unwrap();
        eventually("no helper is left", || processes_with(text(&wrapped.dir)).is_empty());
        world.cli("reconcile").ok();
        settled_as(world, "last", "lost");
        assert_eq!(processes_with(text(&wrapped.dir)), [0; 0]);
    });
}

#[test]
fn an_engine_that_fails_is_quoted_and_leaves_nothing() {
    everywhere(|world| {
        let (refusal, ran) = Wrapped::new(world).run(".process.args = [\"/no-such-init\"]");
        refusal.refused(&["engine did not start", "no-such-init"]);
        assert!(!ran);
        crate::assert_nothing_is_left(world);
    });
}

#[test]
fn a_resume_whose_engine_fails_leaves_no_copy_of_its_own_for_the_next() {
    across(&[Who::User], &["crun"], |world| {
        world.write("secret", "private");
        world.sh(&["--name", "first", "--hide", "secret"], "true").ok();
        let (wrapped, open) = (Wrapped::new(world), world.write(world.outside.join("p.toml"), ""));
        world.write(wrapped.dir.join("filter"), ".process.args = [\"/no-such-init\"]");
        let mut resume = world.immure(["resume", "first", "--policy", text(&open), "--", "true"]);
        resume.env("IMMURE_TOOLROOT", &wrapped.toolroot).run().refused(&["did not start"]);
        assert_eq!(world.cli("resume first -- ls").ok(), "README.md");
    });
}

#[test]
fn the_evidence_has_the_hash_of_the_init_that_ran_and_a_changed_init_never_runs() {
    across(&[Who::User], &["crun", "podman", "gvisor", "direct"], |world| {
        let hash_in_evidence = || world.inspect("last")["init_sha256"].as_str().unwrap().to_owned();
        let hash_on_disk = || world.unconfined("sha256sum $IMMURE_HOME/init/* | cut -c-64").ok();
        world.sh(&[], "true").ok();
        let genuine = hash_on_disk();
        assert_eq!(hash_in_evidence(), genuine);
        world
            .unconfined("cd $IMMURE_HOME/init; chmod u+w *; sed -i s/immure/IMMURE/ *; chmod 555 *")
            .ok();
        assert_ne!(hash_on_disk(), genuine);
        world.sh(&[], "true").ok();
        assert_eq!([hash_in_evidence(), hash_on_disk()], [genuine.as_str(); 2]);
    });
}
