//! Giving back an attempt's disk space, without ever dropping work unasked.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::evidence::{Evidence, State};
use super::stored::{HOME, SCRATCH};
use super::{Store, Stored, control};
use crate::error::{Error, Result};
use crate::units::Span;
use crate::workspace::{self, Workspace};

/// Anything this young may belong to an attempt that is about to be listed.
const NEWBORN: Duration = Duration::from_secs(60);

impl Stored {
    /// Writes the last record. An attempt that changed nothing keeps only that and its logs.
    pub(super) fn close(&self, evidence: &mut Evidence, home_is_untouched: bool) -> Result<()> {
        let _ = fs::remove_file(self.dir().join(control::SOCKET));
        // What cannot be freed now is left for `rm`, and must not cost the record.
        let freed = if evidence.state == State::Settled {
            self.trim(evidence, home_is_untouched)
        } else {
            Ok(())
        };
        evidence.size = Some(workspace::disk_usage(&self.dir()));
        self.write(evidence).and(freed)
    }

    fn trim(&self, evidence: &mut Evidence, home_is_untouched: bool) -> Result<()> {
        workspace::remove_tree(&self.dir().join(SCRATCH))?;
        if home_is_untouched || (evidence.started.is_none() && evidence.resumed_from.is_none()) {
            workspace::remove_tree(&self.dir().join(HOME))?;
        }
        let Some(kept) = Workspace::open(&self.workspace_dir())? else {
            return workspace::remove_tree(&self.workspace_dir());
        };
        let changes = evidence.changes.insert(kept.changes()?);
        if changes.is_empty() { kept.discard() } else { Ok(()) }
    }

    /// Where that cannot be told, the answer is yes.
    pub fn has_unapplied_work(&self) -> bool {
        let changes = Workspace::open(&self.workspace_dir())
            .and_then(|kept| kept.map(|kept| kept.changes()).transpose());
        changes.map_or(true, |changes| changes.is_some_and(|changes| changes.unapplied))
    }

    /// With `force`, a live attempt is stopped and unapplied work is dropped. Gives the reason why
    /// one that was removed could not be settled.
    pub async fn remove(&self, force: bool) -> Result<Option<Error>> {
        if force && self.is_live() {
            self.stop(Some(Span::default())).await?;
        }
        // It ran with `--rm`, or its directory was deleted by hand.
        if !self.dir().exists() {
            return self.erase().map(|()| None);
        }
        let is_local = |evidence: Evidence| evidence.remote.is_none();
        let mut unsettled = None;
        let _lock = match self.reconcile().await {
            // A damaged record can never be settled, and nor can one whose host is gone for good.
            Err(error) if force && !self.is_live() && !self.evidence().is_ok_and(is_local) => {
                unsettled = self.evidence().is_ok().then_some(error);
                self.lock().map(|lock| (Some(lock), None))?
            }
            reconciled => {
                reconciled.and_then(|_| self.settled()).map(|settled| (None, Some(settled)))?
            }
        };
        if !force && self.has_unapplied_work() {
            let label = self.id();
            return Err(Error::new(format!(
                "the attempt {} holds work that was not applied",
                self.label()
            ))
            .remedy(format!(
                "see it with `immure diff {label}`, or drop it with `immure rm --force {label}`"
            )));
        }
        if let Ok(Some(kept)) = Workspace::open(&self.workspace_dir()) {
            kept.discard()?;
        }
        self.erase().map(|()| unsettled)
    }
}

/// Removes what no attempt uses: the remains of a crash, and the inits of other versions.
pub fn sweep(store: &Store) -> Result<()> {
    let all = store.all()?;
    let listed: HashSet<_> = all.iter().map(Stored::dir).collect();
    for dir in grown(&store.root().join("attempts")) {
        if !listed.contains(&dir) && File::open(&dir).is_ok_and(|dir| dir.try_lock().is_ok()) {
            workspace::remove_tree(&dir)?;
        }
    }
    all.iter().filter(|stored| !stored.dir().exists()).try_for_each(Stored::erase)?;
    let own = crate::init::path(store.root());
    if let (Some(inits), true) = (own.parent(), store.unsettled()?.is_empty()) {
        grown(inits)
            .filter(|init| *init != own)
            .try_for_each(|init| workspace::remove_tree(&init))?;
    }
    Ok(())
}

fn grown(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let age = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(move |entry| age(entry) > Some(NEWBORN)).map(|entry| entry.path())
}
