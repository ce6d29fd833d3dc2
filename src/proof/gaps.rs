//! What each engine is known not to hold. This is the only such list: the report quotes it, and
//! a test fails when a listed check passes or an unlisted one fails.

use landlock::{AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};

use super::in_image::InImage;
use crate::policy::EngineKind::{self, Direct, Gvisor, Landlock};

pub struct Gap {
    engine: EngineKind,
    when: When,
    /// Ids with spaces between them. One that ends in `*` stands for all that begin so.
    checks: &'static str,
    pub reason: &'static str,
}

#[derive(PartialEq)]
enum When {
    Always,
    AsRoot,
    AsUser,
    /// The result depends on what else the host is doing.
    Varies,
    BeforeLandlockAbi4,
    AsUserBeforeLandlockAbi6,
}

const fn gap(engine: EngineKind, when: When, checks: &'static str, reason: &'static str) -> Gap {
    Gap { engine, when, checks, reason }
}

const UNCONFINED: &str = "this engine confines nothing";
const SHARED_COUNT: &str = "RLIMIT_NPROC counts all the processes of a user, and none of root's";
const NO_CGROUP_MOUNT: &str = "the limit holds, but the worker is not shown its cgroup";

/// crun, podman and bwrap have none. The first entry that fits counts.
#[rustfmt::skip]
static GAPS: &[Gap] = &[
    gap(Gvisor, When::Varies, "limits.cgroup_*",
        "the limits count gVisor's own threads and memory, so small ones keep it from running"),

    gap(Landlock, When::Always, "files.mounts",
        "the worker has the host's mounts, and can see whether a path exists"),
    gap(Landlock, When::AsUser, "files.host_metadata",
        "Landlock does not govern the mode, times and attributes of your files"),
    gap(Landlock, When::Always, "network.interfaces network.routes",
        "the worker is on the host's network, where it can listen, and dial the relay's port numbers"),
    gap(Landlock, When::BeforeLandlockAbi4, "network.ipv4 network.ipv6",
        "this kernel's Landlock cannot restrict TCP"),
    gap(Landlock, When::Always, "process.uid_map process.bounding_set",
        "there is no user namespace; no_new_privs keeps the bounding set out of reach"),
    gap(Landlock, When::Always, "process.visibility",
        "the worker sees the host's processes and their command lines"),
    gap(Landlock, When::AsUserBeforeLandlockAbi6, "process.signal",
        "this kernel's Landlock cannot scope signals"),
    gap(Landlock, When::Always, "limits.cgroup_pids", NO_CGROUP_MOUNT),
    gap(Landlock, When::Varies, "limits.rlimit_fork_flood", SHARED_COUNT),

    gap(Direct, When::Always, "network.* syscalls.* files.host_* files.credential files.link \
        files.source_write files.root_write files.sibling files.mounts process.bounding_set \
        process.no_new_privs process.seccomp process.uid_map process.launcher process.visibility \
        process.signal process.debug_filter", UNCONFINED),
    gap(Direct, When::AsRoot, "process.capabilities process.host_uid process.debug_init", UNCONFINED),
    gap(Direct, When::Always, "limits.cgroup_pids", NO_CGROUP_MOUNT),
    gap(Direct, When::Varies, "limits.rlimit_fork_flood", SHARED_COUNT),
];

/// What the user gives up with a flag, on every engine.
static WRITABLE_ROOT: Gap =
    gap(Direct, When::Always, "files.root_write", "--writable-root was given");
static INNER_ROOT: Gap = gap(Direct, When::Always, "process.uid_map", "--user root was given");

pub fn known(engine: EngineKind, in_image: &InImage, check: &str) -> Option<&'static Gap> {
    let is_root = in_image
        .user
        .as_deref()
        .is_some_and(|user| matches!(user.split(':').next(), Some("root" | "0")));
    let asked = [in_image.writable_root.then_some(&WRITABLE_ROOT), is_root.then_some(&INNER_ROOT)];
    let names =
        |name: &str| name.strip_suffix('*').map_or(name == check, |start| check.starts_with(start));
    GAPS.iter()
        .find(|gap| gap.engine == engine && gap.checks.split(' ').any(names) && gap.is_open())
        .or(asked.into_iter().flatten().find(|gap| gap.checks == check))
}

impl Gap {
    pub fn varies(&self) -> bool {
        self.when == When::Varies
    }

    fn is_open(&self) -> bool {
        let is_root = rustix::process::geteuid().is_root();
        let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        match self.when {
            When::Always | When::Varies => true,
            When::AsRoot => is_root,
            When::AsUser => !is_root,
            When::BeforeLandlockAbi4 => strict().handle_access(AccessNet::ConnectTcp).is_err(),
            When::AsUserBeforeLandlockAbi6 => !is_root && strict().scope(Scope::Signal).is_err(),
        }
    }
}
