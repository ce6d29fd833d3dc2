//! The attempt that the server runs for a client: where its files are, and how it is prepared.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::link;
use super::protocol::{RemoteRequest, Tree};
use crate::base::text::is_hex;
use crate::base::{ErrorKind, Result};
use crate::engine;
use crate::host::{Checkout, Host};
use crate::image::{Image, Images};
use crate::plan::Sources;
use crate::policy::{Loaded, Policy};
use crate::sandbox::backend::Location;
use crate::sandbox::files::SCRATCH;
use crate::sandbox::local::backend::Local;
use crate::sandbox::spec::Purpose;
use crate::sandbox::{AttemptPaths, RelayEnv, Sandbox, SandboxSpec, WorkspaceCopy};
use crate::store::{ResolvedPolicy, Store, lockdown};
use crate::supervisor::{PortServer, Prepared, RunContext};
use crate::workspace::{Mounts, Placement};

/// The directory of a client's files. It is apart from the attempt's, so that they outlive `rm` and
/// `gc` here.
pub fn directory(store: &Store, id: &str) -> Result<PathBuf> {
    check_id(id).map(|()| store.root().join("guests").join(id))
}

pub fn check_id(id: &str) -> Result<()> {
    match is_hex(id, 12) {
        true => Ok(()),
        false => Err(ErrorKind::InvalidInput.error("that is not an attempt's id")),
    }
}

pub fn place_of(store: &Store, id: &str, tree: Tree) -> Result<PathBuf> {
    let name = match tree {
        Tree::Workspace => "tree",
        Tree::Home => "home",
        Tree::Root => "root",
    };
    Ok(directory(store, id)?.join(name))
}

/// Finds or unpacks the image that a policy names. It blocks, so it is not for the event loop.
pub fn image(policy: &Policy, store: &Store, notice: &dyn Fn(String)) -> Result<Option<Image>> {
    lockdown::refuse_if_on(store)?;
    let get = |name| Images::open(&Host::read(store.context())?)?.get(name, notice);
    policy.image.as_deref().map(get).transpose()
}

/// Plans the sandbox that a client asks for, with the local backend.
pub fn prepare(request: &RemoteRequest, image: Option<Image>, store: &Store) -> Result<Prepared> {
    let (host, id) = (Host::read(store.context())?, &request.id);
    let engine = engine::choose(&request.policy, &request.waived)?;
    let (tree, home) = (place_of(store, id, Tree::Workspace)?, place_of(store, id, Tree::Home)?);
    // This is only where the worker sees its workspace. Nothing is there on this host.
    let usual = PathBuf::from("/workspace").join(&request.project);
    let root = request.policy.workspace_at.as_ref().map_or(usual.clone(), PathBuf::from);
    let target = if Local.placement(engine) == Placement::InPlace { &tree } else { &root }.clone();

    let open = |image: Image| image.open(&request.policy, None);
    let spec = SandboxSpec {
        image: image.map(open).transpose()?,
        purpose: Purpose::Work,
        packed_workspace: None,
        paths: AttemptPaths {
            workspace: tree.clone(),
            home,
            root: place_of(store, id, Tree::Root)?,
            ..store.paths(id, id)
        },
        checkout: Checkout { cwd: root.join(&request.within), root: root.clone(), is_git: false },
        // The client publishes ports on its own host.
        policy: Policy { publish: Vec::new(), ..request.policy.clone() },
        engine,
        waived: request.waived.clone(),
        command: request.command.clone(),
        interactive: request.terminal.is_some(),
        workspace: Mounts { tree, target, ..Mounts::default() },
        secrets: Vec::new(),
        model: request.model.clone(),
        authorities: request.authorities.clone(),
        mcp_servers: request.mcp_servers.clone(),
    };
    let sources = Sources::new(&host, &usual, spec.paths.dir.join(SCRATCH))?;
    let backend = Local.plan(&spec, &host, sources)?;
    let loaded = Loaded { policy: request.policy.clone(), files: Vec::new() };
    let run = RunContext {
        policy: ResolvedPolicy::new(loaded, &spec.checkout.cwd),
        spec,
        store: store.clone(),
        name: None,
        labels: Default::default(),
        copy: WorkspaceCopy::default(),
        resumed: None,
        forked: None,
        checkpoint_interval: None,
        no_checkpoints: Some(
            ErrorKind::Unsupported
                .error("this attempt's checkpoints are kept by its caller")
                .remedy("take one on the host that started it"),
        ),
        side_traffic: Vec::new(),
        certifier: None,
        has_own_budget: false,
        shared_budget: None,
        repository: None,
        ask: false,
        remove: false,
        gaps: Vec::new(),
    };
    Prepared::new(run, backend)
}

/// Hands the sandbox's ports to the client's relay.
pub struct ClientRelay {
    pub ports: Vec<u16>,
    pub at_gate: oneshot::Sender<Arc<dyn Sandbox>>,
    pub released: oneshot::Receiver<RelayEnv>,
}

#[async_trait(?Send)]
impl PortServer for ClientRelay {
    fn ports(&self) -> Vec<u16> {
        self.ports.clone()
    }

    async fn serve(self: Box<Self>, sandbox: Arc<dyn Sandbox>) -> Result<RelayEnv> {
        let _ = self.at_gate.send(sandbox);
        self.released.await.map_err(|_| link::lost())
    }
}
