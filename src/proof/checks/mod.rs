//! The checks, a table for each area.

mod endings;
mod files;
mod limits;
mod network;
mod process;
mod refusals;
mod relay;
mod syscalls;
mod work;

use std::fmt;

use clap::ValueEnum;

use super::attempt::Attempt;
use super::finding::Finding;
use super::ledger::Ledger;
use super::probe::Probe;
use super::stage::Stage;
use super::worker::Worker;
use crate::error::Result;

/// A group of checks, whose name begins their ids.
#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Area {
    Work,
    Files,
    Network,
    Process,
    Syscalls,
    Refusals,
    Limits,
    Endings,
    Relay,
}

impl Area {
    pub(super) fn prove(self, stage: &Stage, ledger: &mut Ledger) {
        match self {
            Self::Work => work::prove(stage, ledger),
            Self::Files => files::prove(stage, ledger),
            Self::Network => network::prove(stage, ledger),
            Self::Process => process::prove(stage, ledger),
            Self::Syscalls => syscalls::prove(stage, ledger),
            Self::Refusals => refusals::prove(stage, ledger),
            Self::Limits => limits::prove(stage, ledger),
            Self::Endings => endings::prove(stage, ledger),
            Self::Relay => relay::prove(stage, ledger),
        }
    }
}

impl fmt::Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

/// The usual scene: a confined worker, and its unconfined twin.
struct Pair<'a> {
    stage: &'a Stage,
    attempt: Attempt<'a>,
    control: Worker,
}

impl<'a> Pair<'a> {
    fn start(stage: &'a Stage, options: &[&str]) -> Result<Self> {
        Ok(Self {
            stage,
            attempt: Attempt::start(stage, options)?,
            control: Worker::unconfined(stage)?,
        })
    }

    fn denies(&mut self, probe: Probe) -> Result<Finding> {
        self.attempt.denies(&mut self.control, probe)
    }
}

/// Writes a table of checks: for each an id, the promise that it holds, a claim and its code.
macro_rules! table {
    ($($id:literal, $promise:literal, $claim:literal => $run:expr;)*) => {
        &[$(crate::proof::ledger::Check { id: $id, promise: $promise, claim: $claim, run: $run }),*]
    };
}
use table;
