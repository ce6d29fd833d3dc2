//! The record of an attempt: what was asked for, what the host saw, and how it ended.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gate::{Observed, Reported};
use crate::error::Error;
use crate::host::process::Identity;
use crate::limits::Limits;
use crate::policy::{Axis, EngineKind, PolicyFile};
use crate::toolroot::Pinned;
use crate::{relay, workspace};

pub const VERSION: u32 = 1;
pub const DEADLINE_STATUS: u8 = 124;
pub const REFUSED_STATUS: u8 = 125;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub version: u32,
    pub id: String,
    pub name: Option<String>,
    pub engine: EngineKind,
    /// The host that ran it, under `--remote`.
    pub remote: Option<String>,
    pub state: State,
    pub outcome: Option<Outcome>,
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
    pub relay: Option<relay::Summary>,
    /// What the worker changed, as counted at settlement.
    pub changes: Option<workspace::Changes>,
    /// The bytes that the attempt took on disk when it last changed.
    pub size: Option<u64>,
    /// The id of its workspace and home, which all attempts in a chain of resumes share.
    #[serde(default)]
    pub workspace: Option<String>,
    /// The git repositories and worktrees that the worker left in its home, relative to that.
    #[serde(default)]
    pub home_repositories: Vec<String>,
    pub resumed_from: Option<String>,
    pub resumed_by: Option<String>,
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
pub struct Outcome {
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

impl Outcome {
    pub(crate) fn new(kind: OutcomeKind, status: u8, reason: Option<Error>) -> Self {
        Self { kind, status, code: None, signal: None, reason }
    }

    /// `status` is as from `waitpid`.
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
        f.pad(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Settled => "settled",
            Self::Unknown => "unknown",
        })
    }
}

impl std::fmt::Display for Outcome {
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
    /// Only a scan that ran and found nothing settles an attempt.
    pub fn conclude(&mut self, settlement: Option<Settlement>) {
        let empty = settlement.as_ref().is_some_and(|scan| scan.survivors.is_empty());
        self.state = if empty { State::Settled } else { State::Unknown };
        (self.settlement, self.ended) = (settlement, Some(Timestamp::now()));
    }

    /// An attempt whose supervisor died has recorded no outcome, and is lost.
    pub fn outcome(&self) -> Outcome {
        self.outcome.clone().unwrap_or_else(|| Outcome::lost("the supervisor died"))
    }
}
