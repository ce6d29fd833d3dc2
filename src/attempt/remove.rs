//! Giving back an attempt's disk space, without ever dropping work unasked.

use std::collections::HashSet;
use std::fs::{self, File};
use std::time::Duration;

use super::evidence::{Evidence, State};
use super::stored::{HOME, SCRATCH};
use super::{Store, Stored, control};
use crate::engine::image;
use crate::error::{Error, Result};
use crate::units::Span;
use crate::workspace::{self, Workspace};

/// A directory this young may be an attempt that is about to be listed.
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

    /// With `force`, a live attempt is stopped and unapplied work is dropped.
    pub async fn remove(&self, force: bool) -> Result<()> {
        if force && self.is_live() {
            self.stop(Some(Span::default())).await?;
        }
        let _lock = match self.reconcile().await {
            // A damaged record can be neither settled nor reviewed.
            Err(_) if force && !self.is_live() && self.evidence().is_err() => {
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
        self.erase()
    }
}

/// Removes what no attempt uses: the remains of a crash, and with `images` the unpacked images.
pub fn sweep(store: &Store, images: bool) -> Result<()> {
    let listed: HashSet<_> = store.all()?.iter().map(Stored::dir).collect();
    for entry in fs::read_dir(store.root().join("attempts")).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|found| found.modified())
            .ok()
            .and_then(|at| at.elapsed().ok());
        let is_free = || File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok());
        if !listed.contains(&entry.path()) && age.is_some_and(|age| age > NEWBORN) && is_free() {
            workspace::remove_tree(&entry.path())?;
        }
    }
    if images && store.unsettled()?.is_empty() {
        workspace::remove_tree(&image::directory(store.root()))?;
    }
    Ok(())
}
