//! The arguments that name an attempt and some of its paths.

use std::path::PathBuf;

use crate::base::text::shell_word;
use crate::base::{Context, ErrorKind, Result};
use crate::cli::target;
use crate::store::{AttemptDir, Intent, LAST, Store, index};
use crate::workspace::{RelPath, Workspace};

/// The shortest id prefix that is accepted. A shorter word may be a file that the worker added.
const MIN_PREFIX: usize = 4;

// An attempt, and optionally some of its paths.
#[derive(clap::Args)]
pub struct Target {
    /// A name, an id prefix or `last`, with @N for a checkpoint [default: last]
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
    /// Finds the attempt and the paths. The first word is an attempt's name or id, or else a path
    /// of `last`, or else an id's prefix. Ids are random, so a file must never be taken for the
    /// start of one.
    pub(super) fn find(self, intent: Intent) -> Result<(AttemptDir, Option<u32>, Vec<PathBuf>)> {
        let store = Store::open(&Context::of_process())?;
        let mut paths = [self.paths, self.after_dashes].concat();
        let word = self.attempt.unwrap_or_else(|| LAST.into());
        let text = word.to_string_lossy();
        let (text, checkpoint) = index::split_checkpoint(&text);
        let found = store.find(text, intent);
        if text == LAST || found.as_ref().is_ok_and(|one| [one.id(), one.label()].contains(&text)) {
            return Ok((found?, checkpoint, paths));
        }
        if text.contains(['/', '.']) || word.symlink_metadata().is_ok() {
            paths.insert(0, word);
            return Ok((store.find(LAST, intent)?, None, paths));
        }
        let word = shell_word(&word);
        let remedy = format!(
            "give a name or {MIN_PREFIX} digits of an id from `immure ps --all`, \
             or for a path write ./{word}"
        );
        match text.len() < MIN_PREFIX {
            true => {
                Err(ErrorKind::NotFound.error(format!("there is no attempt {word}")).remedy(remedy))
            }
            false => Ok((found.map_err(|error| error.remedy(remedy))?, checkpoint, paths)),
        }
    }
}

/// Resolves the user's paths. Paths are relative to the current directory, or to the checkout's top
/// from outside it.
pub fn resolve(workspace: &Workspace, paths: &[PathBuf]) -> Result<Vec<RelPath>> {
    crate::service::review::resolve(workspace, &here(workspace)?, paths)
}

pub fn here(workspace: &Workspace) -> Result<RelPath> {
    let cwd = target::current_dir()?;
    Ok(RelPath::default().resolve(&cwd, workspace.checkout()).unwrap_or_default())
}
