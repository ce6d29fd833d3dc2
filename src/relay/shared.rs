//! The relay's handle, and the state that all its tasks share.

use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use super::config::Config;
use super::listeners::Listeners;
use super::listeners::WorkerNetwork;
use super::names::Names;
use super::net::Dialer;
use super::state::{Clock, State};
use crate::base::lock;
use crate::record::RelayEvent;

#[derive(Clone)]
pub struct Relay(pub(super) Arc<Shared>);

pub struct Shared {
    pub config: Config,
    pub(super) clock: Clock,
    pub dialer: Dialer,
    pub(super) state: Mutex<State>,
    /// Notified when an operation ends, a grant is added or a question is closed.
    pub changed: Notify,
    /// Held during a sync, so that those who wait share the next one.
    pub(super) syncing: Arc<tokio::sync::Mutex<()>>,
    /// Held while grants are added.
    pub listeners: tokio::sync::Mutex<Listeners>,
    /// Present while the worker runs.
    pub(super) worker_network: Mutex<Option<Arc<dyn WorkerNetwork>>>,
    pub(super) names: Mutex<Names>,
    pub(super) commands: Semaphore,
    /// The bytes of the requests that are held in memory to be inspected.
    pub(super) buffers: Arc<Semaphore>,
    pub ended: CancellationToken,
}

impl std::ops::Deref for Relay {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Relay {
    pub(super) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn network(&self) -> Option<Arc<dyn WorkerNetwork>> {
        lock(&self.worker_network).clone()
    }

    pub(super) fn emit(&self, event: RelayEvent) {
        (self.config.on_event)(event);
    }

    /// Runs a task that ends with the relay.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    pub(super) async fn until(&self, mut holds: impl FnMut(&mut State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&mut self.state()) {
                return;
            }
            changed.await;
        }
    }

    /// Makes every line written so far durable.
    pub(super) async fn sync(&self) -> std::io::Result<()> {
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
