//! `stop`: end an attempt, and return once it is settled.

use super::target::Named;
use super::{output, summary};
use crate::base::{Result, Span, runtime};
use crate::service::attempts;
use crate::store::Intent;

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
    let attempt = args.named.find(Intent::Change)?;
    let evidence = runtime::block_on(attempts::stop(&attempt, args.grace))?;
    if args.json {
        output::json(&evidence)?;
    } else {
        summary::say(&attempt, &evidence, !attempt.exists(), false, false)?;
    }
    attempts::status(&attempt, &evidence).map(|_| 0)
}
