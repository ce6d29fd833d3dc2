//! Starts and destroys a sandbox on another host.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::address::{Address, Target};
use super::client::RemoteSandbox;
use super::cluster::{Needs, name_of};
use super::connection::Observers;
use super::enforcement::Enforcement;
use super::link::{self, Stream};
use super::protocol::RemoteRequest;
use super::recovery;
use super::route::Route;
use crate::base::{Context, Error, ErrorKind, Result, Size, dirs};
use crate::engine;
use crate::host::Host;
use crate::plan::{Isolation, Plan, Sources};
use crate::policy::{EngineKind, GrantSpec, Policy, preset};
use crate::record::remote::Allocation;
use crate::record::{
    AttemptOutcome, Evidence, Lifecycle, Limits, OutcomeKind, REFUSED_STATUS, Settlement,
};
use crate::sandbox::spec::PackedTree;
use crate::sandbox::{
    AttemptPaths, Backend, Location, RelayEnv, Sandbox, SandboxSpec, Setup, Stop, Stopper, Worker,
    files,
};
use crate::workspace::Placement;

/// Another host or a cluster, as `--remote` names it.
pub struct Remote {
    address: String,
    context: Context,
    /// Present once [`Location::recover`] has been called.
    peer: Option<Peer>,
}

impl Remote {
    pub fn new(address: &str, context: &Context) -> Self {
        Self { address: address.into(), context: context.clone(), peer: None }
    }
}

/// The other side of one attempt.
struct Peer {
    route: Arc<Route>,
    sandbox: Option<Arc<RemoteSandbox>>,
}

impl Peer {
    /// Disconnects. Only if the work `is_recorded` here is its pod or job removed.
    async fn close(&self, is_recorded: bool) {
        if let Some(sandbox) = &self.sandbox
            && !sandbox.leave(is_recorded).await
            && is_recorded
            && sandbox.was_settled().await
            && let Err(error) = recovery::clear_node(&self.route, &sandbox.paths).await
        {
            tracing::warn!(error = error.one_line(), "the node keeps a copy of the work");
        }
        if is_recorded && let Err(error) = self.route.release().await {
            tracing::warn!(error = error.one_line(), "the pod or the job is left to end by itself");
        }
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
        let (policy, root) = (&spec.policy, &spec.checkout.root);
        let route = Route::new(&self.address, &spec.paths.id, None, root, &self.context)?;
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
            cluster: route.scheduler(),
        };
        Ok(Box::new(RemoteBackend {
            peer: Peer { route: route.into(), sandbox: None },
            request,
            needs: Needs {
                memory: policy.limits.memory,
                cpus: policy.limits.cpus,
                namespaces: engine::capabilities(spec.engine).isolation != Isolation::Shared,
                node: None,
            },
            packed: spec.packed_workspace.clone(),
            paths: spec.paths.clone(),
            grant: grant.flatten(),
            limits: Limits::decide(&policy.limits, here.memory, Ok(()))?,
            observers: Observers::default(),
            enforcement: None,
            at_gate: None,
        }))
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn files_elsewhere(&self, id: &str) -> Option<String> {
        Some(match Address::parse(&self.address, &self.context).map(|address| address.target) {
            Ok(Target::Namespace(_)) => format!("the pod {}", name_of(id)),
            _ => format!("guests/{id} from immure's state there"),
        })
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
        let (checkout, allocation) = (evidence.checkout.as_ref(), evidence.allocation.clone());
        let route = Route::new(&self.address, &paths.id, allocation, checkout, &self.context)?;
        let Peer { route, sandbox } = self.peer.insert(Peer { route: route.into(), sandbox: None });
        if route.scheduler().is_some() && evidence.started.is_none() {
            return route.release().await.map(|()| scan);
        }
        let recovered = recovery::recover(route, paths, evidence, Observers::default(), sandbox);
        Ok(Settlement { reconciled: true, ..recovered.await? })
    }

    async fn close(&mut self, is_recorded: bool) {
        if let Some(peer) = &self.peer {
            peer.close(is_recorded).await;
        }
    }
}

struct RemoteBackend {
    peer: Peer,
    request: RemoteRequest,
    needs: Needs,
    packed: Option<PackedTree>,
    paths: AttemptPaths,
    grant: Option<GrantSpec>,
    /// As they were asked for. The other host says what it enforces.
    limits: Limits,
    observers: Observers,
    enforcement: Option<Enforcement>,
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
        evidence.remote = Some(self.peer.route.address.full.clone());
    }

    async fn launch(&mut self, setup: &mut Setup<'_>) -> Result<()> {
        setup.copy.begin()
    }

    async fn reach_gate(
        &mut self,
        setup: &mut Setup<'_>,
        stdio: [OwnedFd; 3],
    ) -> Result<Arc<dyn Sandbox>> {
        let (route, announce) = (self.peer.route.clone(), setup.announce.clone());
        let note = |allocation: &Allocation| {
            setup.evidence.allocation = Some(allocation.clone());
            // Without this, `reconcile` still finds the pod or the job by its name.
            let _ = (setup.save)(setup.evidence);
            if allocation.waiting.is_some() {
                announce(Lifecycle::Waiting { reason: allocation.waiting.clone() });
            }
        };
        route.allocate(&self.needs, route.address.wait, note).await?;
        // This blocks, and so would silence a link.
        setup.copy.finish()?;
        dirs::create_private(&self.paths.home)?;
        self.observers = Observers { registry: setup.registry.clone(), announce: Some(announce) };
        let sandbox = RemoteSandbox::connect(&route, &self.paths, self.observers.clone()).await?;
        self.peer.sandbox = Some(sandbox.clone());
        (self.request.terminal, self.request.ports) = (setup.terminal, setup.ports.clone());
        let start = async {
            let busy = |step| (setup.announce)(Lifecycle::Waiting { reason: Some(step) });
            let enforcement = sandbox.prepare(self.request.clone(), busy).await?;
            Ok((enforcement, sandbox.start(self.packed.as_ref()).await?))
        };
        let (enforcement, gate) = start.await.map_err(|error| self.refusal(error))?;
        (self.enforcement, self.at_gate) = (enforcement, Some((sandbox.clone(), gate, stdio)));
        Ok(sandbox)
    }

    async fn release(&mut self, setup: &mut Setup<'_>, relay: RelayEnv) -> Result<Worker> {
        let (sandbox, gate, stdio) = self.at_gate.take().expect("`reach_gate` came first");
        setup.record_running()?;
        let released = tokio::select! {
            biased;
            released = sandbox.release(gate, relay, stdio) => released.map_err(|error| self.refusal(error))?,
            () = setup.stopper.hurried() => None,
        };
        let lost = move || {
            let reason = sandbox.loss().map_or_else(link::lost, |loss| loss.error);
            AttemptOutcome::new(OutcomeKind::Lost, REFUSED_STATUS, Some(reason))
        };
        let stop = |outcome| Stop { outcome, grace: Some(Duration::ZERO) };
        let Some((started, mut worker)) = released else {
            let control = Arc::new(tokio::sync::mpsc::channel(1).0);
            return Ok(Worker { control, end: Box::pin(std::future::ready(stop(lost()))) });
        };
        let evidence = &mut *setup.evidence;
        evidence.learn(*started.evidence);
        // This host enforces these three, whatever the other says.
        let Limits { timeout, grace, logs, .. } = self.limits;
        evidence.limits = Limits { timeout, grace, logs, ..evidence.limits };
        for gap in self.enforcement.iter().flat_map(|found| found.record(&mut evidence.limits)) {
            evidence.hints.push(gap.clone());
            evidence.gaps.push(gap);
        }
        // The worker runs, so a failure here must not read as one of the start.
        let _ = setup.record_running();
        let _ = files::write_json(&self.paths.dir, files::PLAN, &started.plan);
        let _ = files::write_json(&self.paths.dir, files::SPEC, &started.spec);
        let control = Arc::new(worker.input.clone());
        let end = async move { stop(worker.outcome().await.unwrap_or_else(|_| lost())) };
        Ok(Worker { control, end: Box::pin(end) })
    }

    async fn destroy(
        &mut self,
        evidence: &mut Evidence,
        grace: Duration,
        stopper: &Stopper,
    ) -> Result<Settlement> {
        self.at_gate = None;
        let Peer { route, sandbox: connected } = &mut self.peer;
        let Some(sandbox) = connected.clone() else { return Ok(Settlement::default()) };
        let error = match sandbox.collect(evidence, grace, stopper.hurried()).await {
            Ok(settlement) => return Ok(settlement),
            // No worker ran, and the server ends the waiting process with the session.
            Err(_) if evidence.started.is_none() => return Ok(Settlement::default()),
            Err(error) => error,
        };
        match sandbox.loss() {
            Some(loss) if loss.is_answering => {
                sandbox.stop_copying().await;
                let observers = self.observers.clone();
                let recover = recovery::recover(route, &self.paths, evidence, observers, connected);
                tokio::select! {
                    recovered = recover => recovered,
                    () = stopper.hurried() => Err(loss.error),
                }
            }
            loss => {
                let error = loss.map_or(error, |loss| loss.error);
                let error =
                    error.within(format!("cannot settle the attempt on {}", route.address.name));
                Err(error
                    .remedy(format!("run `immure reconcile {}` once it can be reached", route.id)))
            }
        }
    }

    async fn close(&mut self, is_recorded: bool) {
        self.peer.close(is_recorded).await;
    }
}

impl RemoteBackend {
    /// An error of the start, as the other side's refusal or as the loss of the link.
    fn refusal(&self, error: Error) -> Error {
        match self.peer.sandbox.as_ref().and_then(|sandbox| sandbox.loss()) {
            Some(loss) => loss.error.remedy("run it again"),
            None => error.within(format!("{} refused", self.peer.route.address.name)),
        }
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
