//! Keeps a sandbox's latest events until the client asks for them.

use std::collections::VecDeque;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::watch;

use super::limits::LIMITS;
use crate::record::{Event, EventKind, Lifecycle};
use crate::supervisor::EventListener;

#[derive(Default)]
struct Latest {
    events: VecDeque<Event>,
    /// How many came before those.
    dropped: usize,
}

pub struct EventLog(watch::Receiver<Latest>);

#[derive(Serialize, JsonSchema)]
pub struct EventPage {
    events: Vec<Event>,
    /// How many events before these are no longer kept. The receipt log is whole.
    missed: usize,
    /// The `from` that gives the events after these.
    next: usize,
    /// Whether the last event has been given.
    ended: bool,
}

impl EventLog {
    pub fn open() -> (Self, EventListener) {
        let (sender, receiver) = watch::channel(Latest::default());
        let listener = move |event| {
            sender.send_modify(|latest| {
                latest.events.push_back(event);
                if latest.events.len() > LIMITS.events {
                    latest.events.pop_front();
                    latest.dropped += 1;
                }
            })
        };
        (Self(receiver), Arc::new(listener))
    }

    /// The events from number `from` on. With `wait`, there is at least one unless they have ended.
    pub async fn page(&self, from: usize, wait: bool) -> EventPage {
        let mut log = self.0.clone();
        let has_news = |latest: &Latest| !wait || latest.count() > from || latest.has_ended();
        let is_abandoned = log.wait_for(has_news).await.is_err();
        let latest = log.borrow();
        let events = latest.events.iter().skip(from.saturating_sub(latest.dropped));
        EventPage {
            events: events.cloned().collect(),
            missed: latest.dropped.saturating_sub(from),
            next: latest.count().max(from),
            ended: is_abandoned || latest.has_ended(),
        }
    }
}

impl Latest {
    fn count(&self) -> usize {
        self.dropped + self.events.len()
    }

    fn has_ended(&self) -> bool {
        let last = self.events.back().map(|event| &event.what);
        matches!(last, Some(EventKind::Lifecycle(Lifecycle::Ended { .. })))
    }
}
