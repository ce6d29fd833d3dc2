//! One budget for the relays of several attempts, each of which runs on a thread of its own.

use std::sync::Mutex;

use tokio::sync::{MutexGuard, Notify};

use crate::base::{Budget, lock};
use crate::record::Usage;

pub struct SharedBudget {
    budget: Budget,
    counts: Mutex<Counts>,
    /// Held from the look at the counts until the reservation, so that two cannot take the last room.
    turn: tokio::sync::Mutex<()>,
    changed: Notify,
}

#[derive(Default)]
struct Counts {
    spent: Usage,
    reserved: Usage,
}

impl SharedBudget {
    pub fn new(budget: Budget) -> Self {
        Self { budget, counts: Mutex::default(), turn: Default::default(), changed: Notify::new() }
    }

    pub fn is_spent(&self) -> bool {
        lock(&self.counts).spent.exhausts(self.budget)
    }

    /// Waits while open requests have reserved all that is left.
    pub(super) async fn turn(&self) -> MutexGuard<'_, ()> {
        let turn = self.turn.lock().await;
        let is_held = || {
            let Counts { spent, reserved } = *lock(&self.counts);
            !spent.exhausts(self.budget) && spent.plus(reserved).exhausts(self.budget)
        };
        loop {
            let changed = self.changed.notified();
            if !is_held() {
                return turn;
            }
            changed.await;
        }
    }

    pub(super) fn reserve(&self, usage: Usage) {
        let mut counts = lock(&self.counts);
        counts.reserved = counts.reserved.plus(usage);
    }

    /// Replaces what was `reserved` by what was `used`.
    pub fn charge(&self, reserved: Usage, used: Usage) {
        let mut counts = lock(&self.counts);
        counts.reserved = counts.reserved.combine(reserved, u64::saturating_sub);
        counts.spent = counts.spent.plus(used);
        self.changed.notify_waiters();
    }
}
