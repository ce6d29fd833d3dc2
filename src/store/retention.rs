//! Decides what must be kept of a settled attempt, and frees the rest.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::attempt::{AttemptDir, SOCKET, discard};
use super::execs;
use crate::base::{Error, Result};
use crate::record::{Evidence, State};
use crate::sandbox::files::SCRATCH;
use crate::workspace::{self, Checkpoint, RelPath, Untaken, Workspace};

/// How long plain `gc` keeps an attempt for its home or its ignored files alone.
const LEFTOVERS_LIFETIME: Duration = Duration::from_hours(14 * 24);

/// Why an attempt is not removed without `--force`.
#[derive(Debug)]
pub enum Retention {
    Workspace(Untaken),
    RepositoryInHome(RelPath),
    /// It cannot be told whether there is work.
    Unknown(Error),
    /// It has only a home, a root layer, ignored files or checkpoints, which `gc` keeps until then and `rm` does not.
    Leftovers(Timestamp),
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workspace(untaken) => untaken.fmt(f),
            Self::RepositoryInHome(path) => write!(f, "a repository or worktree at ~/{path}"),
            Self::Unknown(error) => write!(f, "it may hold work: {}", error.one_line()),
            Self::Leftovers(until) => {
                write!(
                    f,
                    "checkpoints, files in its home or root, or ignored files, until {}",
                    until.strftime("%F")
                )
            }
        }
    }
}

impl AttemptDir {
    /// Writes the last record. An attempt that changed nothing keeps only that and its logs.
    ///
    /// If the record cannot be written, the state in `evidence` becomes `Unknown`.
    pub fn close(&self, evidence: &mut Evidence, home_is_untouched: bool) -> Result<()> {
        let _ = std::fs::remove_file(self.dir().join(SOCKET));
        let is_settled = evidence.state == State::Settled;
        // What cannot be freed now is left for `rm`, and must not cost the record.
        let freed = if is_settled { self.trim(evidence, home_is_untouched) } else { Ok(()) };
        execs::read(&self.dir()).into_iter().for_each(|logged| evidence.execs = logged);
        evidence.size = Some(self.disk_usage());
        self.store().free_ballast_if_full();
        if let Err(error) = self.write(evidence) {
            evidence.state = State::Unknown;
            return Err(
                error.remedy(format!("make room, then run `immure reconcile {}`", self.label()))
            );
        }
        let _ = std::fs::remove_file(self.dir().join(execs::EXECS));
        if is_settled { self.list_as_settled().and(freed) } else { freed }
    }

    fn trim(&self, evidence: &mut Evidence, home_is_untouched: bool) -> Result<()> {
        workspace::remove_tree(&self.dir().join(SCRATCH))?;
        let [dir, home, root] = self.files();
        // Only an empty layer goes.
        let _ = std::fs::remove_dir(&root);
        if home_is_untouched || (evidence.started.is_none() && evidence.resumed_from.is_none()) {
            workspace::remove_tree(&home)?;
        } else if let Ok(found) = workspace::scan_home(&home) {
            evidence.home_repositories =
                found.repositories.iter().map(ToString::to_string).collect();
        }
        let Some(workspace) = Workspace::open(&dir, self.store().context())? else {
            let is_damaged = evidence.started.is_some() && dir.exists();
            return if is_damaged { Err(Workspace::without_manifest(&dir)) } else { discard(&dir) };
        };
        let has_changes = !evidence.changes.insert(workspace.settle()?).is_empty();
        // The worktrees in the home depend on the workspace's git directory.
        if has_changes || !evidence.home_repositories.is_empty() || Checkpoint::exists_in(&dir) {
            workspace.shrink(&self.store().pool());
            return Ok(());
        }
        self.recycle(workspace)
    }

    /// Why the attempt must be kept, if it must.
    pub fn retention(&self) -> Option<Retention> {
        self.find_retention().unwrap_or_else(|error| Some(Retention::Unknown(error)))
    }

    fn find_retention(&self) -> Result<Option<Retention>> {
        if self.is_disposable() || self.successor()?.is_some() {
            return Ok(None);
        }
        let kept = if self.workspace_dir().exists() { self.workspace()? } else { None };
        if let Some(untaken) = kept.as_ref().map(Workspace::untaken).transpose()?.flatten() {
            return Ok(Some(Retention::Workspace(untaken)));
        }
        let home = workspace::scan_home(&self.home_dir())
            .map_err(|cause| Error::new("cannot read its home").because(cause))?;
        if let Some(repository) = home.repositories.into_iter().next() {
            return Ok(Some(Retention::RepositoryInHome(repository)));
        }
        let has_content = home.has_content || self.root_dir().exists();
        if !has_content && kept.is_none() {
            return Ok(None);
        }
        let evidence = self.evidence()?;
        let has_ignored = evidence.changes.is_some_and(|changes| changes.ignored > 0);
        let was_applied = kept.map_or(Ok(false), |kept| kept.was_applied())?;
        let until = evidence.ended.unwrap_or_else(Timestamp::now).checked_add(LEFTOVERS_LIFETIME);
        let until = until.unwrap_or(Timestamp::MAX);
        let has_checkpoints = Checkpoint::exists_in(&self.workspace_dir());
        let is_kept = (has_content || has_ignored || has_checkpoints)
            && !was_applied
            && Timestamp::now() < until;
        Ok(is_kept.then_some(Retention::Leftovers(until)))
    }
}
