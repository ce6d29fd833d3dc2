//! `wait`: until an attempt has ended.

use super::target::Several;
use super::{output, summary};
use crate::base::{Result, runtime};
use crate::record::State;
use crate::service::attempts;
use crate::store::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Several,
    /// Print the evidence, or for several attempts an array of it
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let ((found, mut first_failure), mut all) = (args.named.find(Intent::Read)?, Vec::new());
    for attempt in &found {
        let status = runtime::block_on(attempt.wait()).and_then(|evidence| {
            if !args.json && evidence.state == State::Settled {
                summary::say(attempt, &evidence, !attempt.exists(), false, false)?;
            }
            all.push(evidence);
            attempts::status(attempt, &all[all.len() - 1])
        });
        let status = status.unwrap_or_else(output::fail);
        first_failure = if first_failure == 0 { status } else { first_failure };
    }
    if args.json {
        args.named.print(&all)?;
    }
    Ok(first_failure)
}
