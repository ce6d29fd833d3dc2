//! Prints the summary at the end of a run.

use std::io::Write;

use super::output;
use crate::base::text::{count, escape, shell_word};
use crate::base::{Result, ResultExt};
use crate::record::{Evidence, State};
use crate::store::AttemptDir;

pub fn say(
    attempt: &AttemptDir,
    evidence: &Evidence,
    removed: bool,
    json: bool,
    quiet: bool,
) -> Result<()> {
    if json {
        let line = serde_json::to_string(evidence).context("cannot encode the evidence")?;
        let _ = writeln!(std::io::stderr(), "{}", output::inert(line));
        return Ok(());
    }
    evidence.outcome().reason.into_iter().for_each(output::say);
    if quiet {
        return Ok(());
    }
    evidence.relay.iter().flat_map(|relay| relay.lines()).for_each(output::say);
    evidence.hints.iter().map(escape).for_each(output::say);
    let label = attempt.label();
    let (changes, next) = match evidence.changes.as_ref().filter(|changes| !changes.is_empty()) {
        _ if evidence.state != State::Settled => {
            (changes(evidence), Some(format!("immure reconcile {label}")))
        }
        _ if removed => ("nothing kept (--rm)".into(), None),
        Some(_) if evidence.workspace_from.is_some() => {
            (changes(evidence), Some(format!("immure diff {label}")))
        }
        Some(made) if made.files > 0 => {
            (changes(evidence), Some(format!("immure diff {label}, then immure apply {label}")))
        }
        Some(made) if made.commits => {
            (changes(evidence), Some(format!("immure apply {label} --branch NAME")))
        }
        Some(made) if made.unapplied => (
            format!("{}, but work is left in git", changes(evidence)),
            Some(format!("immure resume {label} --no-agent -- sh")),
        ),
        _ => (changes(evidence), Some(format!("immure inspect {label}"))),
    };
    output::say(format!("{label} {}; {}; {changes}", evidence.outcome(), settlement(evidence)));
    for path in &evidence.home_repositories {
        output::say(format!(
            "the worker left a repository or worktree at ~/{0}, which `apply` does not bring; get it with: \
             immure resume {label} -qT --no-agent -- sh -c 'cd; tar -cC \"$0\" .' {1} >work.tar",
            escape(path),
            shell_word(format!("./{path}"))
        ));
    }
    next.into_iter().for_each(|next| output::say(format!("next: {next}")));
    Ok(())
}

pub fn settlement(evidence: &Evidence) -> String {
    match &evidence.settlement {
        None => "not settled".into(),
        Some(scan) if !scan.survivors.is_empty() => {
            format!("NOT settled: {} left", count(scan.survivors.len(), "process"))
        }
        Some(_) if evidence.state != State::Settled => {
            "NOT settled: the record was not written".into()
        }
        Some(scan) if scan.terminated > 0 => {
            format!("settled, {} ended and none left", count(scan.terminated, "process"))
        }
        Some(_) => "settled, no process left".into(),
    }
}

pub fn changes(evidence: &Evidence) -> String {
    match &evidence.changes {
        None => "changes not counted".into(),
        Some(changes) => {
            let held = match changes.held {
                0 => String::new(),
                held => format!(" ({held} held back)"),
            };
            let commits = if changes.commits { ", with commits" } else { "" };
            format!("{} changed{held}{commits}", count(changes.files, "file"))
        }
    }
}
