//! `rm`: remove attempts.

use super::output;
use super::target::Several;
use crate::base::{Result, runtime};
use crate::service::attempts;
use crate::store::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Several,
    /// Stop it if it is live, and drop work that was not applied
    #[arg(long, short)]
    force: bool,
    /// Print the ids that were removed, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let ((attempts, mut status), mut removed) = (args.named.find(Intent::Change)?, Vec::new());
    for attempt in &attempts {
        match runtime::block_on(attempts::remove(attempt, args.force)) {
            Ok(warnings) => {
                warnings.into_iter().for_each(output::say);
                removed.push(attempt.id().to_owned());
            }
            Err(error) => status = output::fail(error),
        }
    }
    if args.json {
        output::json(&serde_json::json!({ "removed": removed }))?;
    } else {
        removed.iter().try_for_each(|id| output::print(format!("removed {id}\n")))?;
    }
    Ok(status)
}
