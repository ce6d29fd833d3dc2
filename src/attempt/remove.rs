//! Frees an attempt's disk space, and decides what must be kept.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::evidence::{Evidence, State};
use super::stored::{SCRATCH, discard};
use super::{Stored, control};
use crate::error::{Error, ErrorKind, Result};
use crate::units::Span;
use crate::workspace::{self, RelPath, Untaken, Workspace};

/// How long plain `gc` keeps an attempt for its home or its ignored files alone.
const LEFTOVERS_LIFETIME: Duration = Duration::from_hours(14 * 24);

/// Why an attempt is not removed without `--force`.
#[derive(Debug)]
pub enum Retention {
    Workspace(Untaken),
    RepositoryInHome(RelPath),
    /// It cannot be told whether there is work.
    Unknown(Error),
    /// It has only a home or ignored files, which `gc` keeps until then and `rm` does not.
    Leftovers(Timestamp),
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workspace(untaken) => untaken.fmt(f),
            Self::RepositoryInHome(path) => write!(f, "a repository or worktree at ~/{path}"),
            Self::Unknown(error) => write!(f, "it may hold work: {}", error.one_line()),
            Self::Leftovers(until) => {
                write!(f, "files in its home or ignored files, until {}", until.strftime("%F"))
            }
        }
    }
}

impl Stored {
    /// Writes the last record. An attempt that changed nothing keeps only that and its logs.
    ///
    /// If the record cannot be written, the state in `evidence` becomes `Unknown`.
    pub(super) fn close(&self, evidence: &mut Evidence, home_is_untouched: bool) -> Result<()> {
        let _ = std::fs::remove_file(self.dir().join(control::SOCKET));
        let is_settled = evidence.state == State::Settled;
        // What cannot be freed now is left for `rm`, and must not cost the record.
        let freed = if is_settled { self.trim(evidence, home_is_untouched) } else { Ok(()) };
        let dirs = self.files().into_iter().filter(|dir| !dir.starts_with(self.dir()));
        evidence.size = Some(dirs.chain([self.dir()]).map(|dir| workspace::disk_usage(&dir)).sum());
        self.store().free_ballast_if_full();
        if let Err(error) = self.write(evidence) {
            evidence.state = State::Unknown;
            return Err(
                error.remedy(format!("make room, then run `immure reconcile {}`", self.label()))
            );
        }
        if is_settled { self.list_as_settled().and(freed) } else { freed }
    }

    fn trim(&self, evidence: &mut Evidence, home_is_untouched: bool) -> Result<()> {
        workspace::remove_tree(&self.dir().join(SCRATCH))?;
        let [dir, home] = self.files();
        if home_is_untouched || (evidence.started.is_none() && evidence.resumed_from.is_none()) {
            workspace::remove_tree(&home)?;
        } else if let Ok(found) = workspace::survey_home(&home) {
            evidence.home_repositories =
                found.repositories.iter().map(ToString::to_string).collect();
        }
        match Workspace::open(&dir)? {
            Some(kept) if !evidence.changes.insert(kept.settle()?).is_empty() => Ok(()),
            None if evidence.started.is_some() && dir.exists() => {
                Err(Workspace::without_manifest(&dir))
            }
            // The worktrees in the home depend on the workspace's git directory.
            Some(_) if !evidence.home_repositories.is_empty() => Ok(()),
            _ => discard(&dir),
        }
    }

    /// Why the attempt must be kept, if it must.
    pub fn retention(&self) -> Option<Retention> {
        self.find_retention().unwrap_or_else(|error| Some(Retention::Unknown(error)))
    }

    fn find_retention(&self) -> Result<Option<Retention>> {
        if self.successor()?.is_some() {
            return Ok(None);
        }
        let kept = if self.workspace_dir().exists() { self.workspace()? } else { None };
        if let Some(untaken) = kept.as_ref().map(Workspace::untaken).transpose()?.flatten() {
            return Ok(Some(Retention::Workspace(untaken)));
        }
        let home = workspace::survey_home(&self.home_dir())
            .map_err(|cause| Error::new("cannot read its home").because(cause))?;
        if let Some(repository) = home.repositories.into_iter().next() {
            return Ok(Some(Retention::RepositoryInHome(repository)));
        }
        if !home.has_content && kept.is_none() {
            return Ok(None);
        }
        let evidence = self.evidence()?;
        let has_ignored = evidence.changes.is_some_and(|changes| changes.ignored > 0);
        let was_applied = kept.map_or(Ok(false), |kept| kept.was_applied())?;
        let until = evidence.ended.unwrap_or_else(Timestamp::now).checked_add(LEFTOVERS_LIFETIME);
        let until = until.unwrap_or(Timestamp::MAX);
        let is_kept = (home.has_content || has_ignored) && !was_applied && Timestamp::now() < until;
        Ok(is_kept.then_some(Retention::Leftovers(until)))
    }

    /// With `force`, a live attempt is stopped, unapplied work is dropped, and neither a full disk
    /// nor a damaged record stops the removal. Returns what may have been left elsewhere.
    pub async fn remove(&self, force: bool) -> Result<Vec<Error>> {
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
        let _locks = match self.reconcile().await {
            Err(error) if force && !self.is_live() => {
                if self.evidence().is_ok_and(|evidence| evidence.remote.is_some()) {
                    let remedy = format!(
                        "once that host is back, remove guests/{} from immure's state there",
                        self.id()
                    );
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
        let kept = Workspace::open(&self.workspace_dir()).ok().flatten();
        match kept.map_or(Ok(()), |kept| kept.abandon_apply()) {
            Err(error) if !force => return Err(error),
            undone => warnings.extend(undone.err().map(|error| {
                error
                    .within("its interrupted apply was not taken back")
                    .remedy("check `git status`")
            })),
        }
        self.erase(&self.files()).map(|()| warnings)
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
