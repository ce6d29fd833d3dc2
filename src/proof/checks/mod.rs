//! The checks, a table for each area.

mod debug;
mod endings;
mod files;
mod git;
mod inspection;
mod limits;
mod network;
mod process;
mod refusals;
mod relay;
mod syscalls;
mod work;

use std::fmt;

use clap::ValueEnum;

use super::ledger::Ledger;
use super::stage::Stage;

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
            Self::Process => {
                process::prove(stage, ledger);
                debug::prove(stage, ledger);
            }
            Self::Syscalls => syscalls::prove(stage, ledger),
            Self::Refusals => refusals::prove(stage, ledger),
            Self::Limits => limits::prove(stage, ledger),
            Self::Endings => endings::prove(stage, ledger),
            Self::Relay => {
                relay::prove(stage, ledger);
                inspection::prove(stage, ledger);
                git::prove(stage, ledger);
            }
        }
    }
}

impl fmt::Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}
