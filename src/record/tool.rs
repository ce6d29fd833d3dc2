//! The programs that engines start, and the record of one that passed its pin check.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A program that an engine starts.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Crun,
    Podman,
    Conmon,
    Bwrap,
    Runsc,
}

/// A tool whose pins held a moment ago.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Pinned {
    pub tool: Tool,
    pub path: PathBuf,
    pub version: String,
    /// Of the executable.
    pub sha256: String,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
