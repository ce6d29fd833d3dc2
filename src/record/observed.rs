//! What the gate read about a worker before it started.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The worker's process before its first instruction, as the kernel described it to the host.
///
/// On gVisor it is the Sentry, the one process of the host that runs the worker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Observed {
    pub pid: i32,
    pub init_pid: i32,
    /// Init's pid in its own namespace.
    pub init_inner_pid: Option<i32>,
    pub parent_pid: i32,
    pub namespaces: BTreeMap<String, SeenNamespace>,
    /// Each line as inner id, host id and count.
    pub uid_map: Vec<String>,
    pub gid_map: Vec<String>,
    /// Real, effective, saved and file-system ids, on the host.
    pub uids: [u32; 4],
    pub gids: [u32; 4],
    pub groups: Vec<u32>,
    /// Each capability set, in hexadecimal.
    pub capabilities: BTreeMap<String, String>,
    pub no_new_privs: bool,
    /// 2 means filtered.
    pub seccomp_mode: u32,
    /// How many filters it has beyond those of the supervisor.
    pub seccomp_filters_added: u32,
    pub mounts: Vec<SeenMount>,
    pub interfaces: Vec<String>,
    /// Routes over any interface but loopback.
    pub routes: Vec<String>,
    pub descriptors: BTreeMap<String, String>,
    pub cgroup: Option<Cgroup>,
    /// Hard limits; null is unlimited.
    pub rlimits: BTreeMap<String, Option<u64>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeenNamespace {
    pub id: String,
    /// Whether it differs from the supervisor's.
    pub private: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeenMount {
    pub target: String,
    pub filesystem: String,
    pub read_only: bool,
}

/// What the waiting process said of itself. The host has not seen this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reported {
    pub uid: u32,
    /// The capability lines of its `status`.
    pub capabilities: Vec<String>,
    pub no_new_privs: bool,
    pub seccomp: bool,
    /// Whether it could list `/`, which Landlock's rules deny.
    pub lists_root: bool,
    pub mounts: Vec<SeenMount>,
}

/// A cgroup of version 2, and its limits as the kernel states them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cgroup {
    pub path: String,
    pub pids_max: Option<String>,
    pub memory_max: Option<String>,
    pub memory_swap_max: Option<String>,
    pub cpu_max: Option<String>,
}
