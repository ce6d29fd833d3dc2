//! The receipt log: append-only JSON Lines, chained by SHA-256.
//!
//! Grants and revocations are in the same log, so replaying it gives the whole state of authority.

mod chain;
mod history;
mod inherit;
mod ledger;
mod log;
mod summary;
#[cfg(test)]
mod tests;

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use history::{Follower, History, read, reconcile};
pub use inherit::{EarlierLog, spent_grants};
pub use ledger::Ledger;
pub use log::{LOG, Log};
pub use summary::Summary;

use super::authority::{Grant, Refusal};

/// How an operation ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It had no authority.
    Refused,
    /// It was authorised, and is known not to have started.
    Failed,
    /// It was executed, and the whole reply was delivered to the worker's side.
    Acknowledged,
    /// It was executed, and the reply was not delivered.
    Unacknowledged,
    /// It was started and then cut. It may have taken effect.
    Cancelled,
    /// It was started, and a fault or crash hid the rest. It may have taken effect.
    Unknown,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The record of one operation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// Its place among the attempt's operations, from 1.
    pub number: u64,
    /// When the worker asked.
    pub at: Timestamp,
    /// The grant that allowed it, or that came closest.
    pub grant: Option<String>,
    /// `http`, `tunnel`, `port` or `exec`.
    pub kind: String,
    /// What the worker asked for, escaped and cut to 512 bytes.
    pub operation: String,
    /// The key of `immure call --key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Null while the operation is open.
    pub outcome: Option<Outcome>,
    /// The code of a refusal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// Why it ended so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The flag that would have allowed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
    /// The upstream's HTTP status, or the command's exit status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Bytes from the worker.
    pub sent: u64,
    /// Bytes to the worker.
    pub received: u64,
    /// Microseconds spent making the intent durable.
    pub sync_us: u64,
    /// Microseconds from the intent to the outcome.
    pub duration_us: u64,
}

/// The second half of a receipt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
}

impl Ending {
    pub const ACKNOWLEDGED: Self =
        Self { outcome: Outcome::Acknowledged, refusal: None, detail: None, flag: None };

    pub fn new(outcome: Outcome, detail: impl fmt::Display) -> Self {
        let detail = Some(super::want::bounded(&detail.to_string()));
        Self { outcome, detail, ..Self::ACKNOWLEDGED }
    }

    pub fn refused(refusal: Refusal, reason: &str, flag: Option<String>) -> Self {
        Self { refusal: Some(refusal), flag, ..Self::new(Outcome::Refused, reason) }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Measures {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub sent: u64,
    pub received: u64,
    pub sync_us: u64,
    pub duration_us: u64,
}

/// The first half of a receipt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub number: u64,
    pub grant: Option<String>,
    pub kind: String,
    pub operation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// What one line says. A `slot` counts the log's `granted` lines from 0, as an id can be reused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum Entry {
    Granted(Grant),
    /// A grant of an earlier attempt that this one's policy lacks. It gives no authority. A later
    /// resume that has the grant again goes on from what it had spent.
    Carried(Grant),
    Revoked {
        grant: String,
        slot: usize,
    },
    Intent {
        #[serde(flatten)]
        intent: Intent,
        slot: usize,
    },
    Outcome {
        number: u64,
        #[serde(flatten)]
        ending: Ending,
        #[serde(flatten)]
        measures: Measures,
        /// All that the grant has moved so far. Absent if a crash lost the count.
        grant_bytes: Option<u64>,
    },
    Refused {
        #[serde(flatten)]
        intent: Intent,
        #[serde(flatten)]
        ending: Ending,
    },
    /// A keyed call was answered from its recorded result, and nothing ran.
    Replayed {
        grant: String,
        key: String,
    },
    /// Refusals that came too fast to get a line each.
    Suppressed {
        count: u64,
    },
}
