//! Taking the worker's changes into the checkout, whole or not at all.

pub mod commit;
mod fault;
pub(super) mod journal;
mod merge;
mod plan;
mod report;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use self::commit::{ALWAYS, Commit, Direction, Proceed};
pub use self::journal::{ApplyRequest, has_open_journal};
use self::journal::{Journal, Journals, Shape};
use self::plan::{Plan, Planner};
pub use self::report::{Applied, Effect, Undone};
use super::confined::FrozenTree;
use super::manifest::{STAGING, VERSION};
use super::open::Workspace;
use super::path::RelPath;
use super::review::{Baseline, Change, ChangeSet};
use super::tree::{Dir, Pack, remove_in};
use crate::base::{Error, ErrorKind, Result, ResultExt, dirs, text};

/// The checkout, which no other immure applies to while this lives.
struct LockedCheckout<'a> {
    workspace: &'a Workspace,
    checkout: Dir,
    journals: Journals<'a>,
}

/// Whether an apply has files waiting at the top of `checkout`, or left some there.
pub fn has_staging_directory(checkout: &Path) -> bool {
    let listing = Dir::open(checkout).and_then(|top| top.list()).unwrap_or_default();
    listing.iter().any(|entry| entry.name.starts_with(STAGING.as_bytes()))
}

impl Workspace {
    /// Applies the changes. `proceed` is called before each step, and its error rolls them back.
    ///
    /// After an error the checkout is as it was, unless the kind is `PartlyApplied`.
    pub fn apply(
        &self,
        _: &impl FrozenTree,
        request: &ApplyRequest,
        proceed: Proceed,
    ) -> Result<Applied> {
        let session = LockedCheckout::lock(self)?;
        if request.dry_run {
            session.refuse_if_interrupted()?;
            return Ok(session.prepare(request, None, ALWAYS)?.0);
        }
        proceed().context("nothing was applied")?;
        let recovered = session.recover().map_err(stopped_part_way)?;
        let request = match &recovered {
            Some((first, _)) if request.paths.is_empty() => {
                &ApplyRequest { markers: request.markers || first.markers, ..first.clone() }
            }
            _ => request,
        };
        let applied = session.apply(request, proceed).map_err(|error| match session.recover() {
            Ok(_) if recovered.is_some() => error
                .within("an interrupted apply was taken back, and then nothing was applied")
                .with_kind(ErrorKind::PartlyApplied),
            Ok(_) => error.within("nothing was applied"),
            Err(also) => stopped_part_way(Error::new(error.to_string()).because(also)),
        })?;
        Ok(Applied { recovered: recovered.map(|(_, undone)| undone), ..applied })
    }

    /// Takes back the apply that was interrupted, or else the latest one.
    /// `proceed` is asked once. From there the undo runs to its end.
    pub fn undo(&self, dry_run: bool, proceed: Proceed) -> Result<Undone> {
        let session = LockedCheckout::lock(self)?;
        proceed()?;
        if dry_run {
            session.refuse_if_interrupted()?;
        } else if let Some((_, undone)) = session.recover().map_err(stopped_part_way)? {
            return Ok(undone);
        }
        session.undo(dry_run)
    }

    /// Leaves nothing of an interrupted apply in the checkout, if that is still there.
    pub fn abandon_apply(&self) -> Result<()> {
        let journals = Journals::of(self);
        if (journals.is_interrupted() || !journals.numbers()?.is_empty())
            && self.checkout().is_dir()
        {
            LockedCheckout::lock(self)?.recover()?;
        }
        Ok(())
    }
}

fn stopped_part_way(error: Error) -> Error {
    if error.kind() == ErrorKind::NewerVersion {
        return error;
    }
    error
        .within("the apply stopped part of the way")
        .with_kind(ErrorKind::PartlyApplied)
        .remedy("mend that, then run `immure apply` to finish, or `immure apply --undo`")
}

impl<'a> LockedCheckout<'a> {
    fn lock(workspace: &'a Workspace) -> Result<Self> {
        let checkout = workspace.open_checkout()?;
        checkout.lock_if_possible();
        Ok(Self { workspace, checkout, journals: Journals::of(workspace) })
    }

    fn refuse_if_interrupted(&self) -> Result<()> {
        match self.journals.is_interrupted() {
            true => Err(ErrorKind::WrongState
                .error("an earlier apply was interrupted")
                .remedy("run `immure apply` to finish it, or `immure apply --undo`")),
            false => Ok(()),
        }
    }

    fn prepare(
        &self,
        request: &ApplyRequest,
        pack: Option<(&Pack, u32)>,
        proceed: Proceed,
    ) -> Result<(Applied, Plan)> {
        self.refuse_older_checkpoint()?;
        let review = ChangeSet::new(Baseline::after_applies(self.workspace)?, &request.paths)?;
        self.check_paths(&review, &request.paths)?;
        let mut plan = Planner::new(&review.baseline, &self.checkout, pack)
            .plan(&plan::select(&review), proceed)?;
        // The files of a tree that is being removed would look deleted.
        self.workspace.check_not_removed()?;
        let applied = Applied {
            effects: std::mem::take(&mut plan.effects),
            conflicts: std::mem::take(&mut plan.conflicts),
            held: review.changes().filter(|change| change.waits).filter_map(Change::held).collect(),
            ignored: review.ignored,
            has_commits: self.workspace.has_commits_to_bring()?,
            is_repeat: !review.baseline.is_start(),
            ..Default::default()
        };
        Ok((applied, plan))
    }

    /// Refuses to go back in time, since the newer work would count as deleted.
    fn refuse_older_checkpoint(&self) -> Result<()> {
        let Some(checkpoint) = self.workspace.checkpoint else { return Ok(()) };
        for number in self.journals.numbers()? {
            if self
                .journals
                .load_if_intact(number)?
                .is_some_and(|later| later.epoch > self.workspace.epoch())
            {
                return Err(ErrorKind::Conflict
                    .error(format!("cannot apply checkpoint {checkpoint}"))
                    .because("later work of this attempt has been applied")
                    .remedy("take that back first, with `immure apply --undo`"));
            }
        }
        Ok(())
    }

    /// Refuses a named path that the worker never changed, which is most likely a typing mistake.
    fn check_paths(&self, review: &ChangeSet, paths: &[RelPath]) -> Result<()> {
        let drop_changed = |idle: &mut BTreeSet<&[u8]>, review: &ChangeSet| {
            for changed in review.changes().flat_map(|change| change.path.lineage()) {
                idle.remove(changed);
            }
        };
        let mut idle = paths.iter().filter(|path| !path.is_root()).map(RelPath::as_bytes).collect();
        drop_changed(&mut idle, review);
        if !idle.is_empty() {
            drop_changed(&mut idle, &self.workspace.review(paths)?);
        }
        match idle.first().map(|path| text::escape_bytes(path)) {
            Some(path) => Err(ErrorKind::NotFound
                .error(format!("the worker changed nothing at {path}"))
                .remedy("`immure diff --stat` lists what it changed")),
            None => Ok(()),
        }
    }

    fn apply(&self, request: &ApplyRequest, proceed: Proceed) -> Result<Applied> {
        let unrecorded = "cannot write the journal";
        let number = self.journals.numbers()?.last().map_or(1, |last| last + 1);
        let pack = self.journals.begin().context(unrecorded)?;
        let (mut applied, plan) = self.prepare(request, Some((&pack, number)), proceed)?;
        applied.done = applied.conflicts.is_empty() || request.markers;
        if !applied.done || plan.taken.is_empty() {
            self.journals.drop_open().context(unrecorded)?;
            return Ok(applied);
        }
        let journal = Journal {
            version: VERSION,
            request: request.clone(),
            epoch: self.workspace.epoch(),
            staging: RelPath::default().join(format!("{STAGING}{}", dirs::random_hex(4))),
            steps: plan.steps.into_values().collect(),
            taken: plan.taken,
        };
        let pack = fault::point()
            .and_then(|()| self.journals.record(&journal, pack))
            .context(unrecorded)?;
        let mut commit = Commit::new(&self.checkout, &journal, pack.into(), Direction::Forward)?;
        if let Some(step) = commit.foreign.first() {
            return Err(ErrorKind::Conflict
                .error(format!("{} changed meanwhile", journal.steps[*step].path))
                .remedy("apply again"));
        }
        commit.stage(proceed)?;
        commit.switch(proceed)?;
        let closed = fault::point().and_then(|()| self.journals.close(number));
        // If only the sync after the rename failed, the apply is whole and cannot be rolled back.
        if self.journals.is_interrupted() {
            closed.context(unrecorded)?;
        }
        // The apply is whole. If this fails, the next command clears it away.
        let _ = fault::point().map(|()| self.clear_staging(&journal));
        Ok(applied)
    }

    fn undo(&self, dry_run: bool) -> Result<Undone> {
        let Some(&number) = self.journals.numbers()?.last() else {
            return Err(ErrorKind::WrongState.error("nothing of this attempt has been applied"));
        };
        let journal = self.journals.load(number)?;
        let pack = self.journals.pack(number).context("cannot open the journal")?;
        let commit = Commit::new(&self.checkout, &journal, pack.into(), Direction::Back)?;
        if !commit.foreign.is_empty() {
            let paths: Vec<_> = commit
                .foreign
                .iter()
                .take(20)
                .map(|step| journal.steps[*step].path.to_string())
                .collect();
            return Err(ErrorKind::Conflict
                .error("nothing was undone, since that would lose later edits")
                .because(format!("changed since the apply: {}", paths.join(", ")))
                .remedy(
                    "take those edits back first; if another attempt made them, undo its apply",
                ));
        }
        if dry_run {
            return Ok(Undone {
                restored: restored(&journal, &BTreeSet::new()),
                ..Default::default()
            });
        }
        (commit
            .stage(ALWAYS)
            .and_then(|()| self.journals.reopen(number).context("cannot write the journal")))
        .inspect_err(|_| drop(self.clear_staging(&journal)))
        .context("nothing was undone")?;
        self.roll_back(commit, &journal).map_err(|error| {
            error
                .within("the undo stopped part of the way")
                .with_kind(ErrorKind::PartlyApplied)
                .remedy("mend that, then run `immure apply --undo` again")
        })
    }

    /// Takes back an apply or finishes an undo that was interrupted, and clears what any left.
    fn recover(&self) -> Result<Option<(ApplyRequest, Undone)>> {
        let interrupted = match self.journals.interrupted() {
            // Nothing can be taken back. The next apply merges with whatever has arrived.
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let kept = self.journals.set_aside().context("cannot move a damaged journal")?;
                let rescued = Some(kept.under(&self.workspace.dir));
                return Ok(Some((
                    ApplyRequest::default(),
                    Undone { rescued, ..Default::default() },
                )));
            }
            interrupted => interrupted?,
        };
        let Some((journal, pack)) = interrupted else {
            // These leftovers do no harm, and must not make a failed apply look partial.
            let _ = self.journals.drop_open();
            if let Some(last) = self.journals.numbers()?.last()
                && let Some(journal) = self.journals.load_if_intact(*last)?
            {
                let _ = self.clear_staging(&journal);
            }
            return Ok(None);
        };
        let commit = Commit::new(&self.checkout, &journal, Arc::new(pack), Direction::Back)?;
        commit.stage(ALWAYS)?;
        let undone = self.roll_back(commit, &journal)?;
        Ok(Some((journal.request, undone)))
    }

    fn roll_back(&self, mut commit: Commit, journal: &Journal) -> Result<Undone> {
        commit.switch(ALWAYS)?;
        let mut undone =
            Undone { restored: restored(journal, &commit.foreign), ..Default::default() };
        let rescued = RelPath::default().join(format!("rescued-{}", dirs::random_hex(4)));
        for step in commit.foreign.iter().map(|step| &journal.steps[*step]) {
            undone.left.push(step.path.clone());
            let Some(content) = step.before.as_ref().and_then(|before| commit.content(before))
            else {
                continue;
            };
            let folder = self
                .workspace
                .home
                .make_all(&rescued)
                .and_then(|dir| dir.make_all(&step.path.parent()));
            (folder.and_then(|dir| content.write_to(&dir.create(step.path.name(), 0o600)?)))
                .with_context(|| format!("cannot keep the earlier version of {}", step.path))?;
            undone.rescued = Some(rescued.under(&self.workspace.dir));
        }
        self.clear_staging(journal)?;
        fault::point()
            .and_then(|()| self.journals.drop_open())
            .context("cannot remove the journal")?;
        Ok(undone)
    }

    fn clear_staging(&self, journal: &Journal) -> Result<()> {
        remove_in(&self.checkout, journal.staging.as_bytes())
            .with_context(|| format!("cannot remove {}", journal.staging))
    }
}

/// The paths of all steps but `except`, less the directories that only come or go with others.
fn restored(journal: &Journal, except: &BTreeSet<usize>) -> Vec<RelPath> {
    let parents: HashSet<&[u8]> =
        journal.steps.iter().filter_map(|step| step.path.ancestors().next()).collect();
    let stands_alone = |step: &journal::Step| {
        !parents.contains(step.path.as_bytes())
            || step.before.iter().chain(&step.after).any(|side| side.shape != Shape::Dir)
    };
    let steps = journal
        .steps
        .iter()
        .enumerate()
        .filter(|(at, step)| !except.contains(at) && stands_alone(step));
    steps.map(|(_, step)| step.path.clone()).collect()
}
