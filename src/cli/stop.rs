//! `stop`: end an attempt, and return once it is settled.

use super::target::Several;
use super::{output, summary};
use crate::base::{Result, Span, runtime};
use crate::service::attempts;
use crate::store::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Several,
    /// The time between SIGTERM and the kill, in place of the attempt's own
    #[arg(long, value_name = "TIME")]
    grace: Option<Span>,
    /// Print the evidence, or for several attempts an array of it
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let ((found, mut status), mut all) = (args.named.find(Intent::Change)?, Vec::new());
    let stopped = runtime::block_on(async { Ok(attempts::stop_each(&found, args.grace).await) })?;
    for (attempt, evidence) in found.iter().zip(stopped) {
        let settled = evidence.and_then(|evidence| {
            if !args.json {
                summary::say(attempt, &evidence, !attempt.exists(), false, false)?;
            }
            all.push(evidence);
            attempts::status(attempt, &all[all.len() - 1])
        });
        status = settled.map_or_else(output::fail, |_| status);
    }
    if args.json {
        args.named.print(&all)?;
    }
    Ok(status)
}
