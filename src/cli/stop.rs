//! `stop`: end an attempt, and return once it is settled.

use super::{Named, output, summary};
use crate::attempt::{Evidence, Intent, State, Stored};
use crate::error::Result;
use crate::runtime;
use crate::units::Span;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// The time between SIGTERM and the kill, in place of the attempt's own
    #[arg(long, value_name = "TIME")]
    grace: Option<Span>,
    /// Print the evidence
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let stored = args.named.find(Intent::Change)?;
    let evidence = runtime::block_on(settle(&stored, args.grace))?;
    if args.json {
        output::json(&evidence)?;
    } else {
        summary::say(&stored, &evidence, !stored.exists(), false, false)?;
    }
    summary::status(&stored, &evidence).map(|_| 0)
}

/// Through the supervisor, or by reconciling if that is dead.
pub async fn settle(stored: &Stored, grace: Option<Span>) -> Result<Evidence> {
    match stored.stop(grace).await? {
        evidence if evidence.state == State::Unknown => stored.reconcile().await,
        evidence => Ok(evidence),
    }
}
