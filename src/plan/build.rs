//! Builds a plan from a policy and the facts of the host.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::capabilities::{Capabilities, Isolation};
use super::environment::Environment;
use super::model::{ETC_COPY, Etc, ImageRoot, Scratch};
use super::model::{INIT, Mount, MountKind, Plan, Role, RootFs, User};
use super::root;
use crate::base::{ErrorKind, Result, text};
use crate::host::Host;
use crate::host::layout::PROCESSORS;
use crate::host::toolchains::Toolchains;
use crate::policy::{Axis, EngineKind, Env};
use crate::record::Limits;
use crate::seccomp::Variant;

const VERSION: u32 = 1;
const BESIDE_CHECKOUT: &str = "beside-checkout";
/// Where programs that the worker installs for itself go, relative to the home.
pub(super) const USER_PREFIX: &str = ".local";
pub(super) const USER_BIN: &str = ".local/bin";
pub(super) const NPM_PREFIX: &str = "NPM_CONFIG_PREFIX";
/// The environment variables that are passed by default. They only say how to show text.
const PRESENTATION: [&str; 7] =
    ["TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE", "TZ"];

pub struct Inputs<'a> {
    pub host: &'a Host,
    pub engine: EngineKind,
    pub capabilities: Capabilities,
    pub waived: BTreeSet<Axis>,
    pub image: Option<&'a ImageRoot>,
    /// Absent with an image.
    pub etc: Option<&'a Etc>,
    /// Whether the worker's processes may trace each other.
    pub debug: bool,
    /// Resolved and checked. A later mount replaces an earlier one of the same target.
    pub mounts: Vec<Mount>,
    pub toolchains: &'a Toolchains,
    /// The directory on the host that is the worker's home.
    pub home: Option<&'a Path>,
    /// Where that is inside.
    pub home_at: &'a Path,
    pub limits: Limits,
    pub cwd: &'a Path,
    pub env: &'a Env,
    pub host_env: &'a BTreeMap<OsString, OsString>,
}

/// Where the home of a worker is that is no user of an image.
pub fn default_home(host: &Host) -> &Path {
    let usable = host.home.parent().is_some() && !host.layout.holds(&host.home);
    if usable { &host.home } else { Path::new("/home/worker") }
}

pub fn build(inputs: Inputs) -> Result<Plan> {
    let Inputs { host, image, home_at: home, .. } = inputs;
    let shell = match image {
        Some(image) if image.present.contains(Path::new(root::BASH)) => Path::new(root::BASH),
        Some(_) => Path::new("/bin/sh"),
        None => &host.layout.shell,
    };
    let mounts = mounts(&inputs, home)?;
    // What root's worker writes belongs to root on disk, so it must not be able to set uid bits
    // anywhere that another user can reach.
    let writes_as_root = host.user.is_root && mounts.iter().any(|mount| mount.role == Role::Write);
    Ok(Plan {
        version: VERSION,
        engine: inputs.engine,
        capabilities: inputs.capabilities,
        umask: host.umask,
        hard_limits: host.hard_limits.clone(),
        user: User::of(host),
        inner_user: image.and_then(|image| image.user.clone()),
        rootfs: RootFs {
            image: image.and_then(|image| image.layers.first().cloned()),
            layers: image.map(|image| image.layers.clone()).unwrap_or_default(),
            upper: image.and_then(|image| image.upper.clone()),
            entries: root::entries(&root::RootInputs {
                host,
                home,
                shell,
                etc: inputs.etc,
                image,
                capabilities: inputs.capabilities,
                cwd: inputs.cwd,
                mounts: &mounts,
            }),
        },
        mounts,
        seccomp: if writes_as_root { Variant::NoSetuid } else { Variant::Standard }
            .debugging(inputs.debug),
        cwd: inputs.cwd.to_owned(),
        env: environment(&inputs, home, shell)?,
        limits: inputs.limits,
        waived: inputs.waived,
    })
}

fn mounts(inputs: &Inputs, home: &Path) -> Result<Vec<Mount>> {
    let private = |target: &str, kind| Mount { target: target.into(), role: Role::Private, kind };
    let tmpfs = || MountKind::Tmpfs { size: inputs.limits.tmp.0 };
    let source = crate::init::path(&inputs.host.state);
    let init = MountKind::Bind { source, writable: false, directory: false };
    let mut all = vec![
        private("/proc", MountKind::Proc),
        private("/dev", MountKind::Dev),
        private("/dev/pts", MountKind::Devpts),
        private("/dev/shm", tmpfs()),
        Mount { target: INIT.into(), role: Role::Init, kind: init },
    ];
    all.extend(
        inputs.image.is_none_or(|image| !image.has_own_tmp).then(|| private("/tmp", tmpfs())),
    );
    all.extend(inputs.limits.is_scoped().then(|| private("/sys/fs/cgroup", MountKind::Cgroup)));
    if inputs.image.is_none() {
        let system = inputs.host.layout.directories.iter();
        all.extend(system.map(|(target, source)| Mount::bind(Role::System, source, target, false)));
    }
    all.extend(system_settings(inputs));
    all.extend(
        inputs.image.filter(|image| image.upper.is_none()).map(|_| private("/var/tmp", tmpfs())),
    );
    all.extend(inputs.home.map(
        |source| match inputs.image.and_then(|image| image.home_work.clone()) {
            Some(work) => {
                let kind = MountKind::OverRoot { scratch: Scratch { upper: source.into(), work } };
                Mount { target: home.into(), role: Role::Home, kind }
            }
            None => Mount::bind(Role::Home, source, home, true),
        },
    ));
    all.extend(inputs.mounts.iter().cloned());
    all.extend(beside_checkout(inputs, &all));

    let by_target: BTreeMap<PathBuf, Mount> =
        all.into_iter().map(|mount| (mount.target.clone(), mount)).collect();
    for mount in by_target.values() {
        let mut paths = std::iter::once(mount.target.as_path()).chain(mount.source());
        if let Some(path) = paths.find(|path| path.to_str().is_none()) {
            return Err(ErrorKind::InvalidInput
                .error(format!("cannot mount {}", text::escape(path)))
                .because("an OCI spec is JSON, which cannot hold a name that is not UTF-8")
                .remedy("rename it"));
        }
        if mount.role != Role::Init && Path::new(INIT).starts_with(&mount.target) {
            return Err(ErrorKind::InvalidInput
                .error(format!("cannot mount {}", mount.target.display()))
                .because("immure's init lives at that path inside")
                .remedy("move it to another path"));
        }
    }
    Ok(by_target.into_values().collect())
}

/// The mounts for `/etc` and `/sys`.
fn system_settings(inputs: &Inputs) -> Vec<Mount> {
    let bind = |source: &Path, target: &Path| Mount::bind(Role::System, source, target, false);
    let isolation = inputs.capabilities.isolation;
    let mut mounts = match inputs.etc {
        Some(etc) if isolation == Isolation::Shared => {
            etc.originals.iter().map(|path| bind(path, path)).collect()
        }
        etc => Vec::from_iter(etc.map(|etc| bind(&etc.copy, ETC_COPY.as_ref()))),
    };
    // A kernel of its own describes its own processors.
    if inputs.host.layout.has_processors && isolation != Isolation::OwnKernel {
        mounts.push(bind(PROCESSORS.as_ref(), PROCESSORS.as_ref()));
    }
    mounts
}

/// A writable directory in the place of the checkout's parent, for `git worktree add ../x`, unless
/// something is there already. It lies in the worker's home, and is kept as the home is.
fn beside_checkout(inputs: &Inputs, mounts: &[Mount]) -> Option<Mount> {
    let home = inputs
        .home
        .filter(|_| inputs.image.is_none() && inputs.capabilities.isolation != Isolation::Shared)?;
    let parent = mounts.iter().find(|mount| mount.role == Role::Workspace)?.target.parent()?;
    let in_root = ["/etc", "/run", "/var/tmp", INIT]
        .map(Path::new)
        .into_iter()
        .chain([inputs.host.written_home.as_path()]);
    let is_taken = mounts.iter().any(|mount| parent.starts_with(&mount.target))
        || in_root.into_iter().any(|path| path.starts_with(parent));
    (!is_taken).then(|| Mount::bind(Role::Home, &home.join(BESIDE_CHECKOUT), parent, true))
}

fn environment(inputs: &Inputs, home: &Path, shell: &Path) -> Result<Environment> {
    let on_host = |name: &str| inputs.host_env.get(std::ffi::OsStr::new(name));
    let mut env = Environment::default();
    let path: Vec<_> = inputs.toolchains.path.iter().map(|entry| entry.as_os_str()).collect();
    env.set("PATH", path.join(":".as_ref()));
    env.set("SHELL", shell);
    for name in PRESENTATION {
        on_host(name).into_iter().for_each(|value| env.set(name, value));
    }
    inputs.toolchains.variables.iter().for_each(|(name, value)| env.set(name, value));
    // npm's own prefix is read-only. nvm refuses to work beside another.
    let has_nvm = inputs
        .mounts
        .iter()
        .any(|mount| [".nvm", "nvm"].iter().any(|name| mount.target.ends_with(name)))
        || inputs
            .image
            .is_some_and(|image| image.env.iter().any(|entry| entry.starts_with("NVM_DIR=")));
    if !has_nvm && inputs.image.is_none_or(|image| image.upper.is_none()) {
        env.set(NPM_PREFIX, home.join(USER_PREFIX));
    }
    // The leak check traces the program as it exits, and fails it if that is denied. A project that
    // sets one of these leaves the other in force.
    for name in ["ASAN_OPTIONS", "LSAN_OPTIONS"]
        .iter()
        .filter(|_| !inputs.debug && inputs.capabilities.confines(Axis::Syscalls))
    {
        env.set(name, "detect_leaks=0");
    }
    let of_image = inputs.image.iter().flat_map(|image| &image.env);
    of_image
        .filter_map(|entry| entry.split_once('='))
        .for_each(|(name, value)| env.set(name, value));
    env.set("HOME", home);
    env.set("PWD", inputs.cwd);
    let user = inputs.image.and_then(|image| image.user.as_ref());
    let name = user.map_or(&inputs.host.user.name, |user| &user.name);
    env.set("USER", name);
    env.set("LOGNAME", name);
    // First, so that the `immure` inside wins over the host's own in a toolchain.
    let own = Path::new(INIT).parent().unwrap_or(Path::new("/")).as_os_str();
    env.set("PATH", [own, env.get("PATH").unwrap_or_default()].join(":".as_ref()));

    let (path, installed) = (env.get("PATH").unwrap_or_default(), home.join(USER_BIN));
    if !std::env::split_paths(path).any(|entry| entry == installed)
        && std::env::join_paths([&installed]).is_ok()
    {
        env.set("PATH", [path, installed.as_os_str()].join(":".as_ref()));
    }
    for name in &inputs.env.pass {
        let value = on_host(name).ok_or_else(|| {
            ErrorKind::InvalidInput
                .error(format!("cannot pass the variable {name}"))
                .because("it is not set on the host")
                .remedy(format!("export it, or give a value with --env {name}=VALUE"))
        })?;
        env.set_private(name, value);
    }
    inputs.env.set.iter().for_each(|(name, value)| env.set_private(name, value));
    Ok(env)
}
