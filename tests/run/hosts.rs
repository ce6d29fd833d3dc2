//! Hosts that are unusual, made in private namespaces, and `doctor`'s account of them.

use crate::support::{self, OCI_ENGINES, Run, Who, across, everywhere, on_each_engine, once};
use crate::{assert_nothing_is_left, text};

const NO_USER_NAMESPACES: &str = "echo 0 > /proc/sys/user/max_user_namespaces";

#[test]
fn a_host_without_user_namespaces_is_refused_with_the_setting_that_forbids_them() {
    on_each_engine(|world| {
        let run = "$IMMURE run --rm -- echo ran";
        assert_eq!(world.on_private_host("true", run).ok(), "ran");
        let ran = world.on_private_host(NO_USER_NAMESPACES, run);
        ran.refused(&["user namespace", "user.max_user_namespaces is 0"]);
        assert_eq!(ran.stdout, "");
        assert_nothing_is_left(world);
    });
}

#[test]
fn root_on_a_host_without_user_namespaces_is_refused_alike() {
    across(&[Who::Root], &OCI_ENGINES, |world| {
        let script = format!(
            "echo ready; read -r mapped; exec sh -c '{NO_USER_NAMESPACES} && $IMMURE run -- echo ran'"
        );
        let mut command = world.command("unshare");
        command.args(["--user", "sh", "-c", &script]).stdin(std::process::Stdio::piped());
        let mut run = crate::Background::start(&mut command);
        for map in ["uid_map", "gid_map"] {
            std::fs::write(format!("/proc/{}/{map}", run.pid()), "0 0 65536").unwrap();
        }
        drop(run.child.stdin.take());
        run.finish().refused(&["user.max_user_namespaces is 0"]);
        assert_nothing_is_left(world);
    });
}

#[test]
fn root_with_no_other_uid_to_give_is_refused() {
    once(|world| {
        world.unconfined("unshare -Ur $IMMURE run -- true").refused(&["never runs as uid 0"]);
    });
}

#[test]
fn under_a_masked_proc_the_refusal_names_the_mask() {
    on_each_engine(|world| {
        let ran =
            world.on_private_host("mount --bind /dev/null /proc/uptime", "$IMMURE run -- true");
        ran.refused(&["masked", "unmask=/proc/*"]);
        assert_nothing_is_left(world);
    });
}

#[test]
fn a_home_inside_usr_is_not_shown_along_with_it() {
    on_each_engine(|world| {
        world.write(world.home.join(".ssh/id_ed25519"), "private");
        let setup =
            "mount --bind ~ /usr/local/share && export HOME=/usr/local/share && cd ~/project";
        let probe = "cat /usr/local/share/.ssh/id_ed25519 README.md";
        assert_eq!(world.on_private_host(setup, probe).ok(), "privateA project.");
        let ran =
            world.on_private_host(setup, &format!("unset IMMURE_HOME; $IMMURE run -- {probe}"));
        assert_eq!(ran.exits(1).stdout, "A project.\n");
    });
}

#[test]
fn another_users_credentials_are_forbidden_too() {
    once(|world| {
        let setup = "mount -t tmpfs none /home && mkdir -p /home/other/.ssh /home/other/data";
        // The tests' own executable may lie under /home.
        world.unconfined("cp $IMMURE ~/immure").ok();
        let run = |path| world.on_private_host(setup, &format!("~/immure spec --read {path}"));
        run("/home/other").refused(&["credentials"]);
        run("/home/other/data").ok();
    });
}

#[test]
fn root_can_use_a_toolroot_under_a_closed_directory() {
    across(&[Who::Root], &OCI_ENGINES, |world| {
        let toolroot = world.home.join(".local/share/immure/toolroot");
        world.make_dir(toolroot.parent().unwrap());
        world.command("cp").arg("-a").args([support::toolroot(), &toolroot]).run().ok();
        let mut worker = world.worker(&[], "cat README.md");
        assert_eq!(worker.env_remove("IMMURE_TOOLROOT").run().ok(), "A project.");
        let tool = world.inspect("last")["tools"][0]["path"].to_string();
        assert!(tool.contains(text(&toolroot)), "{tool}");
    });
}

#[test]
fn long_paths_and_odd_names_are_only_names() {
    everywhere(|world| {
        let odd = world.make_dir(world.dir.join("-a b,ro:c'd\"e\\f=g$h;é").join("long".repeat(50)));
        let [home, state] = ["home", "state"].map(|name| odd.join(name));
        let checkout = world.make_dir(home.join("--check, out:\"1\""));
        world.write(checkout.join("node_modules/cached"), "cached\n");
        world.write(checkout.join(".gitignore"), "node_modules\n");
        world.write_program(checkout.join("-run me"), "#!/bin/sh\necho \"$1\"\n");
        world.command("git").args(["init", "-q"]).current_dir(&checkout).run().ok();
        let [read, write, scratch] = ["--read", "--write", "--scratch"].map(|flag| {
            let file = world.write(odd.join(format!("{flag},rw: x\ny/file")), "given\n");
            format!("{flag}={}", text(file.parent().unwrap()))
        });
        let immure = |args: &[&str]| {
            world
                .immure(args)
                .env("HOME", &home)
                .env("IMMURE_HOME", &state)
                .current_dir(&checkout)
                .run()
        };
        let id = immure(&["run", "--detach", &read, &write, &scratch, "--", "sleep", "600"]).ok();
        let seen =
            immure(&["exec", "--", "sh", "-c", "pwd; cat node_modules/cached ../../--*/file"]);
        let dashed = immure(&["exec", "--", "./-run me", "--help"]);
        immure(&["stop", &id]).ok();
        assert_eq!(seen.ok(), format!("{}\ncached\ngiven\ngiven\ngiven", text(&checkout)));
        assert_eq!(dashed.ok(), "--help");
    });
}

#[test]
fn a_strict_umask_and_low_hard_limits_do_not_stop_a_run() {
    everywhere(|world| {
        let run = "$IMMURE run -- sh -c 'umask; whoami >/dev/null && cat README.md'";
        let ran = world
            .unconfined(&format!("umask 077; prlimit --nofile=256 --nproc=900 --core=0 {run}"));
        assert_eq!(ran.ok(), "0077\nA project.");
    });
}

#[test]
fn under_sudo_the_users_home_is_no_workspace_either() {
    support::across(&[support::Who::Root], &["crun"], |world| {
        let home = world.make_dir(world.outside.join("home"));
        std::os::unix::fs::chown(&home, Some(4244), Some(4244)).unwrap();
        let run = format!("cd {home:?} && $IMMURE run --rm -- true");
        world.unconfined(&run).ok();
        let entry = format!("someone:x:4244:4244::{}:/bin/sh\n", home.display());
        let passwd = world.write(world.dir.join("passwd"), world.read("/etc/passwd") + &entry);
        let listed = format!("mount --bind {passwd:?} /etc/passwd && {run}");
        let mut sudo = world.command("unshare");
        sudo.args(["-m", "sh", "-c", &listed]).run().refused(&["cannot be a workspace"]);
    });
}

#[test]
fn doctor_tries_each_engine_and_leaves_nothing() {
    support::as_each_user(|world| {
        // A limit that is no part of a trial must not fail it.
        world.write(world.home.join(".config/immure/config.toml"), "[limits]\ncpus = 2\n");
        let report = world.cli("doctor --json").json();
        for name in OCI_ENGINES {
            let mut engines = report["engines"].as_array().unwrap().iter();
            let trial = engines.find(|trial| trial["name"] == name).unwrap();
            assert!(trial["works"] == true && trial["axes"]["network"] == "observed", "{trial}");
        }
        assert_nothing_is_left(world);
    });
}

#[test]
fn doctor_names_the_cause_and_remedy_of_what_fails_and_installs_nothing() {
    once(|world| {
        let ran = world.on_private_host(NO_USER_NAMESPACES, "$IMMURE doctor");
        assert!(ran.exits(1).stdout.contains("cause: user.max_user_namespaces is 0"), "{ran:?}");

        let empty = world.dir.join("toolroot");
        let ran = world.immure(["doctor"]).env("IMMURE_TOOLROOT", &empty).run();
        assert!(ran.exits(1).stdout.contains("remedy: immure toolroot install crun"), "{ran:?}");
        assert!(!empty.exists());
    });
}
