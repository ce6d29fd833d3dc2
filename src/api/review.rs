//! Reading and taking a worker's changes.

use std::path::PathBuf;

use crate::base::Result;
use crate::service::changes::{self, ChangedPath};
use crate::store::AttemptDir;
use crate::workspace::ApplyRequest;

/// What a worker changed, against the state at its start.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// In the order of their paths. Paths that the checkout ignores are not among them.
    pub changes: Vec<Change>,
}

impl Diff {
    /// The patches of all the changes that have one, for `git apply`. Held-back ones are included.
    pub fn patch(&self) -> Vec<u8> {
        self.changes
            .iter()
            .filter_map(|change| change.patch.as_deref())
            .collect::<Vec<_>>()
            .concat()
    }
}

/// One changed path. The worker chose its name and its text: escape both for a terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// From the top of the checkout.
    pub path: PathBuf,
    /// In git's format. `None` for what a patch cannot carry, and beyond 256 MiB in all.
    pub patch: Option<Vec<u8>>,
    /// Why applying leaves it out unless it is named.
    pub held_back: Option<String>,
}

/// What an apply did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// The paths that it changed in the checkout.
    pub changed: Vec<PathBuf>,
    /// The paths that it left out. [`Change::held_back`] says why.
    pub held_back: Vec<PathBuf>,
}

/// The branch that [`Attempt::apply_branch`](crate::Attempt::apply_branch) made.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Branched {
    /// The id of its last commit.
    pub tip: String,
    /// The paths in its commits that an apply would hold back. Read them before you check it out.
    pub held_back: Vec<PathBuf>,
    /// The worker's changes that it does not have.
    pub uncommitted: Vec<PathBuf>,
}

pub(super) fn diff(attempt: &AttemptDir, checkpoint: Option<u32>) -> Result<Diff> {
    let change = |ChangedPath { path, patch, held_back, .. }| Change { path, patch, held_back };
    Ok(Diff { changes: changes::diff(attempt, checkpoint)?.into_iter().map(change).collect() })
}

pub(super) fn apply(
    attempt: &AttemptDir,
    checkpoint: Option<u32>,
    named: Option<&[PathBuf]>,
) -> Result<Applied> {
    let applied = changes::apply(attempt, checkpoint, named, ApplyRequest::default())?;
    Ok(Applied {
        changed: applied.effects.iter().map(|effect| effect.path.as_path().into()).collect(),
        held_back: applied.held.iter().map(|held| held.path.as_path().into()).collect(),
    })
}

pub(super) fn undo(attempt: &AttemptDir) -> Result<Vec<PathBuf>> {
    Ok(changes::undo(attempt)?.restored.iter().map(|path| path.as_path().into()).collect())
}

pub(super) fn branch(attempt: &AttemptDir, name: &str) -> Result<Branched> {
    let made = changes::branch(attempt, None, name, false)?;
    Ok(Branched {
        tip: made.tip,
        held_back: made.held.iter().map(|held| held.path.as_path().into()).collect(),
        uncommitted: made.uncommitted.iter().map(|path| path.as_path().into()).collect(),
    })
}
