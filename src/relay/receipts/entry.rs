//! The lines of the receipt log.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text::escape;
use crate::record::receipt::is_zero;
use crate::record::{Grant, OperationOutcome, Refusal, Usage};

/// How an operation ended, which is logged after it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: OperationOutcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
}

impl Ending {
    pub const ACKNOWLEDGED: Self =
        Self { outcome: OperationOutcome::Acknowledged, refusal: None, detail: None, flag: None };

    pub fn new(outcome: OperationOutcome, detail: impl fmt::Display) -> Self {
        let detail = Some(bounded(&detail.to_string()));
        Self { outcome, detail, ..Self::ACKNOWLEDGED }
    }

    pub fn failed(detail: impl fmt::Display) -> Self {
        Self::new(OperationOutcome::Failed, detail)
    }

    pub fn refused(refusal: Refusal, reason: &str, flag: Option<String>) -> Self {
        Self { refusal: Some(refusal), flag, ..Self::new(OperationOutcome::Refused, reason) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Measures {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub sent: u64,
    pub received: u64,
    pub sync_us: u64,
    pub duration_us: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub redactions: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// What an operation is going to do, which is logged before it has any effect.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub number: u64,
    pub grant: Option<String>,
    pub kind: String,
    pub operation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Whether it takes no use of its grant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub free: bool,
    /// What is set aside for it under a budget, and charged if its outcome is lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Usage>,
}

/// What one line says. A `slot` counts the log's `granted` lines from 0, as an id can be reused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum LogEntry {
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

/// Escapes untrusted text for a receipt, and cuts it to 512 bytes.
pub fn bounded(text: &str) -> String {
    const MAX_LENGTH: usize = 512;
    let mut shown = escape(&text[..text.floor_char_boundary(2 * MAX_LENGTH)]);
    if shown.len() > MAX_LENGTH {
        shown.truncate(shown.floor_char_boundary(MAX_LENGTH));
        shown.push_str("...");
    }
    shown
}
