//! Opens a relay with its first grants, and shuts it down.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use super::authority::CancelReason;
use super::config::Config;
use super::exec::{self, MAX_COMMANDS, keeper};
use super::kinds;
use super::net::Dialer;
use super::receipts::{EarlierLog, LogEntry, history, spent_grants};
use super::shared::{Relay, Shared};
use super::state::{Clock, State};
use crate::base::sync::lock;
use crate::base::{Result, ResultExt};
use crate::policy::GrantSpec;
use crate::record::{Grant, Origin, Summary};

/// Once the worker is gone, the time that its operations get to end by themselves.
const DRAIN: Duration = Duration::from_millis(250);

const MAX_BUFFERED: usize = 128 << 20;

impl Relay {
    /// Gives the first grants, or refuses if one lacks its credential or its program.
    pub async fn open(config: Config) -> Result<Self> {
        GrantSpec::validate_all(&config.grants)?;
        let relay = Self(Arc::new(Shared {
            clock: Clock::start(),
            dialer: Dialer::new(&config.settings, &config.context, config.authority_files())?,
            state: Mutex::new(State::new(&config.dir, config.side_traffic.clone())),
            changed: Notify::new(),
            syncing: Default::default(),
            listeners: Default::default(),
            worker_network: Default::default(),
            names: Default::default(),
            commands: Semaphore::new(MAX_COMMANDS),
            buffers: Arc::new(Semaphore::new(MAX_BUFFERED)),
            ended: CancellationToken::new(),
            config,
        }));
        relay.state().check_room(relay.config.grants.len())?;
        let mut earlier = spent_grants(&relay.config.inherit, relay.config.has_own_budget)
            .context("cannot resume the grants")?;
        if let Some(EarlierLog { dir, .. }) = relay.config.inherit.first() {
            exec::inherit_keys(dir, &relay.config.dir).context("cannot resume the keyed calls")?;
        }
        for spec in &relay.config.grants {
            let active = kinds::activate(&relay.config, spec.clone(), &Default::default()).await?;
            let grant = match earlier.remove(&spec.id) {
                Some(old) => Grant {
                    used: old.used,
                    bytes: old.bytes,
                    usage: old.usage,
                    revoked: old.revoked,
                    ..Grant::new(spec, Origin::Policy, old.given_at)
                },
                None => Grant::new(spec, Origin::Policy, relay.now()),
            };
            relay.state().add(relay.now(), grant, active)?;
        }
        for grant in earlier.into_values() {
            let carried = relay.state().append(relay.now(), LogEntry::Carried(grant));
            carried.context("cannot write the receipt log")?;
        }
        Ok(relay)
    }

    /// Cancels all operations, ends host commands and closes the log.
    pub async fn shutdown(&self) -> Summary {
        self.state().closed = true;
        self.close_questions();
        let _ = tokio::time::timeout(DRAIN, self.until(|state| state.ledger.open.is_empty())).await;
        self.state().active.iter().for_each(|active| active.cut(CancelReason::AttemptEnded));
        self.until(|state| state.ledger.open.is_empty()).await;
        self.ended.cancel();
        // A grant that is being given finishes first.
        let _listeners = self.listeners.lock().await;
        *lock(&self.worker_network) = None;
        keeper::remove_scratch(&self.config.dir);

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
}

/// Closes the receipts and removes the scratch files that a dead supervisor left in `dir`.
pub fn reconcile(dir: &Path) -> Result<Summary> {
    keeper::remove_scratch(dir);
    history::close_open_receipts(dir)
}
