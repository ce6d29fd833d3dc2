//! Reads a worker's changes, and takes them into the checkout.

use std::path::PathBuf;

use super::location;
use crate::base::text::shell_word;
use crate::base::{ErrorKind, Result, runtime};
use crate::record::State;
use crate::store::AttemptDir;
use crate::store::attempt::Settled;
use crate::workspace::apply::commit::Proceed;
use crate::workspace::{Applied, ApplyRequest, Branched, RelPath, Workspace};

/// The workspace as it is now, to be read. `None` if the attempt changed nothing.
pub fn open(attempt: &AttemptDir) -> Result<Option<Workspace>> {
    let is_unsettled = || attempt.evidence().is_ok_and(|evidence| evidence.state != State::Settled);
    if location::of(attempt).files_elsewhere(attempt.id()).is_some() && is_unsettled() {
        runtime::block_on(attempt.fetch_workspace())?;
    }
    attempt.workspace()
}

/// Turns `paths`, which start at the directory `base` of the checkout, into paths from its top.
pub fn resolve(workspace: &Workspace, base: &RelPath, paths: &[PathBuf]) -> Result<Vec<RelPath>> {
    let root = workspace.checkout();
    let resolve = |path: &PathBuf| {
        base.resolve(path, root).filter(|_| !path.as_os_str().is_empty()).ok_or_else(|| {
            ErrorKind::InvalidInput
                .error(format!("{} is not a path in the checkout", shell_word(path)))
                .remedy(format!("name one below {}", root.display()))
        })
    };
    paths.iter().map(resolve).collect()
}

/// The work of a settled attempt. No other command changes it while this lives.
pub struct SettledWork<'a> {
    attempt: &'a AttemptDir,
    settled: Settled,
    pub workspace: Workspace,
}

impl<'a> SettledWork<'a> {
    /// Waits for other commands, and opens the work. `None` if the attempt changed nothing.
    pub fn open(attempt: &'a AttemptDir) -> Result<Option<Self>> {
        let settled = attempt.settled()?;
        Ok(attempt.workspace()?.map(|workspace| Self { attempt, settled, workspace }))
    }

    /// Applies the changes. `proceed` is called before each step, and its error rolls the apply
    /// back.
    pub fn apply(&self, request: &ApplyRequest, proceed: Proceed) -> Result<Applied> {
        let applied = self.workspace.apply(&self.settled, request, proceed)?;
        let (changes, conflicts) = (applied.effects.len(), applied.conflicts.len());
        tracing::info!(
            attempt = self.attempt.id(),
            done = applied.done,
            changes,
            conflicts,
            "apply"
        );
        Ok(applied)
    }

    /// Brings the worker's commits to the new branch `name`.
    pub fn branch(&self, name: &str, dry_run: bool) -> Result<Branched> {
        self.workspace.branch(&self.settled, name, dry_run, &location::confinement(self.attempt))
    }
}
