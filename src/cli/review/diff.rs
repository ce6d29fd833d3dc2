//! `immure diff`

use std::path::PathBuf;

use serde_json::json;

use super::render::{self, json_path, reasons, say_list};
use super::screen::{BOLD, GREEN, RED, Screen, YELLOW};
use super::target::{self, Target};
use crate::base::Result;
use crate::base::error::Error;
use crate::base::error::ErrorKind;
use crate::base::text::{count, shell_word};
use crate::cli::output::{self, INCOMPLETE};
use crate::store::{AttemptDir, Intent, index};
use crate::workspace::RelPath;
use crate::workspace::{Change, ChangeSet, FilePatch, Omission, Workspace};

const MAX_BAR: u64 = 30;
const MAX_NAME_WIDTH: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Compare with the tree of another attempt or checkpoint, and not with the start
    #[arg(long, value_name = "ATTEMPT[@N]")]
    against: Option<String>,
    /// List the changed paths with their counts of lines
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    /// List the changed paths as JSON
    #[arg(long)]
    json: bool,
    /// When to colour the output
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
    /// Write straight to the terminal
    #[arg(long)]
    no_pager: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (attempt, checkpoint, words) = args.target.find(Intent::Read)?;
    let workspace = crate::service::review::open(&attempt, checkpoint)?;
    let other = args.against.as_deref().map(|name| {
        let (other, checkpoint) = attempt.store().find_at(name, Intent::Read)?;
        workspace.as_ref().ok_or_else(|| kept_no_tree(&attempt, &other))?;
        crate::service::review::open(&other, checkpoint)?
            .ok_or_else(|| kept_no_tree(&other, &attempt))
    });
    let other = other.transpose()?;
    let paths = workspace
        .as_ref()
        .map_or(Ok(Vec::new()), |workspace| target::resolve(workspace, &words))?;
    let review = workspace.as_ref().map(|workspace| match &other {
        Some(other) => ChangeSet::between(other, workspace, &paths),
        None => workspace.review(&paths),
    });
    let review = review.transpose()?;
    refuse_second_attempt(&attempt, &words, &paths, review.as_ref())?;
    let check_not_removed =
        || workspace.iter().chain(&other).try_for_each(Workspace::check_not_removed);
    if args.json {
        let report = as_json(attempt.id(), review.as_ref());
        return check_not_removed().and_then(|()| output::json(&report)).map(|()| 0);
    }
    let (Some(review), mut status) = (review, 0) else { return Ok(0) };
    if review.changes().next().is_some() {
        let mut screen = Screen::open(args.color, !args.no_pager);
        let omitted =
            if args.stat { stat(&review, &mut screen) } else { patch(&review, &mut screen) };
        let is_unlabelled = !args.stat && !screen.is_for_reading;
        screen.close()?;
        let omitted = omitted?;
        if !omitted.is_empty() {
            let heading = format!("{} not in the patch:", count(omitted.len(), "change"));
            say_list(heading, omitted.iter().map(|(change, why)| (&change.path, why.reason)));
        }
        if omitted.iter().any(|(_, why)| why.loses_content) {
            output::say("the patch is incomplete; take those files with `immure apply`");
            status = INCOMPLETE;
        }
        let held: Vec<_> = review.changes().filter_map(Change::held).collect();
        if is_unlabelled && !held.is_empty() {
            say_list(
                format!("`immure apply` would hold back {}:", count(held.len(), "path")),
                reasons(&held),
            );
        }
    } else if !paths.is_empty() {
        output::say("nothing changed at those paths");
    }
    if workspace.as_ref().map_or(Ok(false), Workspace::has_commits_to_bring)?
        && paths.is_empty()
        && other.is_none()
        && attempt.evidence()?.workspace_from.is_none()
    {
        render::say_commits(&shell_word(attempt.label()));
    }
    if review.ignored > 0 && paths.is_empty() {
        output::say(format!(
            "left out {}; `immure diff {} PATH` shows one",
            count(review.ignored, "ignored path"),
            shell_word(attempt.label())
        ));
    }
    check_not_removed().map(|()| status)
}

fn kept_no_tree(idle: &AttemptDir, other: &AttemptDir) -> Error {
    ErrorKind::WrongState
        .error(format!("the attempt {} changed nothing, and kept no tree to compare", idle.label()))
        .remedy(format!("`immure diff {}` compares the other with its own start", other.label()))
}

/// Refuses a path at which nothing changed if it is an attempt's name, since the empty result would
/// say that the two attempts are the same.
fn refuse_second_attempt(
    attempt: &AttemptDir,
    words: &[PathBuf],
    paths: &[RelPath],
    review: Option<&ChangeSet>,
) -> Result<()> {
    for (at, word) in words.iter().enumerate() {
        let is_changed = review.zip(paths.get(at)).is_some_and(|(review, path)| {
            review.changes().any(|change| change.path.is_within(path))
        });
        let (is_file, word) = (word.symlink_metadata().is_ok(), word.to_string_lossy());
        let is_attempt = |(other, _): (AttemptDir, _)| {
            (word.len() >= 4 && !is_file) || other.label() == index::split_checkpoint(&word).0
        };
        if !is_changed && attempt.store().find_at(&word, Intent::Read).is_ok_and(is_attempt) {
            let (label, word) = (attempt.label(), shell_word(&*word));
            return Err(ErrorKind::InvalidInput
                .error(format!("{word} is an attempt, and stands where a path belongs"))
                .remedy(format!("compare the two with `immure diff {label} --against {word}`, or for a path write ./{word}")));
        }
    }
    Ok(())
}

/// Changes that were not written, with the reasons.
type Omitted<'a> = Vec<(&'a Change, Omission)>;

fn patch<'a>(review: &'a ChangeSet, screen: &mut Screen) -> Result<Omitted<'a>> {
    let mut omitted = Vec::new();
    for change in review.changes() {
        if screen.is_closed {
            break;
        }
        let patch = review.patch(change, !screen.is_for_reading);
        if !screen.is_for_reading {
            match patch.omitted {
                Some(reason) => omitted.push((change, reason)),
                None => screen.patch(&patch.text)?,
            }
            continue;
        }
        if let Some(held) = change.held() {
            screen.line(YELLOW, &format!("held back: {}: {}", held.path, held.reason))?;
        }
        if patch.text.is_empty() {
            let (status, reason) = (
                change.status().as_str(),
                patch.omitted.map_or("its mode changed", |why| why.reason),
            );
            screen.line(
                BOLD,
                &format!("{status} {} {}, not shown: {reason}", change.kind(), change.path),
            )?;
        }
        screen.patch(&patch.text)?;
    }
    Ok(omitted)
}

/// The counts of each change, without its text.
fn counted<'a>(review: &'a ChangeSet) -> impl Iterator<Item = (&'a Change, FilePatch)> {
    review
        .changes()
        .map(|change| (change, FilePatch { text: Vec::new(), ..review.patch(change, false) }))
}

fn stat<'a>(review: &'a ChangeSet, screen: &mut Screen) -> Result<Omitted<'a>> {
    let rows: Vec<_> =
        counted(review).map(|(change, patch)| (change.path.to_string(), change, patch)).collect();
    let widths = rows.iter().map(|(name, ..)| name.chars().count());
    let width = widths.filter(|width| *width <= MAX_NAME_WIDTH).max().unwrap_or(0);
    let most = rows.iter().map(|(.., patch)| patch.insertions + patch.deletions).max().unwrap_or(0);
    let bar = |mark: &str, lines: u64| {
        mark.repeat((lines * MAX_BAR).div_ceil(most.max(MAX_BAR)) as usize)
    };
    let digits = most.to_string().len();
    let (mut insertions, mut deletions) = (0, 0);
    for (name, change, patch) in &rows {
        (insertions, deletions) = (insertions + patch.insertions, deletions + patch.deletions);
        let size = match patch.insertions + patch.deletions {
            0 if patch.is_binary => "binary".into(),
            0 => format!("{} {}", change.status().as_str(), change.kind()),
            lines => {
                let plus = screen.paint(GREEN, &bar("+", patch.insertions));
                format!("{lines:digits$} {plus}{}", screen.paint(RED, &bar("-", patch.deletions)))
            }
        };
        let held =
            change.held().map(|held| format!("  (held back: {})", held.reason)).unwrap_or_default();
        screen.line("", &format!(" {name:width$} | {size}{}", screen.paint(YELLOW, &held)))?;
    }
    let (files, plus, minus) =
        (count(rows.len(), "file"), count(insertions, "insertion"), count(deletions, "deletion"));
    screen.line("", &format!(" {files} changed, {plus}(+), {minus}(-)"))?;
    Ok(Vec::new())
}

fn as_json(attempt: &str, review: Option<&ChangeSet>) -> serde_json::Value {
    let entry = |(change, patch): (&Change, FilePatch)| {
        let details = json!({
            "status": change.status().as_str(),
            "kind": change.kind(),
            "insertions": patch.insertions,
            "deletions": patch.deletions,
            "binary": patch.is_binary,
            "held_back": change.held().map(|held| held.reason),
            "not_in_patch": patch.omitted.map(|why| why.reason),
        });
        json_path(&change.path, details)
    };
    let changes: Vec<_> = review.into_iter().flat_map(counted).map(entry).collect();
    json!({ "version": 1, "attempt": attempt, "changes": changes, "ignored": review.map_or(0, |review| review.ignored) })
}
