//! `ps`: attempts, newest first.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use super::output;
use crate::base::text::count;
use crate::base::text::shell_word;
use crate::base::{Context, Result, Size};
use crate::policy::EngineKind;
use crate::record::evidence::Changes;
use crate::record::remote::Allocation;
use crate::record::{AttemptOutcome, State};
use crate::store::{AttemptDir, Store, index};

const MAX_COMMAND: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// Include settled attempts, and show sizes
    #[arg(long, short)]
    all: bool,
    /// List only those that have all of these labels
    #[arg(long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

/// The part of the evidence that is listed.
#[derive(Serialize, Deserialize)]
struct Row {
    version: u32,
    id: String,
    name: Option<String>,
    engine: EngineKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    allocation: Option<Allocation>,
    state: State,
    outcome: Option<AttemptOutcome>,
    created: Timestamp,
    checkout: String,
    command: Vec<String>,
    #[serde(default)]
    agent: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    changes: Option<Changes>,
    size: Option<u64>,
}

pub fn run(args: Args) -> Result<u8> {
    let store = Store::open(&Context::of_process())?;
    let attempts = if args.all { store.all()? } else { store.unsettled()? };
    let rows = attempts.iter().rev().filter_map(|attempt| row(attempt, args.all));
    let rows = rows.filter(|row| index::has_labels(&row.labels, &args.label));
    let rows: Vec<Row> = rows.filter(|row| args.all || row.state != State::Settled).collect();
    store.interrupted_applies(None)?.iter().map(AttemptDir::interrupted_note).for_each(output::say);
    if args.json {
        return output::json(&rows).map(|()| 0);
    }
    let now = Timestamp::now();
    let cells = rows.into_iter().map(|row| {
        let words = row.agent.map_or(row.command, |agent| vec![agent]);
        let command = words.iter().map(shell_word).collect::<Vec<_>>().join(" ");
        let cut = if command.chars().count() > MAX_COMMAND { "..." } else { "" };
        [
            row.id,
            row.name.unwrap_or_else(|| "-".into()),
            row.engine.to_string(),
            row.state.to_string(),
            (row.outcome.map(|outcome| outcome.to_string()))
                .or(row.allocation.and_then(|allocation| allocation.waiting))
                .unwrap_or_else(|| "-".into()),
            age(now.duration_since(row.created).as_secs()),
            row.changes.map_or("-".into(), |changes| changes.files.to_string()),
            row.size.map_or("-".into(), |size| Size(size).to_string()),
            row.checkout.rsplit('/').next().unwrap_or_default().into(),
            command.chars().take(MAX_COMMAND).chain(cut.chars()).collect(),
        ]
    });
    let head = [
        "ID", "NAME", "ENGINE", "STATE", "OUTCOME", "AGE", "CHANGED", "SIZE", "CHECKOUT", "COMMAND",
    ];
    output::print(output::table(head, cells))?;
    let pool = store.pool();
    let slots = if args.all { pool.slots() } else { Vec::new() };
    if !slots.is_empty() {
        let (trees, bytes) =
            (count(slots.len(), "tree"), Size(slots.iter().map(|slot| slot.bytes).sum()));
        output::say(format!(
            "the pool holds {trees} for reuse, {bytes} of at most {}; `immure gc` trims it",
            Size(pool.capacity())
        ));
    }
    Ok(0)
}

/// Reads one row. An unreadable record is reported, so that it hides no other.
fn row(attempt: &AttemptDir, measure: bool) -> Option<Row> {
    match attempt.read(|row: &mut Row| (row.version, &mut row.state)) {
        Ok(row) if measure && row.size.is_none() => {
            Some(Row { size: Some(attempt.disk_usage()), ..row })
        }
        Ok(row) => Some(row),
        Err(error) => attempt.exists().then(|| output::say(error)).and(None),
    }
}

fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
