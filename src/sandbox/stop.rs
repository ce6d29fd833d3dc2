//! A request to end an attempt.

use std::time::Duration;

use tokio::sync::watch;

use crate::record::AttemptOutcome;

#[derive(Debug, Clone)]
pub struct Stop {
    pub outcome: AttemptOutcome,
    /// A grace period to use in place of the attempt's own.
    pub grace: Option<Duration>,
}

impl Stop {
    pub fn by_signal(signal: i32) -> Self {
        Self { outcome: AttemptOutcome::cancelled(signal), grace: None }
    }
}

/// Ends an attempt from any thread, at any point of its life.
#[derive(Clone, Default)]
pub struct Stopper(watch::Sender<Option<Stop>>);

impl Stopper {
    /// Asks for the stop. The first call gives the outcome, and a later one can only skip the grace
    /// period.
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
