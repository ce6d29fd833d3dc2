//! One authorised operation, from its intent to its outcome.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::authority::{Cut, Denial};
use super::held::Held;
use super::receipts::{Ending, Entry, Intent, Measures, Outcome};
use super::want::{Want, bounded};
use super::{Event, Refusal, Relay, lock};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    FromWorker,
    ToWorker,
}

/// An operation whose intent is in the log. Dropping it writes the outcome.
pub struct Operation {
    pub relay: Relay,
    pub held: Arc<Held>,
    pub meter: Arc<Meter>,
    number: u64,
    expires_at: Option<Timestamp>,
    admitted: Instant,
    ending: Option<Ending>,
}

/// Counts an operation's bytes against its grant, which is checked again for each of them.
pub struct Meter {
    relay: Relay,
    slot: usize,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    measures: Measures,
    begun: bool,
    cut: Option<Cut>,
}

impl Relay {
    /// Decides `want`, and either logs its intent and takes a use, or logs its refusal.
    pub(super) fn admit(&self, want: Want<'_>) -> Result<Operation, Ending> {
        let now = self.now();
        let mut state = self.state();
        if state.closed {
            return Err(Ending::new(Outcome::Failed, Cut::AttemptEnded));
        }
        let slot = match state.decide(want, now) {
            Ok(slot) => slot,
            Err(denial) => {
                drop(state);
                return Err(self.refuse(want, denial));
            }
        };
        let (held, number) = (state.held[slot].clone(), state.ledger.next_number());
        let intent = intent(number, Some(held.id().into()), want);
        if let Err(error) = state.append(now, Entry::Intent { intent, slot }) {
            state.log_failure = Some(format!("operations were turned away: {error}"));
            return Err(no_receipt(error));
        }
        Ok(Operation {
            relay: self.clone(),
            held,
            meter: Arc::new(Meter { relay: self.clone(), slot, progress: Mutex::default() }),
            number,
            expires_at: state.ledger.grants[slot].expires_at,
            admitted: Instant::now(),
            ending: None,
        })
    }

    pub(super) fn refuse(&self, want: Want<'_>, denial: Denial) -> Ending {
        let flag = want.flag().filter(|_| denial.refusal != Refusal::GrantRevoked);
        let ending = Ending::refused(denial.refusal, &denial.reason, flag);
        let grant = match want {
            Want::Exec { grant, .. } => Some(bounded(grant)),
            _ => denial.grant,
        };
        let mut state = self.state();
        let intent = intent(state.ledger.next_number(), grant, want);
        let entry = Entry::Refused { intent, ending: ending.clone() };
        let receipt = if state.closed { None } else { state.note(self.now(), entry) };
        drop(state);
        receipt.into_iter().for_each(|receipt| self.emit(Event::Receipt(receipt)));
        ending
    }

    /// Tells the worker why `operation` did not go through, and what its user could do.
    pub(super) fn explain(&self, operation: &str, ending: &Ending) -> String {
        let detail = ending.detail.as_deref().unwrap_or_default();
        let attempt = crate::text::shell_word(&self.config.attempt);
        match (ending.refusal, &ending.flag) {
            (Some(code), Some(flag)) => format!(
                "{code}: immure refused {operation}: {detail}. Ask your user to run: \
                 immure grant {attempt} {flag}"
            ),
            (Some(code), None) => format!(
                "{code}: immure refused {operation}: {detail}. `immure grants` lists what you may \
                 do; for more, ask your user to run `immure grant`"
            ),
            (None, _) if ending.outcome == Outcome::Failed => {
                format!("failed: immure did not start {operation}: {detail}")
            }
            (None, _) => format!("{}: {operation} may have taken effect: {detail}", ending.outcome),
        }
    }
}

fn intent(number: u64, grant: Option<String>, want: Want<'_>) -> Intent {
    let key = match want {
        Want::Exec { key, .. } => key.map(bounded),
        _ => None,
    };
    Intent { number, grant, kind: want.kind().into(), operation: want.describe(), key }
}

fn no_receipt(error: std::io::Error) -> Ending {
    Ending::new(Outcome::Failed, format!("the receipt log cannot be written: {error}"))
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
            cut = self.held.until_cut() => Err(self.meter.stop(cut)),
            () = self.until_expired() => Err(self.meter.stop(Cut::Expired)),
            result = durable_work => result,
        };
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

    /// From here on, the operation may have had an effect.
    pub fn begin(&self) {
        lock(&self.meter.progress).begun = true;
    }

    pub fn set_status(&self, status: u16) {
        lock(&self.meter.progress).measures.status = Some(status);
    }

    /// Call this once the operation's sockets and processes are gone: `revoke` waits for it.
    pub fn finish(mut self, ending: Ending) {
        self.ending = Some(ending);
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let ending = (self.ending.take())
            .unwrap_or_else(|| Ending::new(Outcome::Unknown, "the relay lost the operation"));
        let duration_us = micros(self.admitted.elapsed());
        let measures = Measures { duration_us, ..lock(&self.meter.progress).measures };
        let mut state = self.relay.state();
        let grant_bytes = Some(state.ledger.grants[self.meter.slot].bytes);
        let entry = Entry::Outcome { number: self.number, ending, measures, grant_bytes };
        let receipt = state.record(self.relay.now(), entry);
        drop(state);
        receipt.into_iter().for_each(|receipt| self.relay.emit(Event::Receipt(receipt)));
        self.relay.changed.notify_waiters();
    }
}

impl Meter {
    /// Must succeed before `bytes` are passed on.
    pub fn spend(&self, direction: Direction, bytes: usize) -> Result<(), Ending> {
        let mut state = self.relay.state();
        if let Err(cut) = state.ledger.grants[self.slot].spend(bytes as u64, self.relay.now()) {
            let held = state.held[self.slot].clone();
            drop(state);
            held.cut(cut);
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

    fn stop(&self, cut: Cut) -> Ending {
        let mut progress = lock(&self.progress);
        let cut = *progress.cut.get_or_insert(cut);
        let refusal = match cut {
            _ if progress.begun => return Ending::new(Outcome::Cancelled, cut),
            Cut::AttemptEnded => return Ending::new(Outcome::Failed, cut),
            Cut::Revoked => Refusal::GrantRevoked,
            Cut::Expired => Refusal::GrantExpired,
            Cut::MaxBytes => Refusal::GrantAlreadyConsumed,
        };
        Ending::refused(refusal, &cut.to_string(), None)
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
