//! The types of a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::capabilities::Capabilities;
use super::environment::Environment;
use crate::host::Host;
use crate::policy::{Axis, EngineKind};
use crate::record::Limits;
use crate::record::evidence::InnerUser;
use crate::seccomp::Variant;

/// The uid and gid of init inside, and of a worker that is no user of an image.
pub const INNER_ID: u32 = 1000;

pub use crate::policy::grant::HOSTNAME;
/// Where the relay answers DNS queries inside.
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 53), 53);

/// Init's place inside, where it is also the `immure` on `PATH`.
pub const INIT: &str = "/immure/bin/immure";

/// Where the copy of the host's `/etc` is mounted. Each of its entries is linked from `/etc`.
pub const ETC_COPY: &str = "/immure/etc";

/// The part of the host's `/etc` that a worker gets.
#[derive(Debug, Clone, Default)]
pub struct Etc {
    /// The directory on the host that holds a copy.
    pub copy: PathBuf,
    /// Each link in `/etc`, with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// What an engine that mounts nothing may show where it is.
    pub originals: Vec<PathBuf>,
}

/// What a plan needs to know of an image.
#[derive(Debug, Clone, Default)]
pub struct ImageRoot {
    /// Topmost first.
    pub layers: Vec<PathBuf>,
    pub env: Vec<String>,
    pub upper: Option<Scratch>,
    /// Who the worker is, if that was chosen.
    pub user: Option<InnerUser>,
    /// The text of its `/etc/passwd` and `/etc/group`.
    pub accounts: [String; 2],
    /// Those of the paths that the plan asks about which it has.
    pub present: BTreeSet<PathBuf>,
    /// Whether its `/tmp` holds files, and is written in place.
    pub has_own_tmp: bool,
    /// The work directory of an overlay for the home, if the image has files there.
    pub home_work: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    pub version: u32,
    pub engine: EngineKind,
    #[serde(skip)]
    pub capabilities: Capabilities,
    #[serde(skip)]
    pub umask: u32,
    /// The hard rlimits that the engine inherits, by resource.
    #[serde(skip)]
    pub hard_limits: BTreeMap<u32, u64>,
    pub waived: BTreeSet<Axis>,
    pub user: User,
    /// Who the worker is inside, if the sandbox has users.
    pub inner_user: Option<InnerUser>,
    #[serde(flatten)]
    pub rootfs: RootFs,
    /// Parents before their children.
    pub mounts: Vec<Mount>,
    pub seccomp: Variant,
    pub limits: Limits,
    pub cwd: PathBuf,
    pub env: Environment,
}

/// Who the worker is to the host.
#[derive(Debug, Clone, Serialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// Root invoked immure, so these ids stand in for it and sources are idmapped to them.
    pub stands_in: bool,
}

impl User {
    pub fn of(host: &Host) -> Self {
        let user = &host.user;
        Self { uid: user.uid, gid: user.gid, groups: user.groups.clone(), stands_in: user.is_root }
    }
}

/// Something in the generated root.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum RootEntry {
    Directory {
        path: PathBuf,
    },
    File {
        path: PathBuf,
        text: String,
    },
    /// A file of the host's settings, whose text is not recorded.
    Settings {
        path: PathBuf,
        #[serde(skip)]
        bytes: Vec<u8>,
    },
    Link {
        path: PathBuf,
        target: PathBuf,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Mount {
    pub target: PathBuf,
    pub role: Role,
    #[serde(flatten)]
    pub kind: MountKind,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MountKind {
    Proc,
    Dev,
    Devpts,
    Tmpfs {
        size: u64,
    },
    /// The attempt's own cgroup, read-only.
    Cgroup,
    /// An empty file over one that the worker must not read.
    Mask,
    Bind {
        source: PathBuf,
        writable: bool,
        directory: bool,
    },
    /// Read-only without `scratch`, the directory that holds its `upper` and `work`.
    Overlay {
        lower: PathBuf,
        scratch: Option<Scratch>,
    },
    /// A writable overlay on what the root has at the mount point.
    OverRoot {
        scratch: Scratch,
    },
}

/// The writable half of an overlay: two directories of one file system.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Scratch {
    pub upper: PathBuf,
    pub work: PathBuf,
}

/// Why a mount is there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Private,
    System,
    Init,
    Home,
    Workspace,
    Cache,
    GitObjects,
    Toolchain,
    Agent,
    Read,
    Scratch,
    Write,
}

impl Mount {
    pub fn bind(role: Role, source: &Path, target: &Path, writable: bool) -> Self {
        let kind = MountKind::Bind { source: source.into(), writable, directory: true };
        Self { target: target.into(), role, kind }
    }

    pub fn writable(&self) -> bool {
        match &self.kind {
            MountKind::Proc | MountKind::Dev | MountKind::Devpts | MountKind::Tmpfs { .. } => true,
            MountKind::Cgroup | MountKind::Mask => false,
            MountKind::Bind { writable, .. } => *writable,
            MountKind::Overlay { scratch, .. } => scratch.is_some(),
            MountKind::OverRoot { .. } => true,
        }
    }

    pub fn is_directory(&self) -> bool {
        !matches!(self.kind, MountKind::Mask | MountKind::Bind { directory: false, .. })
    }

    /// The host path whose content the worker sees.
    pub fn source(&self) -> Option<&Path> {
        match &self.kind {
            MountKind::Bind { source, .. } | MountKind::Overlay { lower: source, .. } => {
                Some(source)
            }
            MountKind::OverRoot { scratch } => Some(&scratch.upper),
            _ => None,
        }
    }
}

impl Plan {
    /// The worker's uid and gid inside.
    pub fn inner_ids(&self) -> (u32, u32) {
        self.inner_user.as_ref().map_or((INNER_ID, INNER_ID), |user| (user.uid, user.gid))
    }

    /// The filter that init runs under, and that its children inherit.
    pub fn init_filter(&self) -> Variant {
        if self.inner_user.is_some() { Variant::Nesting } else { self.seccomp }
    }

    /// The filters that each of init's children adds.
    pub fn stacked_filters(&self) -> Vec<Variant> {
        self.inner_user.iter().flat_map(|_| [self.seccomp, Variant::Pretend]).collect()
    }

    /// The mount in which the mount point `target` lies; `None` for the root.
    pub fn parent_of(&self, target: &Path) -> Option<&Mount> {
        parent_of(&self.mounts, target)
    }
}

pub fn parent_of<'a>(mounts: &'a [Mount], target: &Path) -> Option<&'a Mount> {
    (mounts.iter().filter(|other| target.starts_with(&other.target) && other.target != target))
        .max_by_key(|other| other.target.as_os_str().len())
}

/// The root file system: generated entries, over an image if there is one.
#[derive(Debug, Clone, Serialize)]
pub struct RootFs {
    /// The directory of the image's topmost layer.
    pub image: Option<PathBuf>,
    /// The directories of all its layers, topmost first.
    pub layers: Vec<PathBuf>,
    /// Takes what the worker writes. Without it the root is read-only.
    pub upper: Option<Scratch>,
    #[serde(rename = "root")]
    pub entries: Vec<RootEntry>,
}
