//! The worker's only way out: grants, their authority and their receipts.
//!
//! A connection comes in at a door and becomes a `Want`. `authority` decides it, and its intent is
//! logged under the same lock, which yields an `Operation`. Every socket and process of the
//! operation is owned by one future, so cutting it is dropping that future.

mod ask;
mod authority;
pub mod control;
mod door;
mod event;
mod exec;
mod held;
mod http;
mod mask;
mod net;
mod operation;
mod port;
mod receipts;
mod secret;
mod state;
#[cfg(test)]
mod tests;
mod want;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

pub use self::{
    ask::{ASK_WAIT, Answer, Question},
    authority::{GrantState, GrantStatus, Refusal},
    door::{DoorOpener, Listener, doors},
    event::Event,
    net::{Bridged, Echo},
    receipts::{EarlierLog, Follower, History, LOG, Outcome, Receipt, Summary, read, reconcile},
};
use crate::error::{Context, Result};
use crate::policy::grant::{GrantSpec, RelaySettings};
use crate::sync::lock;
use authority::{Cut, Grant, Origin};
use held::Held;
use receipts::{Entry, spent_grants};
use state::{Clock, State};

/// Once the worker is gone, the time that its operations get to end by themselves.
const DRAIN: Duration = Duration::from_millis(250);

pub struct Config {
    pub dir: PathBuf,
    /// What the user calls the attempt, for hints such as `immure grant NAME`.
    pub attempt: String,
    pub checkout: PathBuf,
    /// Host paths that the worker can write. No program or secret is taken from them.
    pub forbidden: Vec<PathBuf>,
    /// The static init, which keeps host commands.
    pub init: PathBuf,
    pub grants: Vec<GrantSpec>,
    pub settings: RelaySettings,
    /// How long a request that no grant covers waits for the user.
    pub ask: Option<Duration>,
    /// The logs of the attempts that this one resumes, newest first.
    pub inherit: Vec<EarlierLog>,
    pub on_event: Box<dyn Fn(Event) + Send + Sync>,
    /// Told the pid of each host command's keeper before the command starts.
    pub on_command: Box<dyn Fn(u32) -> Result<()> + Send + Sync>,
}

#[derive(Clone)]
pub struct Relay(Arc<Shared>);

pub struct Shared {
    config: Config,
    clock: Clock,
    dialer: net::Dialer,
    state: Mutex<State>,
    /// Rung when an operation ends, a grant is added or a question is closed.
    changed: Notify,
    /// Held during a sync, so that those who wait share the next one.
    syncing: Arc<tokio::sync::Mutex<()>>,
    /// Held while grants are added.
    doors: tokio::sync::Mutex<door::Doors>,
    commands: Semaphore,
    ended: CancellationToken,
}

impl std::ops::Deref for Relay {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Relay {
    /// Gives the first grants, or refuses if one lacks its credential or its program.
    pub async fn open(config: Config) -> Result<Self> {
        GrantSpec::validate_all(&config.grants)?;
        let relay = Self(Arc::new(Shared {
            clock: Clock::start(),
            dialer: net::Dialer::new(&config.settings)?,
            state: Mutex::new(State::new(&config.dir)),
            changed: Notify::new(),
            syncing: Default::default(),
            doors: Default::default(),
            commands: Semaphore::new(exec::MOST_COMMANDS),
            ended: CancellationToken::new(),
            config,
        }));
        relay.state().check_room(relay.config.grants.len())?;
        let mut earlier =
            spent_grants(&relay.config.inherit).context("cannot resume the grants")?;
        if let Some(EarlierLog { dir, .. }) = relay.config.inherit.first() {
            exec::inherit_keys(dir, &relay.config.dir).context("cannot resume the keyed calls")?;
        }
        for spec in &relay.config.grants {
            let held = Held::prepare(&relay, spec.clone(), &Default::default()).await?;
            let grant = match earlier.remove(&spec.id) {
                Some(old) => Grant {
                    used: old.used,
                    bytes: old.bytes,
                    revoked: old.revoked,
                    ..Grant::new(spec, Origin::Policy, old.given_at)
                },
                None => Grant::new(spec, Origin::Policy, relay.now()),
            };
            relay.state().add(relay.now(), grant, held)?;
        }
        for grant in earlier.into_values() {
            let carried = relay.state().append(relay.now(), Entry::Carried(grant));
            carried.context("cannot write the receipt log")?;
        }
        Ok(relay)
    }

    /// Cuts everything, ends host commands and closes the log.
    pub async fn shutdown(&self) -> Summary {
        self.state().closed = true;
        self.close_questions();
        let _ = tokio::time::timeout(DRAIN, self.until(|state| state.ledger.open.is_empty())).await;
        self.state().held.iter().for_each(|held| held.cut(Cut::AttemptEnded));
        self.until(|state| state.ledger.open.is_empty()).await;
        self.ended.cancel();
        self.doors.lock().await.close();

        let operations = {
            let mut state = self.state();
            state.record_suppressed(self.now());
            state.ledger.summary.operations
        };
        let written = match operations {
            0 => self.state().log.catch_up(),
            _ => self.sync().await,
        };
        let state = self.state();
        let error = written.err().map(|error| error.to_string()).or(state.log_failure.clone());
        Summary { head: state.log.head(), error, ..state.ledger.summary.clone() }
    }

    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn emit(&self, event: Event) {
        (self.config.on_event)(event);
    }

    /// Runs a task that ends with the relay.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    async fn until(&self, mut holds: impl FnMut(&mut State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&mut self.state()) {
                return;
            }
            changed.await;
        }
    }

    /// Makes every line written so far durable.
    async fn sync(&self) -> std::io::Result<()> {
        let lines = {
            let log = &mut self.state().log;
            log.catch_up()?;
            log.lines()
        };
        let turn = self.syncing.clone().lock_owned().await;
        let Some(sync) = self.state().log.begin_sync(lines)? else { return Ok(()) };
        // The result is kept even if this caller is cut meanwhile: a failure is reported only once.
        let relay = self.clone();
        let run = move || {
            let (_turn, synced) = (turn, sync.run());
            relay.state().log.end_sync(synced)
        };
        tokio::task::spawn_blocking(run).await?
    }
}
