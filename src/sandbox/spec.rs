//! What a sandbox is to run, wherever it is.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::AttemptPaths;
use crate::base::Result;
use crate::host::Checkout;
use crate::host::authorities::Authorities;
use crate::image::{Builder, OpenImage};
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
    /// The workspace as it will be, if many attempts send the same one to other hosts.
    pub packed_workspace: Option<PackedTree>,
    /// Absent if another host opens it.
    pub image: Option<OpenImage>,
    pub purpose: Purpose,
    /// The secret files that the workspace leaves out. No mount may show them.
    pub secrets: Vec<RelPath>,
    /// The agent's model, if the host that holds the key has chosen it.
    pub model: Option<ModelChoice>,
    pub authorities: Authorities,
    /// The MCP servers that the agent is to be told of.
    pub mcp_servers: Vec<String>,
}

type TakeFiles = Arc<dyn Fn(&AttemptPaths) -> Result<()> + Send + Sync>;

/// What an attempt is for.
#[derive(Clone, Default)]
pub enum Purpose {
    #[default]
    Work,
    /// It runs as uid 0, whatever its user. If it succeeds, this takes its files for an image.
    Setup(TakeFiles),
    /// Its worker is the podman that builds an image.
    Build(Box<Builder>),
}

/// A tree in the form in which it travels.
#[derive(Clone)]
pub struct PackedTree {
    pub path: PathBuf,
    pub sha256: String,
}

impl SandboxSpec {
    /// The working directory, relative to the top of the checkout.
    pub fn relative_cwd(&self) -> &Path {
        self.checkout.cwd.strip_prefix(&self.checkout.root).unwrap_or("".as_ref())
    }
}
