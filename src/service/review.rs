//! Reads a worker's changes, and takes them into the checkout.

use std::path::PathBuf;

use super::location;
use crate::base::text::shell_word;
use crate::base::{ErrorKind, Result, runtime};
use crate::record::State;
use crate::store::AttemptDir;
use crate::store::attempt::Settled;
use crate::workspace::apply::commit::Proceed;
use crate::workspace::{
    Applied, ApplyRequest, BranchRequest, Branched, Fetched, FrozenTree, RelPath, Workspace,
};

/// The workspace as it is now or was at a checkpoint, to be read. `None` if the attempt changed
/// nothing.
pub fn open(attempt: &AttemptDir, checkpoint: Option<u32>) -> Result<Option<Workspace>> {
    if let Some(number) = checkpoint {
        return attempt.workspace_at(number).map(Some);
    }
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

/// Refuses an attempt whose workspace is no copy of a checkout, and so has none to go to.
fn require_checkout(attempt: &AttemptDir) -> Result<()> {
    let Some(from) = attempt.evidence().ok().and_then(|evidence| evidence.workspace_from) else {
        return Ok(());
    };
    Err(ErrorKind::Unsupported
        .error(format!("the attempt {} has no checkout to take its work", attempt.label()))
        .because(format!("its workspace is the image's {from}"))
        .remedy(format!(
            "take the patch with `immure diff {0} >work.patch`, or files with `immure cp`",
            attempt.label()
        )))
}

/// Brings the worker's branches and tags into the checkout. The attempt may be live.
pub fn fetch(attempt: &AttemptDir, checkpoint: Option<u32>) -> Result<Fetched> {
    require_checkout(attempt)?;
    let _settled =
        (checkpoint.is_none() && !attempt.is_live()).then(|| attempt.settled()).transpose()?;
    let Some(workspace) = open(attempt, checkpoint)? else { return Ok(Fetched::default()) };
    workspace.fetch(
        &[attempt.label(), attempt.id()],
        &location::confinement(attempt, workspace.checkout()),
    )
}

/// Work that no process changes any more: a settled attempt's, or a checkpoint's.
pub struct SettledWork<'a> {
    attempt: &'a AttemptDir,
    /// A checkpoint needs no lock, since it never changes.
    _settled: Option<Settled>,
    pub workspace: Workspace,
}

impl FrozenTree for SettledWork<'_> {}

impl<'a> SettledWork<'a> {
    /// Waits for other commands, and opens the work. `None` if the attempt changed nothing.
    pub fn open(attempt: &'a AttemptDir, checkpoint: Option<u32>) -> Result<Option<Self>> {
        let _settled = checkpoint.is_none().then(|| attempt.settled()).transpose()?;
        Ok(open(attempt, checkpoint)?.map(|workspace| Self { attempt, _settled, workspace }))
    }

    /// Applies the changes. `proceed` is called before each step, and its error rolls the apply
    /// back.
    pub fn apply(&self, request: &ApplyRequest, proceed: Proceed) -> Result<Applied> {
        require_checkout(self.attempt)?;
        let applied = self.workspace.apply(self, request, proceed)?;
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

    /// Brings the worker's commits to a new branch.
    pub fn branch(&self, request: &BranchRequest) -> Result<Branched> {
        require_checkout(self.attempt)?;
        self.workspace.branch(
            self,
            request,
            &location::confinement(self.attempt, self.workspace.checkout()),
        )
    }
}
