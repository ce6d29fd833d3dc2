//! Commands that prove a host, and pack and check evidence.

mod export;
mod proof;
mod verify;

use crate::base::{Result, ResultExt};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Prove the confinement on this host, with a synthetic worker
    ///
    /// Exits 0 if every check passed, 1 if one failed, and 2 if one is unproved.
    Proof(proof::Args),
    /// Pack an attempt's evidence into a tar that can be checked offline
    Export(export::Args),
    /// Check an exported bundle
    ///
    /// Exits 0 if it is intact, and 1 if it is not.
    Verify(verify::Args),
    /// The proof's synthetic worker
    #[command(hide = true)]
    Probe,
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Proof(args) => proof::run(args),
        Command::Export(args) => export::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Probe => crate::proof::probe::serve().context("the probe failed").map(|()| 0),
    }
}
