//! Claims a settled attempt, so that a new one can take over its workspace and its home.

use std::path::PathBuf;

use super::attempt::{AttemptDir, Settled};
use crate::base::{ErrorKind, Result};
use crate::record::Evidence;
use crate::record::State;
use crate::relay::EarlierLog;

/// The attempt that is being resumed, locked against other commands.
pub struct Resumed {
    pub attempt: AttemptDir,
    pub evidence: Evidence,
    _settled: Settled,
    /// Those of its home and workspace that it did not keep, and that the new attempt makes.
    absent: Vec<PathBuf>,
}

impl Resumed {
    pub fn claim(attempt: AttemptDir) -> Result<Self> {
        let settled = attempt.settled()?;
        if let Some(next) = attempt.successor()? {
            return Err(ErrorKind::WrongState
                .error(format!("the attempt {} was resumed already", attempt.id()))
                .because(format!("its workspace and home now belong to {next}"))
                .remedy(format!("resume that one: `immure resume {next}`")));
        }
        let evidence = attempt.evidence()?;
        attempt.migrate(&settled)?;
        let absent = attempt.files().into_iter().filter(|part| !part.exists()).collect();
        Ok(Self { attempt, evidence, _settled: settled, absent })
    }

    pub fn name(&self) -> Option<String> {
        self.evidence.name.clone()
    }

    /// Removes a successor whose worker never ran, so that all is as before the resume.
    pub fn take_back(&self, successor: &AttemptDir) -> Result<()> {
        if self.attempt.evidence()?.resumed_by.is_some() {
            self.attempt.write(&self.evidence)?;
        }
        successor.erase(&self.absent)
    }
}

impl AttemptDir {
    /// The receipt logs that hold the grants spent so far, newest first. The attempt that reads them
    /// gets no limited grant if it is a fork.
    ///
    /// A log carries on all that its attempt inherited. Those of release 0.1 did not, so behind
    /// such an attempt the earlier ones are read too, as far as they are still there.
    pub fn receipt_logs(&self, for_fork: bool) -> Result<Vec<EarlierLog>> {
        let (mut logs, mut next) = (Vec::new(), Some((self.clone(), self.evidence()?)));
        while let Some((attempt, evidence)) = next.take() {
            let (head, is_open) =
                (evidence.relay.and_then(|summary| summary.head), evidence.state != State::Settled);
            logs.push(EarlierLog {
                dir: attempt.relay_dir(),
                head,
                is_open,
                keeps_budgets: for_fork,
            });
            if let (None, Some(id)) = (evidence.workspace, evidence.resumed_from) {
                let precedes =
                    |other: &AttemptDir| other.id() == id && other.marker() < attempt.marker();
                let earlier = attempt.store().all()?.into_iter().find(precedes);
                next = earlier
                    .map(|one| one.evidence().map(|evidence| (one, evidence)))
                    .transpose()?;
            }
        }
        Ok(logs)
    }
}
