//! The record of one relay operation, and the summary of all of them.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::grant::Refusal;
use super::usage::Usage;

/// How an operation ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Outcome")]
pub enum OperationOutcome {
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

impl fmt::Display for OperationOutcome {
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
    /// The kind of grant, such as `http`, `tunnel` or `git`.
    pub kind: String,
    /// What the worker asked for, escaped and cut to 512 bytes.
    pub operation: String,
    /// The key of `immure call --key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Null while the operation is open.
    pub outcome: Option<OperationOutcome>,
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
    /// How often a secret was replaced by `*` in what went to the worker.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub redactions: u64,
    /// The model that answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// What a model request used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// The relay's part of an attempt's evidence.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    /// How many operations have a receipt.
    pub operations: u64,
    /// How many operations were refused, the suppressed ones included.
    pub refused: u64,
    /// Refusals that came too fast to get a receipt each.
    pub suppressed: u64,
    /// Refusals of what an agent asks for unbidden at its start, which `refusals` leaves out.
    pub side_traffic: u64,
    /// Operations that ended as `cancelled` or `unknown`.
    pub uncertain: u64,
    /// Operations in whose reply a secret was redacted.
    #[serde(skip_serializing_if = "is_zero")]
    pub redacted: u64,
    /// What all model requests used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The hash of the log's last line, by which a log with its end cut off is told apart.
    pub head: Option<String>,
    /// The first 32 different refusals.
    pub refusals: Vec<Refused>,
    /// Why the log is incomplete, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Refusals of one kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    /// The first of them.
    pub operation: String,
    pub refusal: Refusal,
    pub count: u64,
    /// The flag that would allow them.
    pub flag: Option<String>,
}

pub fn is_zero(count: &u64) -> bool {
    *count == 0
}
