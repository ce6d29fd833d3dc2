//! What a proof found.

use std::fmt;

use serde::Serialize;

use crate::policy::EngineKind;
use crate::record::Pinned;

#[derive(Debug, Serialize)]
pub struct Report {
    pub version: u32,
    pub immure: &'static str,
    pub engine: EngineKind,
    pub tools: Vec<Pinned>,
    pub kernel: String,
    pub uid: u32,
    pub started_at: jiff::Timestamp,
    pub seconds: f64,
    pub checks: Vec<CheckReport>,
}

#[derive(Debug, Serialize)]
pub struct CheckReport {
    pub id: String,
    /// The number of the promise in `docs/security.md`.
    pub promise: u8,
    pub claim: String,
    pub observed: String,
    pub result: Verdict,
    /// Why this engine is known not to hold the claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_gap: Option<&'static str>,
    /// The gap does not show in every run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gap_varies: bool,
}

/// Ordered so that the worst of several is the greatest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    /// The check could not run, or its control did not get through.
    Unproved,
    Failed,
}

impl Report {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|check| check.result == verdict).count()
    }

    pub fn verdict(&self) -> Verdict {
        self.checks.iter().map(|check| check.result).max().unwrap_or(Verdict::Unproved)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Unproved => "unproved",
            Self::Failed => "FAILED",
        })
    }
}
