//! `reconcile`: settle attempts whose supervisor died.

use super::{REFUSED, output, summary};
use crate::attempt::{Intent, Store};
use crate::error::Result;
use crate::runtime;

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
    let store = Store::open()?;
    let attempts = match &args.attempt {
        Some(name) => vec![store.find(name, Intent::Change)?],
        None => store.unsettled()?,
    };
    let (mut status, mut reconciled) = (0, Vec::new());
    for stored in attempts.iter().filter(|stored| !stored.is_live()) {
        let settled = runtime::block_on(stored.reconcile()).and_then(|evidence| {
            let status = summary::status(stored, &evidence);
            reconciled.push((stored, evidence));
            status
        });
        // An attempt that was removed meanwhile needs no settling.
        if let (Err(error), true) = (settled, stored.exists()) {
            output::say(error);
            status = REFUSED;
        }
    }
    if args.json {
        output::json(&reconciled.iter().map(|(_, evidence)| evidence).collect::<Vec<_>>())?;
    } else if reconciled.is_empty() && status == 0 {
        output::print("nothing to reconcile\n")?;
    } else {
        for (stored, evidence) in &reconciled {
            output::print(format!(
                "{} {}; {}\n",
                stored.label(),
                evidence.outcome(),
                summary::settlement(evidence)
            ))?;
        }
    }
    Ok(status)
}
