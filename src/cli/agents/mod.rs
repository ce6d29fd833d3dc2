//! Commands for policies, and the live view.

mod init;
mod trust;
mod watch;

use super::terminal::{self, KEEPER_COMMAND};
use crate::base::Result;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write a short, commented policy for this project
    Init(init::Args),
    /// Agree to the checkout's policy, as it is now
    Trust(trust::Args),
    /// Watch attempts, grants and receipts live, and answer requests
    Watch(watch::Args),
    #[command(name = KEEPER_COMMAND, hide = true)]
    KeepTerminal { settings: Vec<u32> },
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Init(args) => init::run(args),
        Command::Trust(args) => trust::run(args),
        Command::Watch(args) => watch::run(args),
        Command::KeepTerminal { settings } => terminal::keep(&settings).map(|()| 0),
    }
}
