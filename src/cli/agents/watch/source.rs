//! Reads the store and the supervisors for the live view, and acts on them.

use std::collections::{HashMap, VecDeque};

use super::state::{Action, Attempt, Operation};
use crate::base::text::shell_word;
use crate::base::{Context, Error, Result, runtime};
use crate::record::{Receipt, State};
use crate::relay::control::RelayRequest;
use crate::relay::{self, Follower};
use crate::store::{AttemptDir, Intent, Store};

/// How many attempts that are over stay in view.
const PAST: usize = 5;
/// How many receipts are kept for each attempt: more than a screen holds.
const RECEIPTS: usize = 200;

pub struct Source {
    store: Store,
    followed: HashMap<String, Followed>,
}

struct Followed {
    log: Follower,
    finished: VecDeque<Receipt>,
    /// The final row of a settled attempt, which is not read again.
    settled: Option<Attempt>,
}

impl Source {
    pub fn open() -> Result<Self> {
        Ok(Self { store: Store::open(&Context::of_process())?, followed: HashMap::new() })
    }

    /// The live attempts, then the latest others, newest first.
    pub fn read(&mut self) -> Result<Vec<Attempt>> {
        let (mut shown, past): (Vec<_>, Vec<_>) =
            self.store.all()?.into_iter().rev().partition(AttemptDir::is_live);
        shown.extend(past.into_iter().take(PAST));
        self.followed.retain(|id, _| shown.iter().any(|attempt_dir| attempt_dir.id() == id));
        let read = |attempt_dir: &AttemptDir| {
            let followed =
                self.followed.entry(attempt_dir.id().into()).or_insert_with(|| Followed {
                    log: Follower::new(&attempt_dir.relay_dir()),
                    finished: VecDeque::new(),
                    settled: None,
                });
            followed.settled.clone().unwrap_or_else(|| followed.read(attempt_dir))
        };
        Ok(shown.iter().map(read).collect())
    }
}

impl Followed {
    /// Reads one attempt. An error becomes part of its row, so that it hides no other attempt.
    fn read(&mut self, attempt_dir: &AttemptDir) -> Attempt {
        let mut attempt = Attempt {
            id: attempt_dir.id().into(),
            name: attempt_dir.label().into(),
            ..Attempt::default()
        };
        match self.fill(attempt_dir, &mut attempt) {
            Ok(State::Settled) => self.settled = Some(attempt.clone()),
            Ok(_) => {}
            Err(error) => attempt.fault = Some(one_line(&error)),
        }
        attempt
    }

    fn fill(&mut self, attempt_dir: &AttemptDir, attempt: &mut Attempt) -> Result<State> {
        let evidence = attempt_dir.evidence()?;
        attempt.state = evidence.state.to_string();
        attempt.outcome = evidence.outcome;
        attempt.live = matches!(evidence.state, State::Starting | State::Running);
        attempt.checkout = evidence.checkout;
        attempt.command = evidence.command.iter().map(shell_word).collect::<Vec<_>>().join(" ");

        self.finished.extend(self.log.poll()?);
        self.finished.drain(..self.finished.len().saturating_sub(RECEIPTS));
        attempt.receipts = self.finished.iter().chain(self.log.open()).cloned().collect();

        if evidence.state == State::Running {
            attempt.grants = attempt_dir.relay(RelayRequest::Grants)?.into_grants()?;
            attempt.pending = attempt_dir.relay(RelayRequest::Pending)?.into_questions()?;
        } else {
            attempt.grants = relay::read(&attempt_dir.relay_dir())?.grants(jiff::Timestamp::now());
        }
        Ok(evidence.state)
    }
}

pub fn carry_out(action: &Action) -> Result<()> {
    let attempt_dir = Store::open(&Context::of_process())?.find(&action.attempt, Intent::Change)?;
    match &action.operation {
        Operation::Relay(request) => attempt_dir.relay(request.clone()).map(drop),
        Operation::Stop => {
            runtime::block_on(crate::service::attempts::stop(&attempt_dir, None)).map(drop)
        }
    }
}

pub fn one_line(error: &Error) -> String {
    error.to_string().lines().map(str::trim).collect::<Vec<_>>().join("; ")
}
