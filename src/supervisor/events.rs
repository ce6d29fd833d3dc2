//! Sends an attempt's events to its listener.

use std::sync::Arc;

use jiff::Timestamp;

use crate::record::{Event, EventKind, Lifecycle};

const VERSION: u32 = 1;
/// A reader that falls this many events behind has its stream closed, so that it can tell.
pub const MAX_BACKLOG: usize = 8192;

/// Gets each event. It is called on the supervisor's thread, so it must not block.
pub type EventListener = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone)]
pub struct EventSender {
    pub attempt: String,
    pub listener: EventListener,
}

impl EventSender {
    pub fn announce(&self, what: EventKind) {
        (self.listener)(Event {
            version: VERSION,
            time: Timestamp::now(),
            attempt: self.attempt.clone(),
            what,
        });
    }

    pub fn lifecycle(&self, step: Lifecycle) {
        self.announce(EventKind::Lifecycle(step));
    }
}
