//! Commands that review and take the work.

mod apply;
mod branch;
mod diff;
mod screen;
mod signals;

use std::path::PathBuf;

use serde::Serialize;

use crate::attempt::{Intent, LAST, Store, Stored};
use crate::error::{Error, Result};
use crate::text::shell_word;
use crate::workspace::{HeldBack, RelPath, Workspace};

/// The status of a command that did its work and left a part for the user.
pub const INCOMPLETE: u8 = 1;
/// A shorter word may be a file that the worker added, which is not in the checkout yet.
const SHORTEST_PREFIX: usize = 4;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show what the worker changed, as a patch
    Diff(diff::Args),
    /// Take the worker's changes into the checkout
    Apply(apply::Args),
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Diff(args) => diff::run(args),
        Command::Apply(args) => apply::run(args),
    }
}

// An attempt, and optionally some of its paths.
#[derive(clap::Args)]
struct Target {
    /// A name, an id prefix or `last` [default: last]
    #[arg(value_name = "ATTEMPT")]
    attempt: Option<PathBuf>,
    /// Only these files and directories
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// More paths, which may start with a dash
    #[arg(last = true, value_name = "PATH", hide = true)]
    after_dashes: Vec<PathBuf>,
}

impl Target {
    /// The first word is an attempt's name or id, or else a path of `last`, or else an id's prefix.
    /// Ids are random, so a file must never be taken for the start of one.
    fn find(self, intent: Intent) -> Result<(Stored, Vec<PathBuf>)> {
        let store = Store::open()?;
        let mut paths = [self.paths, self.after_dashes].concat();
        let word = self.attempt.unwrap_or_else(|| LAST.into());
        let text = word.to_string_lossy();
        let found = store.find(&text, intent);
        if text == LAST || found.as_ref().is_ok_and(|one| [one.id(), one.label()].contains(&&*text))
        {
            return Ok((found?, paths));
        }
        if text.contains(['/', '.']) || word.symlink_metadata().is_ok() {
            paths.insert(0, word);
            return Ok((store.find(LAST, intent)?, paths));
        }
        let word = shell_word(&word);
        let remedy = format!(
            "give a name or {SHORTEST_PREFIX} digits of an id from `immure ps --all`, \
             or for a path write ./{word}"
        );
        match text.len() < SHORTEST_PREFIX {
            true => Err(Error::new(format!("there is no attempt {word}")).remedy(remedy)),
            false => Ok((found.map_err(|error| error.remedy(remedy))?, paths)),
        }
    }
}

/// Paths are relative to the current directory, or to the checkout's top from outside it.
fn resolve(workspace: &Workspace, paths: &[PathBuf]) -> Result<Vec<RelPath>> {
    let (root, here) = (workspace.checkout(), here(workspace)?);
    let resolve = |path: &PathBuf| {
        here.resolve(path, root).filter(|_| !path.as_os_str().is_empty()).ok_or_else(|| {
            Error::new(format!("{} is not a path in the checkout", shell_word(path)))
                .remedy(format!("name one below {}", root.display()))
        })
    };
    paths.iter().map(resolve).collect()
}

fn here(workspace: &Workspace) -> Result<RelPath> {
    let cwd = super::current_dir()?;
    Ok(RelPath::default().resolve(&cwd, workspace.checkout()).unwrap_or_default())
}

/// A path in JSON: as it is if it is UTF-8, and otherwise escaped, with its bytes beside it.
#[derive(Serialize)]
struct JsonPath {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_hex: Option<String>,
}

impl From<&RelPath> for JsonPath {
    fn from(path: &RelPath) -> Self {
        match str::from_utf8(path.as_bytes()) {
            Ok(text) => Self { path: text.into(), path_hex: None },
            Err(_) => {
                Self { path: path.to_string(), path_hex: Some(crate::text::hex(path.as_bytes())) }
            }
        }
    }
}

/// A path with `details` beside it.
fn json_path(path: &RelPath, details: serde_json::Value) -> serde_json::Value {
    let mut entry = serde_json::json!(JsonPath::from(path));
    if let (Some(entry), serde_json::Value::Object(details)) = (entry.as_object_mut(), details) {
        entry.extend(details);
    }
    entry
}

fn json_held(held: &[HeldBack]) -> Vec<serde_json::Value> {
    held.iter()
        .map(|held| json_path(&held.path, serde_json::json!({ "reason": held.reason })))
        .collect()
}

/// One message: a heading, then an indented line for each of the first paths, with its reason.
fn say_list<'a>(heading: String, items: impl IntoIterator<Item = (&'a RelPath, &'a str)>) {
    const SHOWN: usize = 200;
    let mut items = items.into_iter();
    let mut text = heading;
    for (path, reason) in items.by_ref().take(SHOWN) {
        text += &format!("\n  {path}{}{reason}", if reason.is_empty() { "" } else { ": " });
    }
    if let more @ 1.. = items.count() {
        text += &format!("\n  and {more} more, which --json lists");
    }
    super::output::say(text);
}

fn say_commits(label: &str) {
    super::output::say(format!(
        "the worker made commits; `immure apply {label} --branch NAME` brings them"
    ));
}

fn reasons(held: &[HeldBack]) -> impl Iterator<Item = (&RelPath, &str)> {
    held.iter().map(|held| (&held.path, &*held.reason))
}
