//! The messages between client and server. Each stream opens with one [`StreamRequest`], and its
//! answer is a `Result`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::{SocketAddr, SocketAddrV4};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::Span;
use crate::host::authorities::Authorities;
use crate::policy::preset::ModelChoice;
use crate::policy::{Axis, Policy};
use crate::record::Evidence;
use crate::relay::Bind;
use crate::sandbox::{Command, WindowSize};

pub const GREETING: &str = "immure-link ";
/// The protocol version, which must be equal on both hosts. Raise its last part with any change
/// here.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/4");
pub const WORKER: u32 = 0;

/// All that the other host is told of an attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RemoteRequest {
    pub id: String,
    /// The last name in the checkout's path.
    pub project: String,
    /// The working directory, within the workspace.
    pub within: PathBuf,
    /// Without grants or relay settings.
    pub policy: Policy,
    pub model: Option<ModelChoice>,
    pub authorities: Authorities,
    pub mcp_servers: Vec<String>,
    pub command: Vec<OsString>,
    pub waived: BTreeSet<Axis>,
    pub terminal: Option<(WindowSize, bool)>,
    /// The ports that the relay is about to ask for.
    #[serde(rename = "doors")]
    pub ports: Vec<u16>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Tree {
    Workspace,
    Home,
    Root,
}

#[derive(Serialize, Deserialize)]
pub enum StreamRequest {
    /// Checks the request against the host, and starts nothing.
    Prepare(Box<RemoteRequest>),
    /// The tree follows.
    Put(String, Tree),
    /// The tree follows the answer.
    Get(String, Tree),
    /// Answered at the gate. The client then sends a `RelayEnv`, and gets [`Started`] and at last
    /// the outcome. From then on it sends a heartbeat, or the worker's input.
    Start,
    /// Answered with the port that was bound.
    Listen(Bind),
    /// From the server: a connection came to this listener, for that address, and follows.
    Arrive(Bind, Option<SocketAddr>),
    /// A connection follows the answer.
    Dial(SocketAddrV4),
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
pub struct Started {
    pub evidence: Box<Evidence>,
    pub plan: serde_json::Value,
    pub spec: serde_json::Value,
}

pub const HEARTBEAT: Duration = Duration::from_secs(5);
