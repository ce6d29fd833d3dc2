//! What the relay tells its supervisor as it happens.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, GrantStatus, Question, Receipt};

/// A change of authority, or the end of an operation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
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

impl Event {
    /// The line to show a user who is watching the run.
    pub(crate) fn notice(&self) -> Option<String> {
        let Self::Asked(Question { id, host, port, .. }) = self else { return None };
        Some(format!(
            "the worker asks for {host}:{port}; answer with `immure approve {id}` or `immure deny {id}`"
        ))
    }
}
