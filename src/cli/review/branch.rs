//! What `immure apply --branch` reports.

use serde_json::json;

use super::render::{JsonPath, json_held, reasons, say_list};
use crate::base::Result;
use crate::base::text::{count, shell_word};
use crate::cli::output;
use crate::workspace::Branched;

pub fn report(
    attempt: &str,
    name: &str,
    branched: &Branched,
    dry_run: bool,
    json: bool,
) -> Result<u8> {
    let Branched { tip, commits, held, uncommitted, lacks_signatures } = branched;
    if *lacks_signatures {
        output::say(
            "you sign every commit, and these are not signed; --sign signs them with your key",
        );
    }
    if json {
        output::json(&json!({
            "version": 1,
            "attempt": attempt,
            "dry_run": dry_run,
            "branch": name,
            "tip": tip,
            "commits": commits,
            "held_back": json_held(held),
            "uncommitted": uncommitted.iter().map(JsonPath::from).collect::<Vec<_>>(),
        }))?;
        return Ok(0);
    }
    let lines = commits
        .iter()
        .map(|commit| format!("{:.10}  {}  {}\n", commit.id, commit.author, commit.subject));
    output::print(lines.collect::<String>())?;
    let verb = if dry_run { "would make" } else { "made" };
    output::say(format!(
        "{verb} the branch {} with {}",
        shell_word(name),
        count(commits.len(), "commit")
    ));
    if !held.is_empty() {
        let paths = count(held.len(), "path");
        say_list(
            format!("read these before you check it out; `apply` would have held back {paths}:"),
            reasons(held),
        );
    }
    if !uncommitted.is_empty() {
        let heading = format!(
            "{} that the worker did not commit stayed behind:",
            count(uncommitted.len(), "change")
        );
        say_list(heading, uncommitted.iter().map(|path| (path, "")));
    }
    Ok(0)
}
