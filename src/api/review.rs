//! Reading and taking a worker's changes.

use std::path::PathBuf;

use crate::base::text::count;
use crate::base::{ErrorKind, Result};
use crate::service::review::SettledWork;
use crate::store::AttemptDir;
use crate::workspace::{ApplyRequest, RelPath};

/// A worker decides how much it changes, and must not decide how much memory its harness takes.
const MAX_PATCHES: usize = 256 << 20;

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

pub(super) fn diff(attempt: &AttemptDir) -> Result<Diff> {
    let Some(workspace) = crate::service::review::open(attempt, None)? else {
        return Ok(Diff::default());
    };
    let (review, mut room) = (workspace.review(&[])?, Some(MAX_PATCHES));
    let changes = review.changes().map(|change| {
        let patch =
            room.map(|_| review.patch(change, true)).filter(|patch| patch.omitted.is_none());
        room = room
            .and_then(|room| room.checked_sub(patch.as_ref().map_or(0, |patch| patch.text.len())));
        Change {
            path: change.path.as_path().into(),
            patch: room.and(patch).map(|patch| patch.text),
            held_back: change.held().map(|held| held.reason),
        }
    });
    let changes = changes.collect();
    workspace.check_not_removed().map(|()| Diff { changes })
}

pub(super) fn apply(attempt: &AttemptDir, named: Option<&[PathBuf]>) -> Result<Applied> {
    // To the workspace no paths mean all, but a harness whose filter matched nothing means none.
    let Some(work) = SettledWork::open(attempt, None)?.filter(|_| named != Some(&[])) else {
        return Ok(Applied::default());
    };
    let paths = crate::service::review::resolve(
        &work.workspace,
        &RelPath::default(),
        named.unwrap_or_default(),
    )?;
    let applied = work.apply(&ApplyRequest { paths, ..ApplyRequest::default() }, &|| Ok(()))?;
    if !applied.conflicts.is_empty() {
        let lines: Vec<_> =
            applied.conflicts.iter().map(|one| format!("{}: {}", one.path, one.reason)).collect();
        return Err(ErrorKind::Conflict
            .error(format!("nothing was applied: {}", count(lines.len(), "conflict")))
            .because(lines[..lines.len().min(20)].join("\n"))
            .remedy(format!(
                "apply other paths, or `immure apply {} --conflict-markers`",
                attempt.id()
            )));
    }
    Ok(Applied {
        changed: applied.effects.iter().map(|effect| effect.path.as_path().into()).collect(),
        held_back: applied.held.iter().map(|held| held.path.as_path().into()).collect(),
    })
}
