//! Commands that manage the pinned tools.

mod toolroot;

use crate::base::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Install, adopt or verify the pinned tools that the engines start
    Toolroot(toolroot::Args),
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Toolroot(args) => toolroot::run(args),
    }
}
