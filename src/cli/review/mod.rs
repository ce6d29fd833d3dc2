//! Commands that review and take the work.

mod apply;
mod branch;
mod diff;
mod fetch;
mod render;
mod screen;
mod signals;
mod target;

use crate::base::Result;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show what the worker changed, as a patch
    Diff(diff::Args),
    /// Take the worker's changes into the checkout
    Apply(apply::Args),
    /// Bring the worker's branches and tags to refs/remotes/immure/NAME/
    Fetch(fetch::Args),
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Diff(args) => diff::run(args),
        Command::Apply(args) => apply::run(args),
        Command::Fetch(args) => fetch::run(args),
    }
}
