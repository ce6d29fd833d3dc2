//! All that an attempt holds, and the one way in which it is given up: settle, record, leave.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::{JoinHandle, JoinSet};

use super::cell::Cell;
use super::disk::DiskWatch;
use super::events::{Announcer, Lifecycle};
use super::evidence::{Evidence, Outcome, OutcomeKind, Settlement, State};
use super::live::{Live, Phase, Stop};
use super::mount_points::Home;
use super::remote::Away;
use super::resume::Resumed;
use super::stored::{self, Stored};
use crate::error::{Context, Error, Result};
use crate::relay;

pub(super) struct Supervisor {
    pub stored: Stored,
    pub evidence: Evidence,
    pub live: Arc<Live>,
    pub announcer: Announcer,
    pub cell: Option<Cell>,
    pub away: Option<Arc<Away>>,
    pub home: Option<Home>,
    pub control: Option<JoinHandle<()>>,
    lock: File,
    remove: bool,
    pub passed_gate: bool,
    pub disk: Option<DiskWatch>,
}

impl Supervisor {
    pub fn new(
        stored: Stored,
        lock: File,
        evidence: Evidence,
        live: Arc<Live>,
        announcer: Announcer,
        remove: bool,
    ) -> Self {
        Self {
            stored,
            evidence,
            live,
            announcer,
            cell: None,
            away: None,
            home: None,
            control: None,
            lock,
            remove,
            passed_gate: false,
            disk: None,
        }
    }

    pub fn cell(&mut self) -> Result<&mut Cell> {
        self.cell.as_mut().ok_or_else(|| Error::new("the attempt has no confinement"))
    }

    pub fn record_running(&mut self) -> Result<()> {
        self.stored.record_succession()?;
        (self.evidence.state, self.evidence.started) = (State::Running, Some(Timestamp::now()));
        self.stored.write_draft(&self.evidence)
    }

    /// Ends an attempt whose worker never ran.
    pub async fn abandon(mut self, outcome: Outcome, resumed: Option<&Resumed>) {
        (self.evidence.started, self.evidence.axes) = Default::default();
        let _ = self.settle(Stop { outcome, grace: Some(Duration::ZERO) }).await;
        let is_settled = self.evidence.state == State::Settled;
        // Only the gate has something to say that the error does not.
        let gate_refused = self.evidence.observed.is_some() && !self.passed_gate;
        let recorded = match resumed {
            Some(resumed) if is_settled => resumed.take_back(&self.stored),
            None if !gate_refused && is_settled => self.stored.erase(&self.stored.files()),
            _ => self.record(),
        };
        self.leave(recorded.is_ok()).await;
    }

    /// Authority goes first, so that nothing new starts outside while the worker winds down.
    pub async fn settle(&mut self, Stop { mut outcome, grace }: Stop) -> Result<()> {
        self.live.phase.send_replace(Phase::Ending);
        let failed = outcome.status != 0
            && outcome.kind != OutcomeKind::Cancelled
            && outcome.kind != OutcomeKind::Deadline;
        if failed
            && self.cell.as_ref().is_some_and(|cell| cell.oom_kills() > 0)
            && self.evidence.started.is_some()
        {
            outcome = Outcome {
                kind: OutcomeKind::OutOfMemory,
                status: 128 + libc::SIGKILL as u8,
                reason: None,
                ..outcome
            };
        }
        self.evidence.outcome = Some(outcome);
        self.stored.store().free_ballast_if_full();
        self.evidence.relay = Some(self.live.relay.shutdown().await);
        let grace = grace.unwrap_or(self.evidence.limits.grace.0);
        #[cfg(test_hooks)]
        crate::engine::weaken::settlement(
            &mut self.cell,
            self.evidence.observed.as_ref().map(|seen| seen.init_pid),
        );
        // Work that is not to be kept can go while the kernel takes the confinement down.
        let goes_now = self.remove
            && grace.is_zero()
            && self.cell.is_some()
            && self.evidence.limits.disk.is_none()
            && self.evidence.started.is_some();
        let mut discards = JoinSet::new();
        for tree in self.stored.files().into_iter().filter(|_| goes_now) {
            discards.spawn_blocking(move || stored::discard(&tree));
        }
        let settlement = match self.cell.take() {
            None => match (&self.away, self.evidence.remote.clone()) {
                (Some(away), Some(host)) => {
                    let hurry = self.live.stopper.hurried();
                    let collected =
                        away.collect(&self.stored, &mut self.evidence, grace, hurry).await;
                    collected.with_context(|| format!("cannot settle the attempt on {host}"))
                }
                _ => Ok(Settlement::default()),
            },
            Some(cell) if grace.is_zero() => cell.kill(Settlement::default()).await,
            Some(cell) => {
                let so_far = cell.terminate(grace, self.live.stopper.hurried()).await;
                cell.kill(so_far).await
            }
        };
        while discards.join_next().await.is_some() {}
        self.evidence.conclude(settlement.as_ref().ok().cloned());
        settlement.map(drop)
    }

    pub fn record(&mut self) -> Result<()> {
        if self.remove && self.evidence.state == State::Settled {
            return self.stored.erase(&self.stored.files());
        }
        let home_is_untouched = self.home.as_ref().is_some_and(Home::is_untouched);
        let receipts = self.close_receipts();
        receipts.and(self.stored.close(&mut self.evidence, home_is_untouched))
    }

    /// A full disk can keep outcomes out of the log, and a settled attempt has no open receipt.
    fn close_receipts(&mut self) -> Result<()> {
        let Some(summary) = self.evidence.relay.as_mut().filter(|relay| relay.error.is_some())
        else {
            return Ok(());
        };
        let closed = relay::reconcile(&self.stored.relay_dir()).map_err(|error| {
            self.evidence.state = State::Unknown;
            error.remedy(format!("make room, then run `immure reconcile {}`", self.stored.label()))
        })?;
        *summary = relay::Summary { error: summary.error.take(), ..closed };
        Ok(())
    }

    /// `recorded` says that the record was kept, so that another host may drop its copy of the work.
    pub async fn leave(self, recorded: bool) -> Evidence {
        if let Some(away) = &self.away {
            away.leave(&self.stored, recorded && self.evidence.state == State::Settled).await;
        }
        drop(self.lock);
        self.announcer.lifecycle(Lifecycle::Ended {
            state: self.evidence.state,
            outcome: self.evidence.outcome(),
        });
        self.live.phase.send_replace(Phase::Ended(Arc::new(self.evidence.clone())));
        if let Some(control) = self.control {
            let _ = control.await;
        }
        self.evidence
    }
}
