//! Commands for policies, and the live view.

mod trust;

use std::path::PathBuf;

use crate::error::{Context, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Agree to the checkout's policy, as it is now
    Trust(trust::Args),
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Trust(args) => trust::run(args),
    }
}

/// The working directory, and the top of the checkout that it lies in.
fn whereabouts() -> Result<(PathBuf, PathBuf)> {
    let cwd = std::env::current_dir().context("cannot find the working directory")?;
    let top = cwd.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(&cwd).to_owned();
    Ok((cwd, top))
}
