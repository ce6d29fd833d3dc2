//! Removes an attempt, after ending whatever is left of it.

use crate::base::{Error, ErrorKind, Result, Span};
use crate::sandbox::Location;
use crate::store::AttemptDir;
use crate::store::retention::Retention;
use crate::workspace::Workspace;

impl AttemptDir {
    /// Removes the attempt. With `force`, a live attempt is stopped, unapplied work is dropped, and
    /// neither a full disk nor a damaged record stops the removal. Returns what may have been left
    /// elsewhere.
    pub async fn remove_at(&self, location: &mut dyn Location, force: bool) -> Result<Vec<Error>> {
        if force && self.is_live() {
            self.stop(Some(Span::default()))
                .await
                .map(drop)
                .or_else(|error| if self.is_live() { Err(error) } else { Ok(()) })?;
        }
        // It ran with `--rm`, or was deleted by hand.
        if !self.exists() {
            return self.erase(&[]).map(|()| Vec::new());
        }
        let mut warnings = Vec::new();
        let _locks = match self.reconcile_at(location).await {
            Err(error) if force && !self.is_live() => {
                if let Some(place) = location.files_elsewhere(self.id()) {
                    let remedy = format!("once that host is back, remove {place}");
                    warnings.push(
                        error.within("the other host may still hold its work").remedy(remedy),
                    );
                }
                self.store().free_ballast_if_full();
                let lock = self.lock()?;
                // Only newer or unreadable records of processes fail here, and they stay so.
                let _ = self.end_processes().await;
                (Some(lock), None)
            }
            reconciled => (None, Some(reconciled.and_then(|_| self.settled())?)),
        };
        if !force {
            self.refuse_if_it_holds_work()?;
        }
        if self.successor()?.is_some() {
            return self.erase(&[]).map(|()| warnings);
        }
        let kept = Workspace::open(&self.workspace_dir(), self.store().context()).ok().flatten();
        match kept.map_or(Ok(()), |kept| kept.abandon_apply()) {
            Err(error) if !force => return Err(error),
            undone => warnings.extend(undone.err().map(|error| {
                error
                    .within("its interrupted apply was not taken back")
                    .remedy("check `git status`")
            })),
        }
        self.erase(&self.files())?;
        // Frees the packs that only this attempt needed.
        self.store().pool().remove(&[]).map(|()| warnings)
    }

    fn refuse_if_it_holds_work(&self) -> Result<()> {
        let id = self.id();
        match self.retention() {
            None | Some(Retention::Leftovers(_)) => Ok(()),
            Some(reason) => Err(ErrorKind::UnappliedWork
                .error(format!("the attempt {} holds work that was not applied", self.label()))
                .because(reason)
                .remedy(format!(
                    "see it with `immure diff {id}` or `immure resume {id} --no-agent -- sh`, \
                     or drop it with `immure rm --force {id}`"
                ))),
        }
    }
}
