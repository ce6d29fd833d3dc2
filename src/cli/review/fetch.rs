//! `immure fetch`

use serde_json::json;

use super::render::{json_held, reasons, say_list};
use crate::base::text::count;
use crate::base::{Context, Result};
use crate::cli::output;
use crate::store::{Intent, LAST, Store};

#[derive(clap::Args)]
pub struct Args {
    /// A name, a prefix of an id or `last`, with @N for a checkpoint
    #[arg(value_name = "ATTEMPT[@N]", default_value = LAST)]
    attempt: String,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (attempt, checkpoint) =
        Store::open(&Context::of_process())?.find_at(&args.attempt, Intent::Change)?;
    let fetched = crate::service::review::fetch(&attempt, checkpoint)?;
    if args.json {
        let held = json_held(&fetched.held);
        return output::json(&json!({ "version": 1, "attempt": attempt.id(), "refs": fetched.refs, "held_back": held })).map(|()| 0);
    }
    for one in &fetched.refs {
        let change = match &one.old_id {
            None => "new",
            Some(old) if *old == one.id => "same",
            Some(_) => "moved",
        };
        output::print(format!("{:.10}  {change:5}  {}\n", one.id, one.name))?;
    }
    if fetched.refs.is_empty() {
        output::say("the worker has no branch or tag with new commits");
    } else if !fetched.held.is_empty() {
        let paths = count(fetched.held.len(), "path");
        say_list(
            format!("read these before you check one out; `apply` would have held back {paths}:"),
            reasons(&fetched.held),
        );
    }
    Ok(0)
}
