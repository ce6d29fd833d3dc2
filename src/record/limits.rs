//! The resource limits that an attempt got.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{Size, Span};
use crate::policy::LimitMode;

/// The limits of an attempt. Sizes are in bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub mode: LimitMode,
    /// Absent where memory is not limited.
    pub memory: Option<Size>,
    pub pids: u32,
    pub cpus: Option<f64>,
    /// How much the workspace, the home and the overlays may grow together. Polled.
    pub disk: Option<Size>,
    /// How much of the disk that holds the state the worker must leave free. Polled.
    #[serde(default)]
    pub reserve: Option<Size>,
    /// How large the home may be. Polled.
    pub home: Size,
    /// The size of `/tmp`, and of `/dev/shm`.
    pub tmp: Size,
    /// How much of each output stream is kept.
    pub logs: Size,
    pub timeout: Option<Span>,
    pub grace: Span,
    /// In a pod or a job: who enforced `memory` and `cpus`. Elsewhere `mode` says that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforced_by: Option<EnforcedBy>,
}

/// Each is absent where there is no such limit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EnforcedBy {
    pub memory: Option<Enforcer>,
    pub cpus: Option<Enforcer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Enforcer {
    /// The pod's cgroup, as read inside it.
    Kubernetes,
    /// The job's cgroup, as read inside it.
    Slurm,
    /// RLIMIT_DATA for each process, since the cluster set no such limit.
    Rlimit,
    /// The cluster reserved it, and set no limit.
    Nobody,
}

pub struct Rlimit {
    pub name: &'static str,
    pub resource: u32,
    pub value: u64,
}

impl Limits {
    pub fn is_scoped(&self) -> bool {
        self.mode == LimitMode::Systemd
    }

    pub fn rlimits(&self) -> Vec<Rlimit> {
        let limit = |name, resource, value| Rlimit { name, resource, value };
        // A core file would carry the worker's memory into the workspace.
        let mut limits = vec![limit("RLIMIT_CORE", libc::RLIMIT_CORE, 0)];
        if !self.is_scoped() {
            limits.push(limit("RLIMIT_NPROC", libc::RLIMIT_NPROC, self.pids.into()));
            limits.extend(self.memory.map(|size| limit("RLIMIT_DATA", libc::RLIMIT_DATA, size.0)));
        }
        limits
    }
}
