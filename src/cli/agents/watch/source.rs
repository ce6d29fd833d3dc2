//! Reads the store and the supervisors for the live view, and acts on them.

use std::collections::{HashMap, VecDeque};

use super::state::{Action, Attempt, Deed};
use crate::attempt::{Intent, State, Store, Stored};
use crate::error::Result;
use crate::relay::control::Request;
use crate::relay::{self, Follower, Receipt};
use crate::text::shell_word;

/// How many attempts that are over stay in view.
const PAST: usize = 5;
/// More than a screen holds.
const RECEIPTS: usize = 200;

pub struct Source {
    store: Store,
    followed: HashMap<String, Followed>,
}

struct Followed {
    log: Follower,
    finished: VecDeque<Receipt>,
    /// Once it is settled, there is nothing more to read.
    settled: Option<Attempt>,
}

impl Source {
    pub fn open() -> Result<Self> {
        Ok(Self { store: Store::open()?, followed: HashMap::new() })
    }

    /// The live attempts, then the latest others, newest first.
    pub fn read(&mut self) -> Result<Vec<Attempt>> {
        let (mut shown, past): (Vec<_>, Vec<_>) =
            self.store.all()?.into_iter().rev().partition(Stored::is_live);
        shown.extend(past.into_iter().take(PAST));
        self.followed.retain(|id, _| shown.iter().any(|stored| stored.id() == id));
        let read = |stored: &Stored| {
            let followed = self.followed.entry(stored.id().into()).or_insert_with(|| Followed {
                log: Follower::new(&stored.relay_dir()),
                finished: VecDeque::new(),
                settled: None,
            });
            followed.settled.clone().unwrap_or_else(|| followed.read(stored))
        };
        Ok(shown.iter().map(read).collect())
    }
}

impl Followed {
    /// One attempt that cannot be read must not hide the others.
    fn read(&mut self, stored: &Stored) -> Attempt {
        let mut attempt =
            Attempt { id: stored.id().into(), name: stored.label().into(), ..Attempt::default() };
        match self.fill(stored, &mut attempt) {
            Ok(State::Settled) => self.settled = Some(attempt.clone()),
            Ok(_) => {}
            Err(error) => attempt.fault = Some(super::one_line(&error)),
        }
        attempt
    }

    fn fill(&mut self, stored: &Stored, attempt: &mut Attempt) -> Result<State> {
        let evidence = stored.evidence()?;
        attempt.state = evidence.state.to_string();
        attempt.outcome = evidence.outcome;
        attempt.live = matches!(evidence.state, State::Starting | State::Running);
        attempt.checkout = evidence.checkout;
        attempt.command = evidence.command.iter().map(shell_word).collect::<Vec<_>>().join(" ");

        self.finished.extend(self.log.poll()?);
        self.finished.drain(..self.finished.len().saturating_sub(RECEIPTS));
        attempt.receipts = self.finished.iter().chain(self.log.open()).cloned().collect();

        if evidence.state == State::Running {
            attempt.grants = stored.relay(Request::Grants)?.into_grants()?;
            attempt.pending = stored.relay(Request::Pending)?.into_questions()?;
        } else {
            attempt.grants = relay::read(&stored.relay_dir())?.grants(jiff::Timestamp::now());
        }
        Ok(evidence.state)
    }
}

pub fn carry_out(action: &Action) -> Result<()> {
    let stored = Store::open()?.find(&action.attempt, Intent::Change)?;
    match &action.deed {
        Deed::Relay(request) => stored.relay(request.clone()).map(drop),
        Deed::Stop => crate::runtime::block_on(stored.stop(None)).map(drop),
    }
}
