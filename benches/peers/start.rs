//! What it costs to run nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::report::Target::AtMost;
use crate::report::{Report, Unit::Seconds};
use crate::site::{Site, output};
use crate::timing::{Helper, STOPWATCH, in_turns, time};

pub const RUN_TRUE: [&str; 4] = ["run", "--rm", "--", "/bin/true"];

pub fn plain(site: &Site, report: &mut Report) {
    let checkout = site.checkout(100);
    let mut immure = site.immure(&checkout, &RUN_TRUE);
    let mut crun = bare_crun(site);
    let (mut codex, mut srt) = (site.codex_sandbox(&checkout), site.srt(&checkout, &[]));
    codex.arg("/bin/true");
    srt.arg("/bin/true");
    // Each peer has its own rounds, so that the wake of a heavy one falls on no light one.
    let mut against = |peer, rounds, theirs: &mut dyn FnMut() -> f64, most| {
        let [ours, theirs] = in_turns(site.pick(rounds, 5), [&mut || time(&mut immure), theirs]);
        report.compare(Seconds, ("`run --rm -- /bin/true`", &ours), (peer, &theirs), AtMost(most));
    };
    against("bare crun", 200, &mut || crun.ask("")[0], 2.3);
    against("`codex sandbox`", 60, &mut || time(&mut codex), 0.7);
    against("`srt`", 20, &mut || time(&mut srt), 0.1);
}

pub fn podman(site: &Site, report: &mut Report) {
    let checkout = site.checkout(100);
    let mut immure = site.immure(&checkout, &["run", "--rm", "--engine=podman", "--", "/bin/true"]);
    let mut podman = Podman::new(site, "vfs").run();
    podman.args(["--volume=/usr:/usr:ro", "--rootfs"]).arg(root_directory(site));
    let mut podman = Helper::start(podman.arg("/bin/true"));
    let [ours, theirs] =
        in_turns(site.pick(40, 3), [&mut || time(&mut immure), &mut || podman.ask("")[0]]);
    report.compare(Seconds, ("the same on podman", &ours), ("`podman run`", &theirs), AtMost(1.3));
}

pub fn exec(site: &Site, report: &mut Report) {
    let checkout = site.checkout(100);
    let mut live = Helper::start(
        &mut site.immure(&checkout, &["run", "-q", "--rm", "--name=live", "--", "cat"]),
    );
    live.ask("0");
    let mut immure = site.immure(&checkout, &["exec", "live", "--", "/bin/true"]);
    let mut bwrap = site.command(site.tool("bwrap"), &checkout);
    bwrap.args("--unshare-all --ro-bind / / --proc /proc --dev /dev /bin/true".split(' '));
    let [ours, theirs] =
        in_turns(site.pick(200, 5), [&mut || time(&mut immure), &mut || time(&mut bwrap)]);
    report.compare(Seconds, ("`exec`", &ours), ("starting bubblewrap", &theirs), AtMost(1.0));
}

/// An empty root that needs only the host's `/usr`.
fn root_directory(site: &Site) -> PathBuf {
    let root = site.directory();
    for name in ["bin", "lib", "lib64"] {
        std::os::unix::fs::symlink(format!("usr/{name}"), root.join(name)).unwrap();
    }
    root
}

fn bare_crun(site: &Site) -> Helper {
    let bundle = site.directory();
    let ids = json!([{ "containerID": 0, "hostID": 0, "size": 1 }]);
    let namespaces =
        ["user", "mount", "pid", "ipc", "uts", "network"].map(|kind| json!({ "type": kind }));
    let spec = json!({
        "ociVersion": "1.0.2",
        "process": { "user": { "uid": 0, "gid": 0 }, "args": ["/bin/true"], "cwd": "/" },
        "root": { "path": root_directory(site), "readonly": true },
        "mounts": [
            { "destination": "/proc", "type": "proc", "source": "proc" },
            { "destination": "/dev", "type": "tmpfs", "source": "tmpfs" },
            { "destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"] },
        ],
        "linux": { "namespaces": namespaces, "uidMappings": ids, "gidMappings": ids },
    });
    fs::write(bundle.join("config.json"), spec.to_string()).unwrap();
    let mut crun = stopwatch(site, &bundle);
    crun.arg(site.tool("crun")).arg("--root").arg(bundle.join("run/state"));
    Helper::start(crun.args(["--cgroup-manager=disabled", "run", "--no-new-keyring", "bare"]))
}

/// Plain podman, with settings and a store of its own.
pub struct Podman<'a> {
    site: &'a Site,
    own: PathBuf,
}

impl<'a> Podman<'a> {
    pub fn new(site: &'a Site, driver: &str) -> Self {
        let own = site.directory();
        let (run, conmon, crun) = (own.join("run"), site.tool("conmon"), site.tool("crun"));
        let containers = format!(
            "[containers]\nkeyring = false\ndefault_sysctls = []\n[network]\nnetwork_config_dir = {own:?}\n\
         [engine]\nconmon_path = [{conmon:?}]\nhelper_binaries_dir = [{own:?}]\nruntime = 'crun'\n\
         cgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nlock_type = 'file'\ntmp_dir = {run:?}\n\
         [engine.runtimes]\ncrun = [{crun:?}]\n"
        );
        let storage = format!(
            "[storage]\ndriver = '{driver}'\ngraphroot = {:?}\nrunroot = '/run/store'\n\
             [storage.options]\nignore_chown_errors = 'true'\n",
            own.join("store")
        );
        fs::write(own.join("containers.conf"), containers).unwrap();
        fs::write(own.join("storage.conf"), storage).unwrap();
        std::os::unix::fs::symlink("/bin/false", own.join("netavark")).unwrap();
        let policy = r#"{"default": [{"type": "insecureAcceptAnything"}]}"#;
        fs::create_dir_all(own.join(".config/containers")).unwrap();
        fs::write(own.join(".config/containers/policy.json"), policy).unwrap();
        Self { site, own }
    }

    /// Its command, under the stopwatch.
    pub fn command(&self) -> Command {
        let Self { site, own } = self;
        let id = |flag| output(site.command("id", own).arg(flag));
        let mut podman = stopwatch(site, own);
        podman.env("HOME", own);
        podman
            .env("CONTAINERS_CONF", own.join("containers.conf"))
            .env("XDG_RUNTIME_DIR", own.join("run"));
        podman.env("CONTAINERS_STORAGE_CONF", own.join("storage.conf"));
        podman.env("_CONTAINERS_USERNS_CONFIGURED", "done");
        podman.env("_CONTAINERS_ROOTLESS_UID", id("-u")).env("_CONTAINERS_ROOTLESS_GID", id("-g"));
        podman.arg(site.tool("podman"));
        podman
    }

    pub fn run(&self) -> Command {
        let mut podman = self.command();
        podman.args(["run", "--rm", "--network=none", "--cgroups=disabled"]);
        podman
    }
}

/// crun refuses a hybrid cgroup tree, and podman needs its rootless namespace. So both are timed
/// from inside a namespace that hides the tree, and neither is charged for entering it.
fn stopwatch(site: &Site, dir: &Path) -> Command {
    let enter = "mkdir -p run && for at in /sys/fs/cgroup /run run; do mount -t tmpfs none $at; done && exec \"$@\"";
    let mut command = site.command("unshare", dir);
    command
        .args(["-Urm", "sh", "-c", enter, "sh"])
        .arg(std::env::current_exe().unwrap())
        .arg(STOPWATCH);
    command
}
