//! `reconcile`: settle attempts whose supervisor died.

use super::{output, summary};
use crate::base::{Context, Result, runtime};
use crate::service::attempts;
use crate::store::{Intent, Store};

#[derive(clap::Args)]
pub struct Args {
    /// One attempt [default: every one that is unknown]
    #[arg(value_name = "ATTEMPT")]
    attempt: Option<String>,
    /// Print the evidence of each, as a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let store = Store::open(&Context::of_process())?;
    let attempts = match &args.attempt {
        Some(name) => vec![store.find(name, Intent::Change)?],
        None => store.unsettled()?,
    };
    let (mut status, mut reconciled) = (0, Vec::new());
    for attempt in attempts.iter().filter(|attempt| !attempt.is_live()) {
        let settled = runtime::block_on(attempts::reconcile(attempt)).and_then(|evidence| {
            let status = attempts::status(attempt, &evidence);
            reconciled.push((attempt, evidence));
            status
        });
        // An attempt that was removed meanwhile needs no settling.
        if let (Err(error), true) = (settled, attempt.exists()) {
            status = output::fail(error);
        }
    }
    if args.json {
        output::json(&reconciled.iter().map(|(_, evidence)| evidence).collect::<Vec<_>>())?;
    } else if reconciled.is_empty() && status == 0 {
        output::print("nothing to reconcile\n")?;
    } else {
        for (attempt, evidence) in &reconciled {
            output::print(format!(
                "{} {}; {}\n",
                attempt.label(),
                evidence.outcome(),
                summary::settlement(evidence)
            ))?;
        }
    }
    Ok(status)
}
