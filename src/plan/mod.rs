//! The confinement as plain data, which every engine consumes and the gate checks.
//!
//! Only [`sources`] looks at the host, to resolve paths. The rest is pure.

mod build;
mod environment;
pub mod forbidden;
mod gaps;
pub mod in_place;
mod isolation;
pub mod oci;
mod root;
pub mod sources;
pub mod stage;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use build::{Inputs, build};
pub use environment::Environment;
pub use isolation::Isolation;

use crate::host::Host;
use crate::limits::Limits;
use crate::policy::{Axis, EngineKind};
use crate::seccomp::Variant;

/// The worker's uid and gid inside.
pub const INNER_ID: u32 = 1000;
pub const HOSTNAME: &str = "immure";
/// Init's place inside, where it is also the `immure` on `PATH`.
pub const INIT: &str = "/immure/bin/immure";

#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    pub version: u32,
    pub engine: EngineKind,
    pub waived: BTreeSet<Axis>,
    pub user: User,
    /// The unpacked image under the root's entries.
    pub image: Option<PathBuf>,
    pub root: Vec<Entry>,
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
pub enum Entry {
    Directory { path: PathBuf },
    File { path: PathBuf, text: String },
    Copy { path: PathBuf, from: PathBuf },
    Link { path: PathBuf, target: PathBuf },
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
}

/// The writable half of an overlay: two directories of one parent.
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
            _ => None,
        }
    }
}

impl Plan {
    /// The mount in which the mount point `target` lies; `None` for the root.
    pub fn parent_of(&self, target: &Path) -> Option<&Mount> {
        parent_of(&self.mounts, target)
    }
}

fn parent_of<'a>(mounts: &'a [Mount], target: &Path) -> Option<&'a Mount> {
    (mounts.iter().filter(|other| target.starts_with(&other.target) && other.target != target))
        .max_by_key(|other| other.target.as_os_str().len())
}
