//! The plan for an engine that mounts nothing.
//!
//! Each mount then names a path that the worker may use where it is. The home is the attempt's own
//! directory, and what would be mounted in it is linked from it.

use std::path::{Path, PathBuf};

use super::build::{NPM_PREFIX, USER_BIN, USER_PREFIX};
use super::model::{INIT, Mount, MountKind, Plan, Role};
use crate::base::{ErrorKind, Result};
use crate::host::toolchains::GEM_HOME;
use crate::policy::Axis;
use crate::seccomp::Variant;

/// The host's files that the worker reads in place of generated ones.
const SHARED_FILES: [&str; 4] = ["/etc/passwd", "/etc/group", "/etc/hosts", "/etc/nsswitch.conf"];
/// The directory in the home from which `PATH` finds the `immure` inside.
const OWN_BIN: &str = ".immure/bin";

/// Rewrites a plan so that it needs no mount. `tmp` is a directory of the attempt's, in place of a
/// private `/tmp`.
pub fn adapt(mut plan: Plan, tmp: Option<&Path>) -> Result<Plan> {
    let home = plan.mounts.iter().find(|mount| mount.role == Role::Home);
    let home: Option<(PathBuf, PathBuf)> =
        home.and_then(|home| Some((home.target.clone(), home.source()?.into())));
    let moved = |target: &Path| {
        home.as_ref().and_then(|(from, to)| Some(to.join(target.strip_prefix(from).ok()?)))
    };
    let covers_part_of_the_system = |mount: &&Mount| {
        mount.role == Role::Private
            && plan.parent_of(&mount.target).is_some_and(|parent| parent.role == Role::System)
    };
    let cover = plan.mounts.iter().find(covers_part_of_the_system);
    if let Some(cover) = cover.filter(|_| plan.capabilities.confines(Axis::Filesystem)) {
        let (engine, home) = (plan.engine, cover.target.display());
        return Err(ErrorKind::Unsupported
            .error(format!("the {engine} engine cannot hide {home}"))
            .because("that home lies in a system directory, which every worker reads")
            .remedy("use an engine with mounts, such as crun"));
    }
    plan.mounts.retain(|mount| mount.role != Role::Private);
    for mount in &mut plan.mounts {
        if let MountKind::Overlay { lower, .. } = &mount.kind {
            mount.kind =
                MountKind::Bind { source: lower.clone(), writable: false, directory: true };
        }
        let linked = match mount.role {
            Role::Init => home.as_ref().map(|(_, home)| home.join(OWN_BIN).join("immure")),
            Role::Home | Role::Toolchain | Role::Scratch | Role::Agent
                if mount.source().is_some() =>
            {
                moved(&mount.target)
            }
            _ => None,
        };
        mount.target = linked
            .or(mount.source().map(Into::into))
            .unwrap_or(mount.target.clone())
            .components()
            .collect();
    }
    plan.rootfs.entries.clear();
    plan.mounts.extend(SHARED_FILES.map(PathBuf::from).map(|path| Mount {
        kind: MountKind::Bind { source: path.clone(), writable: false, directory: false },
        target: path,
        role: Role::System,
    }));
    if let Some(tmp) = tmp {
        plan.mounts.push(Mount::bind(Role::Private, tmp, tmp, true));
        plan.env.set("TMPDIR", tmp);
    }
    plan.mounts.sort_by(|one, other| one.target.cmp(&other.target));
    if let Some((_, home)) = &home {
        let path = plan.env.get("PATH").unwrap_or_default().to_owned();
        let rest = std::env::split_paths(&path)
            .filter(|entry| Some(entry.as_path()) != Path::new(INIT).parent())
            .map(|entry| moved(&entry).filter(|_| entry.ends_with(USER_BIN)).unwrap_or(entry));
        let path = std::env::join_paths([home.join(OWN_BIN)].into_iter().chain(rest));
        let colon = |_| {
            ErrorKind::InvalidInput
                .error("IMMURE_HOME has a colon, which PATH cannot hold")
                .remedy("choose another")
        };
        plan.env.set("PATH", path.map_err(colon)?);
        plan.env.set("HOME", home);
        plan.env.set(NPM_PREFIX, home.join(USER_PREFIX));
        if let Some(gems) = plan.env.get(GEM_HOME).and_then(|path| moved(path.as_ref())) {
            plan.env.set(GEM_HOME, gems);
        }
    }
    // The rest of /etc is closed and not absent, which git takes for a fatal error.
    ["GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"].iter().for_each(|name| plan.env.set(name, "1"));
    plan.seccomp = Variant::Landlock.debugging(plan.seccomp.allows_tracing());
    if !plan.capabilities.confines(Axis::Privileges) && plan.user.stands_in {
        (plan.user.uid, plan.user.gid, plan.user.stands_in) = (0, 0, false);
    }
    Ok(plan)
}
