//! What happens to an attempt, as `run --events` reports it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::evidence::{AttemptOutcome, State};
use super::grant::{Answer, GrantStatus, Question};
use super::receipt::Receipt;

/// A change of authority, or the end of an operation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
#[schemars(rename = "Event")]
pub enum RelayEvent {
    /// An operation ended or was refused.
    Receipt(Receipt),
    /// A grant was added to the running attempt.
    Granted(GrantStatus),
    /// A grant was revoked, and its operations are cut.
    Revoked(GrantStatus),
    /// A request waits for the user.
    Asked(Question),
    /// A question is closed.
    Answered {
        /// The question.
        question: Question,
        /// How it was closed.
        answer: Answer,
    },
}

impl RelayEvent {
    /// The line to show a user who is watching the run.
    pub(crate) fn notice(&self) -> Option<String> {
        let Self::Asked(question) = self else { return None };
        let (id, subject) = (&question.id, question.subject());
        Some(format!(
            "the worker asks for {subject}; answer with `immure approve {id}` or `immure deny {id}`"
        ))
    }
}

/// One line of `run --events`.
#[derive(Debug, Clone, Serialize, JsonSchema)]
// In the schema, `Event` is the released name of the relay's part.
#[schemars(rename = "AttemptEvent", title = "Event")]
pub struct Event {
    /// Fields and events can be added within a version.
    pub version: u32,
    /// When it happened. A receipt's own `at` is when its operation began.
    pub time: Timestamp,
    /// The attempt's id.
    pub attempt: String,
    #[serde(flatten)]
    pub what: EventKind,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Happening")]
pub enum EventKind {
    Lifecycle(Lifecycle),
    Relay(RelayEvent),
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Lifecycle {
    /// The attempt has its record.
    Starting,
    /// The attempt waits for its cluster, or for a link that is down.
    Waiting {
        /// Why. It is absent when the link is back.
        reason: Option<String>,
    },
    /// The worker has passed the gate.
    Running,
    /// A port inside can be reached on the host's loopback.
    Published {
        /// The port on the host.
        port: u16,
        inside: u16,
    },
    /// The last event. `state` is `settled`, or `unknown` if the scan found survivors.
    Ended { state: State, outcome: AttemptOutcome },
}
