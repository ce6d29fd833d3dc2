//! Starts and destroys a sandbox on another host.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::client::RemoteSandbox;
use super::link::Stream;
use super::protocol::RemoteRequest;
use super::ssh;
use crate::base::{Context, ErrorKind, Result, ResultExt, Size, dirs};
use crate::engine;
use crate::host::Host;
use crate::plan::{Plan, Sources};
use crate::policy::{EngineKind, GrantSpec, Policy, preset};
use crate::record::{AttemptOutcome, Evidence, Limits, Settlement};
use crate::sandbox::{
    AttemptPaths, Backend, Location, ProcessRole, RelayEnv, Sandbox, SandboxSpec, Setup, Stop,
    Stopper, Worker, files,
};
use crate::workspace::Placement;

/// Another host, by the name that `ssh` knows.
pub struct Remote {
    host: String,
    context: Context,
    connection: Option<Arc<RemoteSandbox>>,
}

impl Remote {
    pub fn new(host: &str, context: &Context) -> Self {
        Self { host: host.into(), context: context.clone(), connection: None }
    }
}

#[async_trait]
impl Location for Remote {
    fn placement(&self, _: EngineKind) -> Placement {
        Placement::Portable
    }

    fn helper_engine(&self, _: EngineKind) -> EngineKind {
        engine::DEFAULT
    }

    fn plan(&self, spec: &SandboxSpec, here: &Host, _: Sources) -> Result<Box<dyn Backend>> {
        ssh::check_host(&self.host)?;
        let (policy, root) = (&spec.policy, &spec.checkout.root);
        let choose = |name: &String| preset::choose(name, root, policy, &self.context);
        let (grant, model) = policy.agent.as_ref().map(choose).transpose()?.unzip();
        let request = RemoteRequest {
            id: spec.paths.id.clone(),
            project: root.file_name().unwrap_or_default().to_string_lossy().into(),
            within: spec.relative_cwd().into(),
            policy: for_the_other_host(spec, &self.context)?,
            model,
            authorities: spec.authorities.clone(),
            mcp_servers: spec.mcp_servers.clone(),
            command: spec.command.clone(),
            waived: spec.waived.clone(),
            terminal: None,
            ports: Vec::new(),
        };
        Ok(Box::new(RemoteBackend {
            remote: Self::new(&self.host, &self.context),
            request,
            checkout: root.clone(),
            paths: spec.paths.clone(),
            grant: grant.flatten(),
            limits: Limits::decide(&policy.limits, here.memory, Ok(()))?,
            at_gate: None,
        }))
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn files_elsewhere(&self, id: &str) -> Option<String> {
        Some(format!("guests/{id} from immure's state there"))
    }

    async fn recover(
        &mut self,
        paths: &AttemptPaths,
        evidence: &mut Evidence,
        scan: Settlement,
    ) -> Result<Settlement> {
        if !scan.survivors.is_empty() {
            return Ok(scan);
        }
        let checkout = evidence.checkout.as_ref();
        let sandbox = RemoteSandbox::connect(&self.host, checkout, paths, &self.context).await?;
        let sandbox = self.connection.insert(sandbox);
        let collected = sandbox.collect(evidence, Duration::ZERO, std::future::pending()).await?;
        Ok(Settlement { reconciled: true, ..collected })
    }

    async fn close(&mut self, is_recorded: bool) {
        if let Some(sandbox) = &self.connection {
            sandbox.leave(is_recorded).await;
        }
    }
}

struct RemoteBackend {
    /// Has a connection from when the other host holds something of this attempt.
    remote: Remote,
    request: RemoteRequest,
    checkout: PathBuf,
    paths: AttemptPaths,
    grant: Option<GrantSpec>,
    /// As they were asked for. The other host says what it enforces.
    limits: Limits,
    at_gate: Option<(Arc<RemoteSandbox>, Stream, [OwnedFd; 3])>,
}

#[async_trait(?Send)]
impl Backend for RemoteBackend {
    fn plan(&self) -> Option<&Plan> {
        None
    }

    fn grants(&self) -> &[GrantSpec] {
        self.grant.as_slice()
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn describe(&self, evidence: &mut Evidence) {
        evidence.remote = Some(self.remote.host.clone());
    }

    async fn launch(&mut self, setup: &mut Setup<'_>) -> Result<()> {
        setup.copy.begin()
    }

    async fn reach_gate(
        &mut self,
        setup: &mut Setup<'_>,
        stdio: [OwnedFd; 3],
    ) -> Result<Arc<dyn Sandbox>> {
        let Remote { host, context, connection } = &mut self.remote;
        let sandbox = RemoteSandbox::connect(host, &self.checkout, &self.paths, context).await?;
        if let Some(pid) = sandbox.ssh_pid().await {
            setup.registry.add(ProcessRole::Engine, pid as i32)?;
        }
        let refused = || format!("{host} refused");
        (self.request.terminal, self.request.ports) = (setup.terminal, setup.ports.clone());
        sandbox.prepare(self.request.clone()).await.with_context(refused)?;
        setup.copy.finish()?;
        dirs::create_private(&self.paths.home)?;
        let gate = connection.insert(sandbox.clone()).start().await.with_context(refused)?;
        self.at_gate = Some((sandbox.clone(), gate, stdio));
        Ok(sandbox)
    }

    async fn release(&mut self, setup: &mut Setup<'_>, relay: RelayEnv) -> Result<Worker> {
        let (sandbox, gate, stdio) = self.at_gate.take().expect("`reach_gate` came first");
        setup.record_running()?;
        let released = sandbox.release(gate, relay, stdio).await;
        let (started, mut worker) =
            released.with_context(|| format!("{} refused", self.remote.host))?;
        setup.evidence.learn(*started.evidence);
        // This host enforces these three, whatever the other says.
        let Limits { timeout, grace, logs, .. } = self.limits;
        setup.evidence.limits = Limits { timeout, grace, logs, ..setup.evidence.limits };
        setup.record_running()?;
        files::write_json(&self.paths.dir, files::PLAN, &started.plan)?;
        files::write_json(&self.paths.dir, files::SPEC, &started.spec)?;
        let control = Arc::new(worker.input.clone());
        let end = async move {
            let lost = |_| AttemptOutcome::lost("the link was lost");
            Stop {
                outcome: worker.outcome().await.unwrap_or_else(lost),
                grace: Some(Duration::ZERO),
            }
        };
        Ok(Worker { control, end: Box::pin(end) })
    }

    async fn destroy(
        &mut self,
        evidence: &mut Evidence,
        grace: Duration,
        stopper: &Stopper,
    ) -> Result<Settlement> {
        self.at_gate = None;
        let Some(sandbox) = &self.remote.connection else { return Ok(Settlement::default()) };
        let collected = sandbox.collect(evidence, grace, stopper.hurried()).await;
        collected.with_context(|| format!("cannot settle the attempt on {}", self.remote.host))
    }

    async fn close(&mut self, is_recorded: bool) {
        self.remote.close(is_recorded).await;
    }
}

/// The policy to send. Grants, relay settings and globs stay here, and other paths name that host's
/// files.
fn for_the_other_host(spec: &SandboxSpec, context: &Context) -> Result<Policy> {
    let mut policy = Policy {
        grant: Vec::new(),
        relay: Default::default(),
        budget: None,
        engine: Some(spec.engine),
        ..spec.policy.clone()
    };
    (policy.filesystem.hide, policy.filesystem.include) = Default::default();
    policy.limits.logs = Some(Size(0));
    let files = &policy.filesystem;
    let image = policy.image.iter().map(std::path::PathBuf::from);
    let mut paths =
        files.read.iter().chain(&files.write).chain(&files.scratch).cloned().chain(image);
    if let Some(path) = paths.find(|path| path.starts_with(&spec.checkout.root)) {
        return Err(ErrorKind::InvalidInput
            .error(format!("{} cannot be used with --remote", path.display()))
            .because("paths name files of the other host, and this one is in the checkout")
            .remedy("bring it along with --include GLOB"));
    }
    for name in std::mem::take(&mut policy.env.pass) {
        let value = context.variable(&name).and_then(OsStr::to_str).ok_or_else(|| {
            ErrorKind::InvalidInput
                .error(format!("cannot pass the variable {name}"))
                .because("it is not set on the host, or is not UTF-8")
                .remedy(format!("give a value with --env {name}=VALUE"))
        })?;
        policy.env.set.entry(name).or_insert(value.into());
    }
    Ok(policy)
}
