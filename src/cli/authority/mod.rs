//! Commands that change and read authority.

mod answer;
mod grant;
mod grants;
mod receipts;
mod revoke;

use std::ffi::OsString;

use super::Named;
use crate::attempt::{Intent, Stored};
use crate::error::{Error, Result};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Give a running attempt more authority
    Grant(grant::Args),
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
        Command::Grant(args) => grant::run(args),
        Command::Revoke(args) => revoke::run(args),
        Command::Grants(args) => grants::run(args),
        Command::Receipts(args) => receipts::run(args),
        Command::Pending(args) => answer::pending(args),
        Command::Approve(args) => answer::approve(args),
        Command::Deny(args) => answer::deny(args),
        Command::Call { .. } => Err(Error::new("`immure call` works only inside an attempt")
            .because("it is how a worker uses an exec grant")
            .remedy("from here, run `immure exec ATTEMPT -- immure call ID name=value`")),
    }
    .map(|()| 0)
}

/// The attempt that is named, which must be running.
fn live(named: &Named) -> Result<Stored> {
    let attempt = named.find(Intent::Change)?;
    if !attempt.is_live() {
        let label = attempt.label();
        return Err(Error::new(format!("the attempt {label} is not running"))
            .because("its grants ended with it")
            .remedy(format!("`immure receipts {label}` shows what it did")));
    }
    Ok(attempt)
}

/// A moment in a table: UTC, to the second.
fn moment(at: jiff::Timestamp) -> String {
    format!("{at:.0}")
}

/// The time until `end`, to the second.
fn time_left(end: jiff::Timestamp) -> String {
    let seconds = end.duration_since(jiff::Timestamp::now()).as_secs_f64().ceil().max(0.0);
    crate::units::Span(std::time::Duration::from_secs(seconds as u64)).to_string()
}
