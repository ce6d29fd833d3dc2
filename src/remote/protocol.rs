//! The messages between client and server. Each stream opens with one [`StreamRequest`], and its
//! answer is a `Result`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::{SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::enforcement::Enforcement;
use crate::base::Span;
use crate::host::authorities::Authorities;
use crate::policy::preset::ModelChoice;
use crate::policy::{Axis, Policy};
use crate::record::Evidence;
use crate::record::limits::Enforcer;
use crate::relay::Bind;
use crate::sandbox::{Command, WindowSize};

/// The hidden command that runs the server.
pub const COMMAND: &str = "serve";
pub const GREETING: &str = "immure-link ";
/// The protocol version, which must be equal on both hosts. Raise its last part with any change
/// here.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/6");
pub const WORKER: u32 = 0;

/// The client's first message on each carrier, after the greeting. The answer is how many bytes of
/// the session the server has received.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub id: String,
    /// A random name, so that no other server takes the session up.
    pub session: String,
    /// The number of this carrier. The one that starts the session has 0.
    pub epoch: u32,
    /// How many bytes of the session the client has received.
    pub received: u64,
    /// How long the client goes on dialling after a break.
    pub reconnect: Span,
    /// Whether a pod or a job runs the holder, so that none is to be started.
    pub is_held: bool,
}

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
    /// The kind of cluster that the server runs in, if any.
    pub cluster: Option<Enforcer>,
}

/// The hash of each tree as the client has it.
pub type Hashes = BTreeMap<Tree, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tree {
    Workspace,
    Home,
    Root,
}

#[derive(Serialize, Deserialize)]
pub enum StreamRequest {
    /// Checks the request against the host, and starts nothing. Answered with [`Preparing`]
    /// until it is ready.
    Prepare(Box<RemoteRequest>),
    /// The tree follows.
    Put(Tree),
    /// The workspace is the snapshot with this hash. Answered with whether that has to follow, and
    /// again once it is unpacked.
    PutSnapshot(String),
    /// The tree follows the answer.
    Get(Tree),
    /// Pauses the worker, and sends the trees that have another hash.
    Checkpoint(Hashes),
    /// Answered at the gate. The client then sends a `RelayEnv`, and gets [`Started`] and at last
    /// the outcome. From then on it sends the worker's input.
    Start,
    /// Answered with the port that was bound.
    Listen(Bind),
    /// From the server: a connection came to this listener, for that address, while that carrier
    /// was in use. It follows.
    Arrive(Bind, Option<SocketAddr>, u32),
    /// A connection follows the answer.
    Dial(SocketAddrV4),
    /// Each byte that follows is sent back, after what the worker's connections had to say.
    Echo,
    /// Answered once its streams can be asked for, and again with its outcome. Input goes up.
    Exec(u32, Command),
    /// A process's standard stream, by number.
    Stream(u32, usize),
    /// Stops and settles an attempt. Answered with its evidence, if the host ever recorded it.
    Settle(Option<Span>),
    Forget,
}

#[derive(Serialize, Deserialize)]
pub enum Preparing {
    /// A slow step, such as unpacking an image.
    Busy(String),
    /// With what a cluster enforces.
    Ready(Option<Enforcement>),
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub evidence: Box<Evidence>,
    pub plan: serde_json::Value,
    pub spec: serde_json::Value,
}
