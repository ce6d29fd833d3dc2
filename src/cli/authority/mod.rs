//! Commands that change and read authority.

mod answer;
pub mod flags;
mod grant;
mod grants;
mod receipts;
mod revoke;

use std::ffi::OsString;

use crate::base::{ErrorKind, Result};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Give a running attempt more authority
    Grant(Box<grant::Args>),
    /// Withdraw a grant, and cut what runs under it
    Revoke(revoke::Args),
    /// List an attempt's grants
    Grants(grants::Args),
    /// Show what an attempt did outside, and what it was refused
    Receipts(receipts::Args),
    /// List the requests that wait for an answer under --ask
    Pending(answer::Pending),
    /// Allow a waiting request
    Approve(answer::Approve),
    /// Refuse a waiting request
    Deny(answer::Deny),
    /// Inside an attempt: run a host command that an exec grant allows
    Call {
        /// The grant's id, then name=value for each parameter, and --key KEY to make a retry safe
        #[arg(value_name = "ID", allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Grant(args) => grant::run(*args),
        Command::Revoke(args) => revoke::run(args),
        Command::Grants(args) => grants::run(args),
        Command::Receipts(args) => receipts::run(args),
        Command::Pending(args) => answer::pending(args),
        Command::Approve(args) => answer::approve(args),
        Command::Deny(args) => answer::deny(args),
        Command::Call { .. } => Err(ErrorKind::InvalidInput
            .error("`immure call` works only inside an attempt")
            .because("it is how a worker uses an exec grant")
            .remedy("from here, run `immure exec ATTEMPT -- immure call ID name=value`")),
    }
    .map(|()| 0)
}
