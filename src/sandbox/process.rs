//! A process inside a sandbox, and how to start and control one.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::stop::Stop;
use crate::base::{BoxFuture, Result};
use crate::record::AttemptOutcome;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
    /// In pixels, or 0.
    pub width: u16,
    pub height: u16,
}

/// A further command to run in a live sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<OsString>,
    pub env: Vec<(String, OsString)>,
    /// Relative to the worker's own directory.
    pub cwd: Option<PathBuf>,
    /// The size of its private terminal, and whether standard error goes there too.
    pub terminal: Option<(WindowSize, bool)>,
    /// `USER[:GROUP]` of the sandbox, in place of the worker's.
    #[serde(default)]
    pub user: Option<String>,
    /// After this long, the command and all that it started are killed.
    #[serde(default)]
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Resize(WindowSize),
    Signal(i32),
}

/// Signals and resizes one process.
#[async_trait]
pub trait ProcessControl: Send + Sync {
    /// Does nothing if the process has ended.
    async fn send(&self, input: Input);
}

pub struct Process {
    pub control: Arc<dyn ProcessControl>,
    pub outcome: BoxFuture<Result<AttemptOutcome>>,
}

/// The first process of a sandbox. The attempt ends when it does, or without a command when init does.
pub struct Worker {
    pub control: Arc<dyn ProcessControl>,
    pub end: BoxFuture<Stop>,
}
