//! What happens to an attempt, as it happens.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::evidence::{Outcome, State};
use crate::relay;

const VERSION: u32 = 1;
/// A reader that falls this many events behind has its stream closed, so that it can tell.
pub const LONGEST_BACKLOG: usize = 8192;

/// One line of `run --events`.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Event {
    /// Fields and events can be added within a version.
    pub version: u32,
    /// When it happened. A receipt's own `at` is when its operation began.
    pub time: Timestamp,
    /// The attempt's id.
    pub attempt: String,
    #[serde(flatten)]
    pub what: Happening,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Happening {
    Lifecycle(Lifecycle),
    Relay(relay::Event),
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Lifecycle {
    /// The attempt has its record.
    Starting,
    /// The worker has passed the gate.
    Running,
    /// A port inside can be reached on the host's loopback.
    Published { port: u16 },
    /// The last event. `state` is `settled`, or `unknown` if the scan found survivors.
    Ended { state: State, outcome: Outcome },
}

/// It is called from the supervisor's own thread, so it must not block.
pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone)]
pub struct Announcer {
    pub attempt: String,
    pub listener: Listener,
}

impl Announcer {
    pub fn announce(&self, what: Happening) {
        (self.listener)(Event {
            version: VERSION,
            time: Timestamp::now(),
            attempt: self.attempt.clone(),
            what,
        });
    }

    pub fn lifecycle(&self, step: Lifecycle) {
        self.announce(Happening::Lifecycle(step));
    }
}
