//! podman with crun, given the plan as flags.
//!
//! It runs in the launcher's user namespace with a store that dies with that namespace. So it
//! needs no subordinate ids, starts no pause process, and reads none of the user's configuration.

use std::ffi::OsString;
use std::path::Path;

use super::driver::Engine;
use super::tools::Tools;
use crate::base::{Result, ResultExt};
use crate::host;
use crate::host::layout::PROCESSORS;
use crate::init::wire::{Program, Step};
use crate::plan::{
    Capabilities, HOSTNAME, INIT, INNER_ID, Mount, MountKind, Plan, RootEntry, User, oci, stage,
};
use crate::record::Tool;

const OWN: &str = "/run/immure/podman";
/// The files that podman mounts, with their text.
const OWN_FILES: [(&str, &str); 2] = [("/run/.containerenv", ""), ("/etc/hostname", HOSTNAME)];

pub struct Podman;

impl Engine for Podman {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            tools: &[Tool::Podman, Tool::Conmon, Tool::Crun],
            own_mounts: &[
                "/sys",
                "/sys/fs/cgroup",
                "/dev/mqueue",
                "/run/.containerenv",
                "/etc/hostname",
            ],
            starts_heavy: true,
            ..Capabilities::OCI
        }
    }

    fn steps(&self, plan: &Plan, tools: &Tools) -> Result<Vec<Step>> {
        let mut steps = tools.staged(plan);
        // podman wants a profile before it loads any filter; crun then takes the compiled one.
        let profile = serde_json::to_vec(&crate::seccomp::oci(plan.init_filter()));
        let bytes = profile.context("cannot encode the seccomp profile")?;
        steps.push(Step::File { path: format!("{OWN}/seccomp.json").into(), bytes });
        steps.extend(
            ["/sys/fs/cgroup", PROCESSORS]
                .map(|point| Step::Directory { path: format!("{OWN}{point}").into() }),
        );
        steps.extend(OWN_FILES.map(|(path, text)| Step::File {
            path: format!("{OWN}{path}").into(),
            bytes: format!("{text}\n").into(),
        }));
        // podman 4 takes no options for a devpts, and its own has no limit on terminals.
        let options = "newinstance,ptmxmode=0666,mode=0620,max=256".into();
        steps.push(Step::Devpts { path: format!("{OWN}/pts").into(), options });
        steps.push(Step::Guard);
        let store = Storage { path: &format!("{OWN}/store"), is_layered: false, read_only: None };
        steps.extend(command(tools, &plan.user, &store, flags(plan), Vec::new())?);
        Ok(steps)
    }
}

fn flags(plan: &Plan) -> Vec<String> {
    let fixed = "run --detach --network=none --cap-drop=all --security-opt=no-new-privileges \
        --security-opt=label=disable --read-only-tmpfs=false --cgroups=disabled \
        --cgroupns=private --pid=private --ipc=private --uts=private --unsetenv-all \
        --http-proxy=false --no-hosts --passwd=false --log-driver=none --systemd=false \
        --sdnotify=ignore --preserve-fds=1 --workdir=/";
    let mut flags: Vec<String> = fixed.split_whitespace().map(Into::into).collect();
    flags.extend([
        format!("--read-only={}", plan.rootfs.upper.is_none()),
        format!("--umask={:04o}", plan.umask),
        format!("--hostname={HOSTNAME}"),
        format!("--uidmap={INNER_ID}:0:1"),
        format!("--gidmap={INNER_ID}:0:1"),
        format!("--user={INNER_ID}:{INNER_ID}"),
        format!("--security-opt=mask={}", oci::MASKED.join(":")),
        format!("--security-opt=seccomp={OWN}/seccomp.json"),
        format!("--annotation={}={}", oci::SECCOMP_ANNOTATION, oci::compiled_filter(plan)),
        // Left alone, podman mounts a sysfs and a cgroup tree that the plan does not have.
        format!("--mount=type=bind,src={OWN}/sys,dst=/sys,ro"),
    ]);
    if !plan.limits.is_scoped() {
        flags.push(format!("--mount=type=bind,src={OWN}/sys/fs/cgroup,dst=/sys/fs/cgroup,ro"));
    }
    // With a writable root, podman's own two files would be writable too, and they are in memory.
    if plan.rootfs.upper.is_some() {
        flags.extend(
            OWN_FILES.map(|(path, _)| format!("--mount=type=bind,src={OWN}{path},dst={path},ro")),
        );
    }
    flags.extend(plan.mounts.iter().enumerate().filter_map(mount));
    flags.extend(["--rootfs", stage::ROOT, INIT, "pid1"].map(Into::into));
    flags
}

fn mount((index, mount): (usize, &Mount)) -> Option<String> {
    // podman reads the flag as a line of CSV.
    let target = format!("\"dst={}\"", mount.target.to_string_lossy().replace('"', "\"\""));
    let options = match mount.kind {
        MountKind::Proc | MountKind::Dev => return None,
        MountKind::Devpts => format!("type=bind,src={OWN}/pts,nosuid,noexec,dev,rw"),
        MountKind::Tmpfs { size } => {
            format!("type=tmpfs,tmpfs-size={size},tmpfs-mode=1777,notmpcopyup")
        }
        _ => {
            let access = if mount.writable() { "rw" } else { "ro" };
            format!("type=bind,src={},nosuid,nodev,{access}", stage::source(index, mount).display())
        }
    };
    Some(format!("--mount={options},{target}"))
}

/// Where podman keeps images.
pub struct Storage<'a> {
    pub path: &'a str,
    /// Whether layers are kept apart, which takes a file system that can hold an overlay.
    pub is_layered: bool,
    /// A further store, whose images it only reads.
    pub read_only: Option<&'a str>,
}

/// The steps that configure podman on `store`, and then become `podman ARGS`.
pub fn command(
    tools: &Tools,
    user: &User,
    store: &Storage,
    args: Vec<String>,
    mut env: Vec<OsString>,
) -> Result<Vec<Step>> {
    let Settings { files, variables } = settings(tools, (user.uid, user.gid), store, [OWN, OWN])?;
    env.extend(variables.iter().map(|(name, value)| format!("{name}={value}").into()));
    let podman = tools.path(Tool::Podman)?;
    let argv = [podman.into()].into_iter().chain(args.into_iter().map(Into::into)).collect();
    let exec = Step::Exec { program: Program { argv, env, cwd: OWN.into() } };
    Ok(files.iter().map(|entry| entry.step("/")).chain([exec]).collect())
}

/// All that podman is told, in place of the user's and the system's configuration.
#[derive(Clone)]
pub struct Settings {
    pub files: Vec<RootEntry>,
    pub variables: Vec<(&'static str, String)>,
}

/// The settings of a podman that is uid 0 of a namespace, and has `ids` outside it. Its files are in
/// `own`, and it writes to `run`.
pub fn settings(
    tools: &Tools,
    ids: (u32, u32),
    store: &Storage,
    [own, run]: [&str; 2],
) -> Result<Settings> {
    let quoted = |path: &Path| toml::Value::from(path.to_string_lossy().as_ref()).to_string();
    let (conmon, crun) = (quoted(tools.path(Tool::Conmon)?), quoted(tools.path(Tool::Crun)?));
    let containers = format!(
        "[containers]\ndefault_sysctls = []\nkeyring = false\n\
         [network]\nnetwork_config_dir = '{run}/net'\n\
         [engine]\nconmon_path = [{conmon}]\nhelper_binaries_dir = ['{own}/helpers']\nhooks_dir = ['{own}/none']\n\
         runtime = 'crun'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nlock_type = 'file'\n\
         tmp_dir = '{run}/tmp'\nstatic_dir = '{run}/state'\nimage_copy_tmp_dir = 'storage'\n\
         [engine.runtimes]\ncrun = [{crun}]\n"
    );
    let Storage { path, is_layered, read_only } = store;
    let (driver, others) =
        (if *is_layered { "overlay" } else { "vfs" }, Vec::from_iter(read_only.iter().copied()));
    let storage = format!(
        "[storage]\ndriver = '{driver}'\ngraphroot = '{path}'\nrunroot = '{run}/run'\n\
         [storage.options]\nadditionalimagestores = {others:?}\n\
         [storage.options.{driver}]\nignore_chown_errors = 'true'\n"
    );
    let variables = vec![
        ("PATH", "/usr/bin:/bin".into()),
        ("HOME", own.into()),
        ("XDG_RUNTIME_DIR", run.into()),
        ("CONTAINERS_CONF", format!("{own}/containers.conf")),
        ("CONTAINERS_STORAGE_CONF", format!("{own}/storage.conf")),
        ("PODMAN_IGNORE_CGROUPSV1_WARNING", "1".into()),
        // These tell podman that it is in its rootless namespace already.
        ("_CONTAINERS_USERNS_CONFIGURED", "done".into()),
        ("_CONTAINERS_ROOTLESS_UID", ids.0.to_string()),
        ("_CONTAINERS_ROOTLESS_GID", ids.1.to_string()),
    ];
    let file =
        |name: &str, text: String| RootEntry::File { path: format!("{own}/{name}").into(), text };
    let never_run = host::system_program("false").unwrap_or_default();
    let files = vec![
        RootEntry::Directory { path: format!("{own}/none").into() },
        // podman insists on finding its network helper, which it never needs here.
        RootEntry::Link { path: format!("{own}/helpers/netavark").into(), target: never_run },
        file("containers.conf", containers),
        file("storage.conf", storage),
        // Without one of its own, podman mounts what the host's mounts.conf lists.
        file(".config/containers/mounts.conf", String::new()),
    ];
    Ok(Settings { files, variables })
}
