//! The record of an attempt: what was asked for, what the host saw, and how it ended.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::Limits;
use super::observed::{Observed, Reported};
use super::receipt::Summary;
use super::remote::Allocation;
use super::tool::Pinned;
use crate::base::Error;
use crate::host::process::Identity;
use crate::policy::{Axis, EngineKind, PolicyFile};

pub const VERSION: u32 = 1;
const DEADLINE_STATUS: u8 = 124;
pub const REFUSED_STATUS: u8 = 125;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub version: u32,
    pub id: String,
    pub name: Option<String>,
    pub engine: EngineKind,
    /// The host or the cluster that ran it, under `--remote`.
    pub remote: Option<String>,
    /// Its pod or its job.
    #[serde(default)]
    pub allocation: Option<Allocation>,
    pub state: State,
    pub outcome: Option<AttemptOutcome>,
    pub command: Vec<String>,
    pub checkout: String,
    pub created: Timestamp,
    /// When the worker passed the gate.
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// The version of immure that ran it.
    pub immure: String,
    /// The hash of the init that the gate found running. Empty before the gate.
    pub init_sha256: String,
    pub tools: Vec<Pinned>,
    /// The id of the image.
    pub image: Option<String>,
    /// Who the worker was inside, if that was chosen. The gate has compared its ids.
    #[serde(default)]
    pub user: Option<InnerUser>,
    /// Whether the worker could write to a layer over its image. The gate has compared that.
    #[serde(default)]
    pub writable_root: bool,
    /// The directory of the image that was the workspace, in place of a copy of the checkout.
    #[serde(default)]
    pub workspace_from: Option<String>,
    pub policy_files: Vec<PolicyFile>,
    pub limits: Limits,
    pub supervisor: Option<Identity>,
    /// How each axis is known to have held. Empty until the gate has passed.
    pub axes: BTreeMap<Axis, Assurance>,
    /// What the host read from the kernel at the gate.
    pub observed: Option<Observed>,
    /// What was seen only from inside, on the engines where init confines.
    pub reported: Option<Reported>,
    /// What this attempt's confinement does not cover.
    pub gaps: Vec<String>,
    pub settlement: Option<Settlement>,
    pub relay: Option<Summary>,
    /// What the worker changed, as counted at settlement.
    pub changes: Option<Changes>,
    /// The bytes that the attempt took on disk when it last changed.
    pub size: Option<u64>,
    /// The id of its workspace and home, which all attempts in a chain of resumes share.
    #[serde(default)]
    pub workspace: Option<String>,
    /// The git repositories and worktrees that the worker left in its home, relative to that.
    #[serde(default)]
    pub home_repositories: Vec<String>,
    /// The preset that the command was run with.
    #[serde(default)]
    pub agent: Option<String>,
    /// The attempt, and after `@` its checkpoint, whose files this one started with.
    #[serde(default)]
    pub forked_from: Option<String>,
    /// Whether its processes could trace each other.
    #[serde(default)]
    pub debug: bool,
    /// The ports that were shown on the host's loopback.
    #[serde(default)]
    pub published: Vec<Published>,
    /// For a worker that failed: each limit or denial that it seems to have met, with the remedy.
    #[serde(default)]
    pub hints: Vec<String>,
    /// What the caller attached to it, to find it by.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The commands that were started beside the worker, file operations included.
    #[serde(default)]
    pub execs: Vec<Exec>,
    pub resumed_from: Option<String>,
    pub resumed_by: Option<String>,
}

/// A user inside a sandbox. On the host it has the same uid as any other worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InnerUser {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

/// One command that was started in a live sandbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exec {
    /// Its words, up to 1 KiB in all. A word that was cut ends in `...`.
    pub command: Vec<String>,
    pub user: Option<String>,
    pub started: Timestamp,
    /// Absent, like the outcome, while it runs and if the supervisor died meanwhile.
    pub ended: Option<Timestamp>,
    pub outcome: Option<AttemptOutcome>,
}

/// A port inside that is shown on the host's loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Published {
    /// The port on the host.
    pub port: u16,
    pub inside: u16,
}

impl std::fmt::Display for Published {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "port {} is on 127.0.0.1:{}", self.inside, self.port)
    }
}

/// Where an attempt is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// The worker has not passed the gate yet.
    Starting,
    /// The worker has passed the gate.
    Running,
    /// A scan of the host found none of its processes.
    Settled,
    /// Its supervisor is gone, and no scan has found it empty.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Assurance {
    /// The host read it from the kernel.
    Observed,
    /// It was seen only from inside.
    Reported,
    /// The engine does not give it, and the user accepted that.
    Waived,
}

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Outcome")]
pub struct AttemptOutcome {
    /// What ended it.
    pub kind: OutcomeKind,
    /// The status with which `immure run` exits.
    pub status: u8,
    /// The worker's exit code, if it exited.
    pub code: Option<i32>,
    /// The signal that ended the worker, if one did.
    pub signal: Option<i32>,
    /// Why immure refused, stopped or lost the attempt.
    pub reason: Option<Error>,
}

/// What ended an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OutcomeKind {
    /// The worker exited.
    Exited,
    /// A signal that immure did not send ended the worker.
    Signalled,
    /// The timeout passed.
    Deadline,
    /// It was stopped, by the user or for passing a disk limit.
    Cancelled,
    /// The kernel killed a process at the memory limit, and the worker failed.
    OutOfMemory,
    /// The worker never started.
    Refused,
    /// The supervisor or init died.
    Lost,
}

impl AttemptOutcome {
    pub(crate) fn new(kind: OutcomeKind, status: u8, reason: Option<Error>) -> Self {
        Self { kind, status, code: None, signal: None, reason }
    }

    /// Makes the outcome for a `waitpid` status.
    pub(crate) fn of_process(status: i32) -> Self {
        match status & 0x7f {
            0 => {
                let code = (status >> 8) & 0xff;
                Self { code: Some(code), ..Self::new(OutcomeKind::Exited, code as u8, None) }
            }
            signal => Self {
                signal: Some(signal),
                ..Self::new(OutcomeKind::Signalled, 128 + signal as u8, None)
            },
        }
    }

    pub(crate) fn deadline() -> Self {
        Self::new(OutcomeKind::Deadline, DEADLINE_STATUS, None)
    }

    pub(crate) fn out_of_memory() -> Self {
        Self::new(OutcomeKind::OutOfMemory, 128 + libc::SIGKILL as u8, None)
    }

    pub(crate) fn lost(why: &str) -> Self {
        Self::new(OutcomeKind::Lost, REFUSED_STATUS, Some(Error::new(why)))
    }

    pub(crate) fn cancelled(signal: i32) -> Self {
        Self::new(OutcomeKind::Cancelled, 128 + signal as u8, None)
    }
}

/// The result of the last scan of the host's `/proc`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Settlement {
    /// The attempt's processes that the scan still found. Empty when settled.
    pub survivors: Vec<Identity>,
    /// How many of the host's processes it looked at.
    pub scanned: u32,
    /// How many of the worker's processes were sent SIGTERM.
    pub terminated: u32,
    /// How many of those were still there after the grace period.
    pub killed: u32,
    /// Whether `reconcile` scanned, in place of the supervisor.
    pub reconciled: bool,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for AttemptOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind {
            OutcomeKind::Exited => write!(f, "exited {}", self.status),
            OutcomeKind::Signalled => {
                write!(f, "ended by signal {}", self.signal.unwrap_or_default())
            }
            OutcomeKind::Deadline => f.write_str("reached its deadline"),
            OutcomeKind::Cancelled => f.write_str("cancelled"),
            OutcomeKind::OutOfMemory => f.write_str("out of memory"),
            OutcomeKind::Refused => f.write_str("refused"),
            OutcomeKind::Lost => f.write_str("lost"),
        }
    }
}

pub fn words(command: &[std::ffi::OsString]) -> Vec<String> {
    command.iter().map(|word| word.to_string_lossy().into()).collect()
}

impl Evidence {
    /// Records the end. The attempt is settled only if a scan ran and found nothing.
    pub fn conclude(&mut self, settlement: Option<Settlement>) {
        let empty = settlement.as_ref().is_some_and(|scan| scan.survivors.is_empty());
        self.state = if empty { State::Settled } else { State::Unknown };
        self.allocation.iter_mut().for_each(|allocation| allocation.waiting = None);
        (self.settlement, self.ended) = (settlement, Some(Timestamp::now()));
    }

    /// The recorded outcome, or `lost` if the supervisor died without recording one.
    pub fn outcome(&self) -> AttemptOutcome {
        self.outcome.clone().unwrap_or_else(|| AttemptOutcome::lost("the supervisor died"))
    }
}

/// How much a worker changed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// Paths that differ from the start.
    pub files: u64,
    /// Those of them that `apply` holds back.
    pub held: u64,
    /// Changed paths that the checkout ignores. A new directory counts once.
    pub ignored: u64,
    /// Whether the worker made commits.
    pub commits: bool,
    /// Whether any of the work has yet to reach the checkout.
    pub unapplied: bool,
}

impl Changes {
    /// Whether removing the workspace would lose nothing but caches.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
