//! One authorised operation, from its intent to its outcome.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::access::{AccessRequest, allow_flag};
use super::active::ActiveGrant;
use super::authority::{CancelReason, Denial};
use super::exec::wire::CallReply;
use super::exec::{Keeper, Program};
use super::net::dial::DialError;
use super::net::pump::{self, Direction, Fault, Filter};
use super::net::{Reach, Stream};
use super::receipts::entry::bounded;
use super::receipts::{Ending, Intent, LogEntry, Measures};
use super::redact::Redactor;
use super::shared::Relay;
use super::state::State;
use crate::base::{Result, lock, text};
use crate::record::{OperationOutcome, Refusal, RelayEvent, Usage};

/// An operation whose intent is in the log. Dropping it writes the outcome.
pub struct Operation {
    pub relay: Relay,
    pub active: Arc<ActiveGrant>,
    pub meter: Arc<Meter>,
    /// What was set aside for it from a budget.
    pub reserved: Option<Usage>,
    expires_at: Option<Timestamp>,
    admitted: Instant,
    ending: Option<Ending>,
    /// The host command that runs for it. It is ended before the outcome is logged.
    pub keeper: tokio::sync::Mutex<Option<Keeper>>,
}

/// Counts an operation's bytes against its grant, which is checked again for each of them.
pub struct Meter {
    relay: Relay,
    slot: usize,
    number: u64,
    progress: Mutex<Progress>,
    redactions: Arc<AtomicU64>,
}

#[derive(Default)]
struct Progress {
    measures: Measures,
    begun: bool,
    cut: Option<CancelReason>,
}

impl Relay {
    /// Decides `access`, and either logs its intent and takes a use, or logs its refusal.
    pub(super) fn admit(&self, access: &dyn AccessRequest) -> Result<Operation, Ending> {
        let now = self.now();
        let mut state = self.state();
        if state.closed {
            return Err(Ending::new(OperationOutcome::Failed, CancelReason::AttemptEnded));
        }
        let slot = match state.decide(access, now) {
            Ok(slot) => slot,
            Err(denial) => {
                drop(state);
                return Err(self.refuse(access, denial));
            }
        };
        let (active, number) = (state.active[slot].clone(), state.ledger.next_number());
        let reserved = access.reservation(&active);
        let shared = self.config.shared_budget.as_ref().zip(reserved);
        if shared.is_some_and(|(budget, _)| budget.is_spent()) {
            drop(state);
            let (grant, reason) =
                (Some(active.id().into()), "the batch has spent its budget".into());
            return Err(self
                .refuse(access, Denial { refusal: Refusal::GrantAlreadyConsumed, grant, reason }));
        }
        let intent = Intent {
            free: access.is_free(),
            reserved,
            ..intent(number, Some(active.id().into()), access)
        };
        if let Err(error) = state.append(now, LogEntry::Intent { intent, slot }) {
            state.log_failure = Some(format!("operations were turned away: {error}"));
            return Err(no_receipt(error));
        }
        shared.into_iter().for_each(|(budget, reserved)| budget.reserve(reserved));
        Ok(Operation {
            relay: self.clone(),
            active,
            meter: Arc::new(Meter {
                relay: self.clone(),
                slot,
                number,
                progress: Mutex::default(),
                redactions: Arc::default(),
            }),
            reserved,
            expires_at: state.ledger.grants[slot].expires_at,
            admitted: Instant::now(),
            ending: None,
            keeper: Default::default(),
        })
    }

    /// Waits while the open requests of a grant have reserved all that is left of its budget. The
    /// result keeps other attempts from a shared budget, and is to be held during [`Self::admit`].
    pub(super) async fn await_budget(&self, access: &dyn AccessRequest) -> Option<impl Sized> {
        let is_held = |state: &State, slot: usize| {
            state.ledger.grants[slot].budget.is_some()
                && access.reservation(&state.active[slot]).is_some()
                && state.ledger.grants[slot].is_over_budget(state.ledger.reserved(slot))
        };
        self.until(|state| {
            state.closed || !state.decide(access, self.now()).is_ok_and(|slot| is_held(state, slot))
        })
        .await;
        let reserves = |state: &State| {
            let slot = state.decide(access, self.now());
            slot.is_ok_and(|slot| access.reservation(&state.active[slot]).is_some())
        };
        let shared = self.config.shared_budget.as_ref().filter(|_| reserves(&self.state()))?;
        Some(shared.turn().await)
    }

    pub(super) fn refuse(&self, access: &dyn AccessRequest, denial: Denial) -> Ending {
        tracing::debug!(kind = access.kind(), refusal = %denial.refusal, "refused");
        let flag = access.flag().filter(|_| denial.refusal != Refusal::GrantRevoked);
        let is_spent = |id: &&String| {
            let latest = self.state().ledger.grants.iter().rfind(|grant| grant.id == **id).cloned();
            denial.refusal == Refusal::GrantAlreadyConsumed
                && latest.is_some_and(|grant| grant.is_over_budget(Usage::default()))
        };
        let renewal = denial
            .grant
            .as_ref()
            .filter(is_spent)
            .map(|id| format!("--again {} --budget AMOUNT", text::shell_word(id)));
        let ending = Ending::refused(denial.refusal, &denial.reason, flag.or(renewal));
        let grant = access.named_grant().map(bounded).or(denial.grant);
        let mut state = self.state();
        let intent = intent(state.ledger.next_number(), grant, access);
        let entry = LogEntry::Refused { intent, ending: ending.clone() };
        let receipt = if state.closed { None } else { state.note(self.now(), entry) };
        drop(state);
        receipt.into_iter().for_each(|receipt| self.emit(RelayEvent::Receipt(receipt)));
        ending
    }

    /// Tells the worker why `access` did not go through, and what its user could do.
    pub(super) fn explain(&self, access: &dyn AccessRequest, ending: &Ending) -> String {
        let operation = bounded(&access.describe());
        let detail = ending.detail.as_deref().unwrap_or_default();
        let attempt = text::shell_word(&self.config.attempt);
        match (ending.refusal, &ending.flag) {
            (Some(code), Some(flag)) => format!(
                "{code}: immure refused {operation}: {detail}. Ask your user to run: \
                 immure grant {attempt} {flag}"
            ),
            (Some(code), None) => format!(
                "{code}: immure refused {operation}: {detail}. `immure grants` lists what you may \
                 do; for more, ask your user to run `immure grant`"
            ),
            (None, _) if ending.outcome == OperationOutcome::Failed => {
                format!("failed: immure did not start {operation}: {detail}")
            }
            (None, _) => format!("{}: {operation} may have taken effect: {detail}", ending.outcome),
        }
    }
}

fn intent(number: u64, grant: Option<String>, access: &dyn AccessRequest) -> Intent {
    let key = access.key().map(bounded);
    Intent {
        number,
        grant,
        kind: access.kind().into(),
        operation: bounded(&access.describe()),
        key,
        ..Intent::default()
    }
}

fn no_receipt(error: std::io::Error) -> Ending {
    Ending::new(OperationOutcome::Failed, format!("the receipt log cannot be written: {error}"))
}

impl Operation {
    /// Makes the intent durable, then drives `work` until it ends or the grant is cut.
    pub async fn run(&self, work: impl Future<Output = Result<(), Ending>>) -> Ending {
        let durable_work = async {
            let started = Instant::now();
            self.relay.sync().await.map_err(no_receipt)?;
            lock(&self.meter.progress).measures.sync_us = micros(started.elapsed());
            self.meter.spend(Direction::FromWorker, 0)?;
            work.await
        };
        let result = tokio::select! {
            biased;
            cut = self.active.until_cancelled() => Err(self.meter.stop(cut)),
            () = self.until_expired() => Err(self.meter.stop(CancelReason::Expired)),
            result = durable_work => result,
        };
        if let Some(keeper) = self.keeper.lock().await.take()
            && let Some(stuck) = keeper.end().await
        {
            return stuck;
        }
        // A cut inside a body surfaces as some other error of the connection.
        let cut = lock(&self.meter.progress).cut;
        match (result, cut) {
            (Ok(()), _) => Ending::ACKNOWLEDGED,
            (Err(_), Some(cut)) => self.meter.stop(cut),
            (Err(ending), None) => ending,
        }
    }

    async fn until_expired(&self) {
        let Some(end) = self.expires_at else { return std::future::pending().await };
        // Short naps, because the timer's clock stands still during a suspend.
        while let Ok(left) = Duration::try_from(end.duration_since(self.relay.now())) {
            tokio::time::sleep(left.min(Duration::from_secs(1))).await;
        }
    }

    /// Carries bytes both ways until both sides have ended, and counts them against the grant.
    pub async fn pump(
        &self,
        worker: Stream,
        upstream: Stream,
        check: impl Filter,
        filter: impl Filter,
    ) -> Result<(), Ending> {
        let spend = |direction, bytes| self.meter.spend(direction, bytes);
        pump::pump(worker, upstream, &spend, check, filter).await.map_err(|fault| match fault {
            Fault::Cut(ending) => ending,
            Fault::Refused(why) if lock(&self.meter.progress).measures.sent == 0 => {
                Ending::refused(Refusal::GrantOpMismatch, &why, None)
            }
            Fault::Refused(why) => Ending::new(OperationOutcome::Cancelled, why),
            Fault::Write(_) => {
                Ending::new(OperationOutcome::Unacknowledged, "the worker dropped its connection")
            }
            Fault::Read(error) => {
                Ending::new(OperationOutcome::Unknown, format!("the upstream broke off: {error}"))
            }
        })
    }

    /// Runs a host command to its end.
    pub async fn command(&self, program: &Program, args: &[String]) -> Result<CallReply, Ending> {
        let _turn = self.relay.commands.acquire().await;
        let started = Keeper::start(&self.relay.config, program, args)
            .await
            .map_err(|error| Ending::failed(error.one_line()))?;
        let mut keeper = self.keeper.lock().await;
        let reply = keeper.insert(started).run().await?;
        let ended = keeper.take().map(Keeper::end);
        if let Some(ended) = ended
            && let Some(stuck) = ended.await
        {
            return Err(stuck);
        }
        Ok(reply)
    }

    /// Marks that the operation may have had an effect from here on.
    pub fn begin(&self) {
        lock(&self.meter.progress).begun = true;
    }

    /// A redactor whose replacements show in the receipt.
    pub fn redactor(&self, secrets: impl IntoIterator<Item = Arc<[u8]>>) -> Redactor {
        self.counted(Redactor::new(secrets))
    }

    pub fn counted(&self, redactor: Redactor) -> Redactor {
        redactor.counting(self.meter.redactions.clone())
    }

    /// The ending for an upstream that was not reached, with the flag that mends it for this grant.
    pub fn undialled(&self, error: DialError) -> Ending {
        let mut ending = Ending::from(error);
        if ending.flag.is_some() && self.active.spec.with_private_reach().is_some() {
            ending.flag = Some(format!("--again {} --private", text::shell_word(self.active.id())));
        }
        ending
    }

    pub fn set_status(&self, status: u16) {
        lock(&self.meter.progress).measures.status = Some(status);
    }

    /// Logs the outcome. Call it once the sockets and processes are gone, since `revoke` waits for
    /// it.
    pub fn finish(mut self, ending: Ending) {
        self.ending = Some(ending);
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let ending = (self.ending.take()).unwrap_or_else(|| {
            Ending::new(OperationOutcome::Unknown, "the relay lost the operation")
        });
        let duration_us = micros(self.admitted.elapsed());
        let Progress { measures, begun, .. } = std::mem::take(&mut *lock(&self.meter.progress));
        let redactions = self.meter.redactions.load(Ordering::Relaxed);
        let measures = Measures {
            duration_us,
            redactions,
            usage: measures.usage.filter(|_| begun),
            ..measures
        };
        if let Some((budget, reserved)) =
            self.relay.config.shared_budget.as_ref().zip(self.reserved)
        {
            budget.charge(reserved, measures.usage.unwrap_or_default());
        }
        let mut state = self.relay.state();
        let grant_bytes = Some(state.ledger.grants[self.meter.slot].bytes);
        tracing::debug!(number = self.meter.number, grant = self.active.id(), outcome = %ending.outcome, "operation");
        let entry = LogEntry::Outcome { number: self.meter.number, ending, measures, grant_bytes };
        let receipt = state.record(self.relay.now(), entry);
        drop(state);
        receipt.into_iter().for_each(|receipt| self.relay.emit(RelayEvent::Receipt(receipt)));
        self.relay.changed.notify_waiters();
    }
}

impl Meter {
    /// Counts `bytes` against the grant. It must succeed before they are passed on.
    pub fn spend(&self, direction: Direction, bytes: usize) -> Result<(), Ending> {
        let mut state = self.relay.state();
        if let Err(cut) = state.ledger.grants[self.slot].spend(bytes as u64, self.relay.now()) {
            let active = state.active[self.slot].clone();
            drop(state);
            active.cut(cut);
            return Err(self.stop(cut));
        }
        drop(state);
        let measures = &mut lock(&self.progress).measures;
        match direction {
            Direction::FromWorker => measures.sent += bytes as u64,
            Direction::ToWorker => measures.received += bytes as u64,
        }
        Ok(())
    }

    /// Sets what a model request is charged, as far as that is known now.
    pub fn charge(&self, model: Option<String>, usage: Option<Usage>) {
        if let Some((_, receipt)) = self.relay.state().ledger.open.get_mut(&self.number) {
            receipt.usage = usage;
        }
        let measures = &mut lock(&self.progress).measures;
        (measures.model, measures.usage) = (model, usage);
        self.relay.changed.notify_waiters();
    }

    fn stop(&self, cut: CancelReason) -> Ending {
        let mut progress = lock(&self.progress);
        let cut = *progress.cut.get_or_insert(cut);
        let refusal = match cut {
            _ if progress.begun => return Ending::new(OperationOutcome::Cancelled, cut),
            CancelReason::AttemptEnded => return Ending::new(OperationOutcome::Failed, cut),
            CancelReason::Revoked => Refusal::GrantRevoked,
            CancelReason::Expired => Refusal::GrantExpired,
            CancelReason::MaxBytes => Refusal::GrantAlreadyConsumed,
        };
        Ending::refused(refusal, &cut.to_string(), None)
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl From<DialError> for Ending {
    fn from(error: DialError) -> Self {
        let (to, what, flag) = match error {
            DialError::Failed(why) => return Self::new(OperationOutcome::Failed, why),
            DialError::OutOfReach(to, Reach::Any) => (to, "a link-local or reserved address", None),
            DialError::OutOfReach(to, _) => {
                (to.clone(), "a private address", Some(allow_flag(&to) + " --private"))
            }
        };
        Self::refused(Refusal::GrantOpMismatch, &format!("{} is at {what}", to.host), flag)
    }
}
