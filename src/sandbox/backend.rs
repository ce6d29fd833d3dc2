//! The traits that separate an attempt's lifecycle from the host that it runs on.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::copy::WorkspaceCopy;
use super::files::AttemptPaths;
use super::process::{Command, Process, WindowSize, Worker};
use super::registry::ProcessRegistry;
use super::spec::SandboxSpec;
use super::stop::Stopper;
use crate::base::{Error, Result};
use crate::host::Host;
use crate::plan::{Plan, Sources};
use crate::policy::{EngineKind, GrantSpec};
use crate::record::{Evidence, Lifecycle, Limits, Settlement, State};
use crate::relay::WorkerNetwork;
use crate::workspace::Placement;

/// A host that can run sandboxes: this one, or one that `--remote` names.
#[async_trait]
pub trait Location: Send + Sync {
    /// How a workspace gets into a sandbox of `engine`.
    fn placement(&self, engine: EngineKind) -> Placement;

    /// The engine that confines git on this host, for an attempt that uses `engine`.
    fn helper_engine(&self, engine: EngineKind) -> EngineKind;

    /// Plans a sandbox and starts nothing.
    fn plan(&self, spec: &SandboxSpec, host: &Host, sources: Sources) -> Result<Box<dyn Backend>>;

    /// Whether the worker runs on another host.
    fn is_remote(&self) -> bool {
        false
    }

    /// Where a live worker's files are, if they are not in this host's store.
    fn files_elsewhere(&self, _id: &str) -> Option<String> {
        None
    }

    /// Ends what a dead supervisor left there. `scan` is the result of the scan of this host.
    async fn recover(
        &mut self,
        _: &AttemptPaths,
        _: &mut Evidence,
        scan: Settlement,
    ) -> Result<Settlement> {
        Ok(scan)
    }

    /// Follows [`Self::recover`], as [`Backend::close`] follows [`Backend::destroy`].
    async fn close(&mut self, _is_recorded: bool) {}
}

/// Starts and destroys one sandbox. The supervisor calls the methods in the order given here, and
/// calls `destroy` and `close` however far the start got.
#[async_trait(?Send)]
pub trait Backend {
    /// Absent if another host makes the plan.
    fn plan(&self) -> Option<&Plan>;

    /// The grants that the agent's preset needs.
    fn grants(&self) -> &[GrantSpec];

    /// Lines that the user should read before the worker starts.
    fn notes(&self) -> &[String] {
        &[]
    }

    /// Checks the pins of the engine's tools, and installs them on the first run.
    fn check_tools(&mut self) -> Result<()> {
        Ok(())
    }

    fn limits(&self) -> &Limits;

    /// Adds what is known before the start to the first record.
    fn describe(&self, evidence: &mut Evidence);

    /// Begins the workspace copy and the engine's start, and waits for neither.
    async fn launch(&mut self, setup: &mut Setup<'_>) -> Result<()>;

    /// Returns once a process with the streams `stdio` has passed the gate.
    async fn reach_gate(
        &mut self,
        setup: &mut Setup<'_>,
        stdio: [OwnedFd; 3],
    ) -> Result<Arc<dyn Sandbox>>;

    /// Calls [`Setup::record_running`], and then has that process become the worker.
    async fn release(&mut self, setup: &mut Setup<'_>, relay: RelayEnv) -> Result<Worker>;

    /// Resolves only if the running worker passes a disk limit.
    async fn disk_limit_exceeded(&self) -> Error {
        std::future::pending().await
    }

    /// What the kernel shows of the limits. Call it before [`Self::destroy`].
    fn limits_met(&self) -> LimitsMet {
        LimitsMet::default()
    }

    fn ran_out_of_memory(&self) -> bool {
        false
    }

    /// Ends every process, after `grace` unless `stopper` cuts that short, and scans for survivors.
    async fn destroy(
        &mut self,
        evidence: &mut Evidence,
        grace: Duration,
        stopper: &Stopper,
    ) -> Result<Settlement>;

    fn disk_limit_exceeded_at_end(&self) -> Option<Error> {
        None
    }

    /// Whether the home is known to hold only what immure put there.
    fn home_is_untouched(&self) -> bool {
        false
    }

    /// Disconnects. Only with `is_recorded` may another host drop its copy of the work.
    async fn close(&mut self, _is_recorded: bool) {}
}

/// The limits that a worker is known to have run into.
#[derive(Debug, Clone, Copy, Default)]
pub struct LimitsMet {
    pub pids: bool,
    pub tmp: bool,
}

/// A sandbox that has passed the gate.
#[async_trait]
pub trait Sandbox: WorkerNetwork {
    /// Starts another process beside the worker.
    async fn spawn(&self, command: Command, stdio: [OwnedFd; 3]) -> Result<Process>;

    /// Tells the sandbox that [`Self::pause`] may follow, or no longer.
    async fn allow_pause(&self, _is_allowed: bool) {}

    /// Stops every process inside, for as long as the result lives. It blocks.
    fn pause(&self) -> io::Result<Box<dyn Send>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Waits until each close of a connection so far has been passed on.
    async fn catch_up(&self) {}

    /// Makes the workspace on this host show what the worker has written so far.
    async fn fetch_workspace(&self) -> Result<()> {
        Ok(())
    }

    /// If the worker is elsewhere, makes its files on this host show one moment of it.
    async fn fetch_for_checkpoint(&self) -> Result<Option<HeldCopy>> {
        Ok(None)
    }
}

/// Files that were fetched from another host.
pub struct HeldCopy {
    /// How long the worker was paused for them.
    pub paused: Duration,
    /// Keeps them as they are, for as long as it lives.
    pub hold: Box<dyn Send>,
}

/// Tells those who follow an attempt of a step in its life.
pub type Announce = Arc<dyn Fn(Lifecycle) + Send + Sync>;

/// What the supervisor lends a backend during the start.
pub struct Setup<'a> {
    pub evidence: &'a mut Evidence,
    pub copy: &'a mut WorkspaceCopy,
    pub registry: Arc<ProcessRegistry>,
    /// The size of the worker's terminal, and whether standard error goes there too.
    pub terminal: Option<(WindowSize, bool)>,
    /// The ports inside that the relay is about to listen on.
    pub ports: Vec<u16>,
    pub announce: Announce,
    pub stopper: Stopper,
    pub save: &'a dyn Fn(&Evidence) -> Result<()>,
}

impl Setup<'_> {
    /// Stores the evidence as running. After a crash, the worker's files then count as work.
    pub fn record_running(&mut self) -> Result<()> {
        (self.evidence.state, self.evidence.started) = (State::Running, Some(Timestamp::now()));
        (self.save)(self.evidence)
    }
}

/// How the worker finds the relay.
#[derive(Serialize, Deserialize)]
pub struct RelayEnv {
    pub variables: BTreeMap<String, String>,
    /// The loopback URL of the grant that leads to the agent's model.
    pub model_url: Option<String>,
    /// Settings files for the home.
    pub home_files: Vec<(std::path::PathBuf, Vec<u8>)>,
    /// The grants, as `immure grants` lists them inside.
    pub grants: String,
}
