//! What a sandbox is to run, wherever it is.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::files::AttemptPaths;
use crate::host::Checkout;
use crate::host::authorities::Authorities;
use crate::policy::preset::ModelChoice;
use crate::policy::{Axis, EngineKind, Policy};
use crate::workspace::{Mounts, RelPath};

pub struct SandboxSpec {
    pub paths: AttemptPaths,
    pub checkout: Checkout,
    pub policy: Policy,
    pub engine: EngineKind,
    pub waived: BTreeSet<Axis>,
    /// The command, or the arguments of the policy's agent.
    pub command: Vec<OsString>,
    /// Whether the worker gets a terminal.
    pub interactive: bool,
    pub workspace: Mounts,
    /// The secret files that the workspace leaves out. No mount may show them.
    pub secrets: Vec<RelPath>,
    /// The agent's model, if the host that holds the key has chosen it.
    pub model: Option<ModelChoice>,
    pub authorities: Authorities,
    /// The MCP servers that the agent is to be told of.
    pub mcp_servers: Vec<String>,
}

impl SandboxSpec {
    /// The working directory, relative to the top of the checkout.
    pub fn relative_cwd(&self) -> &Path {
        self.checkout.cwd.strip_prefix(&self.checkout.root).unwrap_or("".as_ref())
    }
}
