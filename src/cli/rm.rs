//! `rm`: remove attempts.

use std::collections::HashSet;

use super::output;
use crate::base::{Context, Result, runtime};
use crate::service::attempts;
use crate::store::{Intent, LAST, Store};

#[derive(clap::Args)]
pub struct Args {
    /// Names, prefixes of ids, or `last`
    #[arg(value_name = "ATTEMPT", default_value = LAST)]
    attempts: Vec<String>,
    /// Stop it if it is live, and drop work that was not applied
    #[arg(long, short)]
    force: bool,
    /// Print the ids that were removed, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let store = Store::open(&Context::of_process())?;
    let attempts = args.attempts.iter().map(|name| store.find(name, Intent::Change));
    let (mut status, mut removed) = (0, Vec::new());
    let (attempts, mut seen) = (attempts.collect::<Result<Vec<_>>>()?, HashSet::new());
    for attempt in attempts.iter().filter(|attempt| seen.insert(attempt.id())) {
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
