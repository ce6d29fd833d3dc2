//! What the two hosts say. Each stream opens with one [`Ask`], and its answer is a `Result`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::attempt::{Command, Evidence};
use crate::policy::{Axis, Policy, preset};
use crate::terminal::WindowSize;
use crate::units::Span;

pub const GREETING: &str = "immure-link ";
/// Both hosts must have the same. The last part changes with anything in this file.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");
pub const WORKER: u32 = 0;

/// All that the other host is told of an attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub id: String,
    /// The last name in the checkout's path.
    pub project: String,
    /// The working directory, within the workspace.
    pub within: PathBuf,
    /// Without grants or relay settings.
    pub policy: Policy,
    pub model: Option<preset::Choice>,
    pub command: Vec<OsString>,
    pub waived: BTreeSet<Axis>,
    pub terminal: Option<(WindowSize, bool)>,
    /// The ports that the relay is about to ask for.
    pub doors: Vec<u16>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Tree {
    Workspace,
    Home,
}

#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// Checks the order against the host, and starts nothing.
    Prepare(Box<Order>),
    /// The tree follows.
    Put(String, Tree),
    /// The tree follows the answer.
    Get(String, Tree),
    /// Answered at the gate. The caller then sends a [`Release`], and hears [`Started`] and at last
    /// the outcome. From then on it sends a heartbeat, or the worker's input.
    Start,
    /// Answered with the port that was bound.
    Listen(u16),
    /// From the guest: a connection came to this port, and follows.
    Arrive(u16),
    /// A connection follows the answer.
    Dial(u16),
    /// Each byte that follows is sent back, after what the worker's connections had to say.
    Echo,
    /// Answered once its streams can be asked for, and again with its outcome. Input goes up.
    Exec(u32, Command),
    /// A process's standard stream, by number.
    Stream(u32, usize),
    /// Stops and settles an attempt. Answered with its evidence, if the host ever recorded it.
    Settle(String, Option<Span>),
    Forget(String),
}

#[derive(Serialize, Deserialize)]
pub struct Release {
    /// The relay's variables for the worker.
    pub variables: BTreeMap<String, String>,
    pub model_url: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub evidence: Box<Evidence>,
    pub plan: serde_json::Value,
    pub spec: serde_json::Value,
}
