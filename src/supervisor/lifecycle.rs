//! Owns an attempt's resources, and ends it in three steps: settle, record and leave.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinHandle, JoinSet};

use super::events::EventSender;
use super::shared::{Phase, SharedState};
use crate::base::Result;
use crate::record::{AttemptOutcome, Evidence, Lifecycle, OutcomeKind, State, Summary};
use crate::relay;
use crate::sandbox::{Backend, Stop};
use crate::store::{AttemptDir, Resumed};
use crate::workspace::Workspace;

pub struct Supervisor {
    pub attempt: AttemptDir,
    pub evidence: Evidence,
    pub shared: Arc<SharedState>,
    pub events: EventSender,
    pub backend: Box<dyn Backend>,
    /// The task that serves the control socket.
    pub control: Option<JoinHandle<()>>,
    /// The task that takes checkpoints.
    pub background: JoinSet<()>,
    /// Held for as long as the attempt is live.
    pub lock: File,
    /// `--rm`.
    pub remove: bool,
    pub passed_gate: bool,
}

impl Supervisor {
    /// Ends an attempt whose worker never ran.
    pub async fn abandon(mut self, outcome: AttemptOutcome, resumed: Option<&Resumed>) {
        (self.evidence.started, self.evidence.axes) = Default::default();
        let _ = self.settle(Stop { outcome, grace: Some(Duration::ZERO) }).await;
        let is_settled = self.evidence.state == State::Settled;
        // Only the gate has something to say that the error does not.
        let gate_refused = self.evidence.observed.is_some() && !self.passed_gate;
        let recorded = match resumed {
            Some(resumed) if is_settled => resumed.take_back(&self.attempt),
            None if !gate_refused && is_settled => self.attempt.erase(&self.attempt.files()),
            _ => self.record(),
        };
        self.leave(recorded.is_ok()).await;
    }

    /// Ends the attempt's processes. The relay goes first, so that nothing new starts outside
    /// meanwhile.
    pub async fn settle(&mut self, Stop { mut outcome, grace }: Stop) -> Result<()> {
        self.shared.phase.send_replace(Phase::Ending);
        self.shared.checkpoints.cancel();
        let failed = outcome.status != 0
            && outcome.kind != OutcomeKind::Cancelled
            && outcome.kind != OutcomeKind::Deadline;
        if failed && self.backend.ran_out_of_memory() && self.evidence.started.is_some() {
            outcome = AttemptOutcome {
                kind: OutcomeKind::OutOfMemory,
                status: 128 + libc::SIGKILL as u8,
                reason: None,
                ..outcome
            };
        }
        tracing::debug!(kind = ?outcome.kind, status = outcome.status, "settling");
        self.evidence.outcome = Some(outcome);
        self.attempt.store().free_ballast_if_full();
        self.evidence.relay = Some(self.shared.relay.shutdown().await);
        let grace = grace.unwrap_or(self.evidence.limits.grace.0);
        let settlement =
            self.backend.destroy(&mut self.evidence, grace, &self.shared.stopper).await;
        self.shared.checkpoints.idle().await;
        self.evidence.conclude(settlement.as_ref().ok().cloned());
        tracing::info!(attempt = self.attempt.id(), state = %self.evidence.state, "scanned");
        settlement.map(drop)
    }

    pub fn record(&mut self) -> Result<()> {
        if self.remove && self.evidence.state == State::Settled {
            let workspace =
                Workspace::open(&self.attempt.workspace_dir(), self.attempt.store().context());
            let recycled = workspace.ok().flatten().map_or(Ok(()), |one| self.attempt.recycle(one));
            return self.attempt.erase(&self.attempt.files()).and(recycled);
        }
        let home_is_untouched = self.backend.home_is_untouched();
        let receipts = self.close_receipts();
        receipts.and(self.attempt.close(&mut self.evidence, home_is_untouched))
    }

    /// Closes the receipts that a full disk left open. A settled attempt may have none.
    fn close_receipts(&mut self) -> Result<()> {
        let Some(summary) = self.evidence.relay.as_mut().filter(|relay| relay.error.is_some())
        else {
            return Ok(());
        };
        let closed = relay::reconcile(&self.attempt.relay_dir()).map_err(|error| {
            self.evidence.state = State::Unknown;
            error.remedy(format!("make room, then run `immure reconcile {}`", self.attempt.label()))
        })?;
        *summary = Summary { error: summary.error.take(), ..closed };
        Ok(())
    }

    /// Releases the lock and tells the clients. Only if `recorded` may another host drop its copy
    /// of the work.
    pub async fn leave(mut self, recorded: bool) -> Evidence {
        self.backend.close(recorded && self.evidence.state == State::Settled).await;
        self.background.shutdown().await;
        drop(self.lock);
        self.events.lifecycle(Lifecycle::Ended {
            state: self.evidence.state,
            outcome: self.evidence.outcome(),
        });
        self.shared.phase.send_replace(Phase::Ended(Arc::new(self.evidence.clone())));
        if let Some(control) = self.control {
            let _ = control.await;
        }
        self.evidence
    }
}
