//! `diff` and each form of `apply` for programs: whole results as values, and a conflict as an error.

use std::path::PathBuf;

use super::review::{self, SettledWork};
use crate::base::text::count;
use crate::base::{ErrorKind, Result};
use crate::store::AttemptDir;
use crate::workspace::{
    Applied, ApplyRequest, BranchRequest, Branched, Checkpoint, RelPath, Undone,
};

/// A worker decides how much it changes, and must not decide how much memory its harness takes.
const MAX_PATCHES: usize = 256 << 20;

pub struct ChangedPath {
    pub path: PathBuf,
    pub status: &'static str,
    /// `None` for what a patch cannot carry, and beyond [`MAX_PATCHES`].
    pub patch: Option<Vec<u8>>,
    /// Why applying leaves it out unless it is named.
    pub held_back: Option<String>,
}

/// What the worker has changed, now or at a checkpoint, in the order of the paths.
pub fn diff(attempt: &AttemptDir, checkpoint: Option<u32>) -> Result<Vec<ChangedPath>> {
    let Some(workspace) = review::open(attempt, checkpoint)? else { return Ok(Vec::new()) };
    let (review, mut room) = (workspace.review(&[])?, Some(MAX_PATCHES));
    let changes = review.changes().map(|change| {
        let patch =
            room.map(|_| review.patch(change, true)).filter(|patch| patch.omitted.is_none());
        room = room
            .and_then(|room| room.checked_sub(patch.as_ref().map_or(0, |patch| patch.text.len())));
        ChangedPath {
            path: change.path.as_path().into(),
            status: change.status().as_str(),
            patch: room.and(patch).map(|patch| patch.text),
            held_back: change.held().map(|held| held.reason),
        }
    });
    let changes = changes.collect();
    workspace.check_not_removed().map(|()| changes)
}

/// Applies all changes, or those at or below the `named` paths, which start at the top of the
/// checkout. `how` has the other options.
pub fn apply(
    attempt: &AttemptDir,
    checkpoint: Option<u32>,
    named: Option<&[PathBuf]>,
    how: ApplyRequest,
) -> Result<Applied> {
    // To the workspace no paths mean all, but a harness whose filter matched nothing means none.
    let Some(work) = SettledWork::open(attempt, checkpoint)?.filter(|_| named != Some(&[])) else {
        return Ok(Applied::default());
    };
    let paths = review::resolve(&work.workspace, &RelPath::default(), named.unwrap_or_default())?;
    let request = ApplyRequest { paths, ..how };
    let applied = work.apply(&request, &|| Ok(()))?;
    if applied.conflicts.is_empty() || request.markers || request.dry_run {
        return Ok(applied);
    }
    let lines: Vec<_> =
        applied.conflicts.iter().map(|one| format!("{}: {}", one.path, one.reason)).collect();
    Err(ErrorKind::Conflict
        .error(format!("nothing was applied: {}", count(lines.len(), "conflict")))
        .because(lines[..lines.len().min(20)].join("\n"))
        .remedy(format!(
            "apply other paths, or `immure apply {} --conflict-markers`",
            attempt.id()
        )))
}

/// Takes back the latest apply. The attempt may be live.
pub fn undo(attempt: &AttemptDir) -> Result<Undone> {
    let taken = attempt.is_live().then(|| Checkpoint::list(&attempt.workspace_dir()));
    let last = taken.transpose()?.and_then(|taken| Some(taken.last()?.number));
    work(attempt, last)?.workspace.undo(false, &|| Ok(()))
}

/// Brings the worker's commits to the new branch `name`.
pub fn branch(
    attempt: &AttemptDir,
    checkpoint: Option<u32>,
    name: &str,
    sign: bool,
) -> Result<Branched> {
    work(attempt, checkpoint)?.branch(&BranchRequest { name, sign, dry_run: false })
}

fn work(attempt: &AttemptDir, checkpoint: Option<u32>) -> Result<SettledWork<'_>> {
    SettledWork::open(attempt, checkpoint)?.ok_or_else(|| {
        ErrorKind::WrongState.error(format!("the attempt {} changed nothing", attempt.label()))
    })
}
