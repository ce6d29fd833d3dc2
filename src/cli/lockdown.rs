//! `lockdown`: stop everything, and refuse whatever comes next.

use super::{REFUSED, output, stop, summary};
use crate::attempt::{Store, lockdown};
use crate::error::{Context, Result};
use crate::runtime;
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// Leave it out to see which it is
    switch: Option<Switch>,
    /// Print the state and the stopped ids, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

pub fn run(args: Args) -> Result<u8> {
    let store = Store::open()?;
    args.switch.map(|switch| lockdown::set(&store, switch == Switch::On)).transpose()?;
    let (stopped, status) = match args.switch {
        Some(Switch::On) => runtime::block_on(stop_all(&store))?,
        _ => (Vec::new(), 0),
    };
    let on = lockdown::refuse_if_on(&store).is_err();
    if args.json {
        return output::json(&serde_json::json!({ "lockdown": on, "stopped": stopped }))
            .map(|()| status);
    }
    let line = match (on, args.switch) {
        (true, Some(Switch::On)) => {
            format!("lockdown is on; stopped {}", count(stopped.len(), "attempt"))
        }
        (true, Some(Switch::Off)) => "lockdown is still on, since IMMURE_LOCKDOWN is set".into(),
        (true, None) => "lockdown is on".into(),
        (false, _) => "lockdown is off".into(),
    };
    output::print(line + "\n").map(|()| status)
}

/// All at once, so that no attempt waits out another's grace period.
async fn stop_all(store: &Store) -> Result<(Vec<String>, u8)> {
    let mut stopping = tokio::task::JoinSet::new();
    for stored in store.unsettled()? {
        stopping.spawn(async move {
            match stop::settle(&stored, None)
                .await
                .and_then(|evidence| summary::status(&stored, &evidence))
            {
                Err(error) if stored.exists() => Err(error),
                _ => Ok(stored.id().to_owned()),
            }
        });
    }
    let (mut stopped, mut status) = (Vec::new(), 0);
    while let Some(result) = stopping.join_next().await {
        match result.context("cannot stop an attempt")? {
            Ok(id) => stopped.push(id),
            Err(error) => {
                output::say(error);
                status = REFUSED;
            }
        }
    }
    Ok((stopped, status))
}
