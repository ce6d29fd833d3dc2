//! Commands for policies, and the live view.

mod init;
mod trust;
mod watch;

use crate::error::{Context, Result};
use crate::terminal;
use crate::workspace::Checkout;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a short, commented policy for this project
    Init(init::Args),
    /// Agree to the checkout's policy, as it is now
    Trust(trust::Args),
    /// Watch attempts, grants and receipts live, and answer requests
    Watch(watch::Args),
    #[command(name = terminal::KEEPER_COMMAND, hide = true)]
    KeepTerminal { input: u32, output: u32, control: u32, local: u32 },
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Init(args) => init::run(args),
        Command::Trust(args) => trust::run(args),
        Command::Watch(args) => watch::run(args),
        Command::KeepTerminal { input, output, control, local } => {
            terminal::keep([input, output, control, local]).map(|()| 0)
        }
    }
}

fn checkout() -> Result<Checkout> {
    let cwd = std::env::current_dir().context("cannot find the working directory")?;
    Checkout::discover(&cwd)
}
