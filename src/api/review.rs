//! Reading and taking a worker's changes.

use std::path::PathBuf;

use crate::attempt::Stored;
use crate::error::{Error, ErrorKind, Result};
use crate::text::{count, shell_word};
use crate::workspace::{RelPath, Request};

/// A worker decides how much it changes, and must not decide how much memory its harness takes.
const LONGEST_PATCHES: usize = 256 << 20;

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

pub(super) fn diff(stored: &Stored) -> Result<Diff> {
    let Some(workspace) = stored.workspace()? else { return Ok(Diff::default()) };
    let (review, mut room) = (workspace.review(&[])?, Some(LONGEST_PATCHES));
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

pub(super) fn apply(stored: &Stored, named: Option<&[PathBuf]>) -> Result<Applied> {
    let settled = stored.settled()?;
    // To the workspace no paths mean all, but a harness whose filter matched nothing means none.
    let Some(workspace) = stored.workspace()?.filter(|_| named != Some(&[])) else {
        return Ok(Applied::default());
    };
    let resolve = |path: &PathBuf| {
        RelPath::default().resolve(path, workspace.checkout()).ok_or_else(|| {
            Error::new(format!("{} is not a path in the checkout", shell_word(path)))
        })
    };
    let paths = named.unwrap_or_default().iter().map(resolve).collect::<Result<_>>()?;
    let applied =
        workspace.apply(&settled, &Request { paths, ..Request::default() }, &|| Ok(()))?;
    if !applied.conflicts.is_empty() {
        let lines: Vec<_> =
            applied.conflicts.iter().map(|one| format!("{}: {}", one.path, one.reason)).collect();
        return Err(ErrorKind::Conflict
            .error(format!("nothing was applied: {}", count(lines.len(), "conflict")))
            .because(lines[..lines.len().min(20)].join("\n"))
            .remedy(format!(
                "apply other paths, or `immure apply {} --conflict-markers`",
                stored.id()
            )));
    }
    Ok(Applied {
        changed: applied.effects.iter().map(|effect| effect.path.as_path().into()).collect(),
        held_back: applied.held.iter().map(|held| held.path.as_path().into()).collect(),
    })
}
