//! What the supervisor's tasks share while an attempt lives.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Stored;
use super::evidence::{Evidence, Outcome};
use super::output::Viewers;
use super::session::Session;
use crate::relay::Relay;

pub struct Live {
    pub stored: Stored,
    pub relay: Relay,
    pub stopper: Stopper,
    pub phase: watch::Sender<Phase>,
    /// Of standard output, then standard error.
    pub viewers: [Arc<Viewers>; 2],
    /// The way to type on the worker's terminal, if it has one.
    pub keyboard: Option<OwnedFd>,
}

#[derive(Clone)]
pub enum Phase {
    Starting,
    Running(Arc<Session>),
    Ending,
    Ended(Arc<Evidence>),
}

#[derive(Debug, Clone)]
pub struct Stop {
    pub outcome: Outcome,
    /// In place of the attempt's own grace period.
    pub grace: Option<Duration>,
}

impl Stop {
    pub fn by_signal(signal: i32) -> Self {
        Self { outcome: Outcome::cancelled(signal), grace: None }
    }
}

/// Ends an attempt from any thread, at any point of its life.
#[derive(Clone, Default)]
pub struct Stopper(watch::Sender<Option<Stop>>);

impl Stopper {
    /// The first call gives the outcome. A later one can only cut the grace period short.
    pub fn stop(&self, stop: Stop) {
        self.0.send_modify(|asked| match asked {
            Some(first) if stop.grace == Some(Duration::ZERO) => first.grace = stop.grace,
            Some(_) => {}
            None => *asked = Some(stop),
        });
    }

    pub fn is_asked(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub async fn asked(&self) -> Stop {
        self.when(|_| true).await
    }

    pub async fn hurried(&self) {
        self.when(|stop| stop.grace == Some(Duration::ZERO)).await;
    }

    async fn when(&self, fits: impl Fn(&Stop) -> bool) -> Stop {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(stop) = changes.borrow_and_update().clone().filter(&fits) {
                return stop;
            }
            // The sender is `self`, so this cannot fail.
            let _ = changes.changed().await;
        }
    }
}
