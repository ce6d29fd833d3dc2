//! Starts and destroys a sandbox on this host.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::container::Container;
use super::disk::DiskWatch;
use super::gate::Verdict;
use super::init_client::Gated;
use super::mount_points::{self, Home};
use super::plan::LocalPlan;
use super::ports::PortForwarder;
use super::sandbox::LocalSandbox;
use super::trust;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt};
use crate::engine::launcher::Launcher;
use crate::engine::{self, Tools};
use crate::host::Host;
use crate::plan::{Isolation, Plan, Role, Sources, oci};
use crate::policy::{Axis, EngineKind, GrantSpec};
use crate::record::{
    Assurance, AttemptOutcome, Evidence, Limits, OutcomeKind, REFUSED_STATUS, Settlement, evidence,
};
use crate::sandbox::backend::LimitsMet;
use crate::sandbox::backend::{Backend, Location, RelayEnv, Sandbox, Setup};
use crate::sandbox::files::{self, AttemptPaths};
use crate::sandbox::process::Worker;
use crate::sandbox::spec::{Purpose, SandboxSpec};
use crate::sandbox::stop::Stopper;
use crate::workspace;
use crate::workspace::Placement;

/// How long an engine may take to bring a process to the gate.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// With `--timeout`, the start may take that long and this much more.
const START_ALLOWANCE: Duration = Duration::from_secs(30);

/// This host.
pub struct Local;

impl Location for Local {
    fn placement(&self, engine: EngineKind) -> Placement {
        match engine::capabilities(engine).isolation {
            Isolation::Shared => Placement::InPlace,
            _ => Placement::Mounted,
        }
    }

    fn helper_engine(&self, engine: EngineKind) -> EngineKind {
        if engine::capabilities(engine).starts_heavy { engine::DEFAULT } else { engine }
    }

    fn plan(&self, spec: &SandboxSpec, host: &Host, sources: Sources) -> Result<Box<dyn Backend>> {
        Ok(Box::new(LocalBackend {
            local: LocalPlan::new(spec, host, sources)?,
            purpose: spec.purpose.clone(),
            paths: spec.paths.clone(),
            state: host.state.clone(),
            context: host.context.clone(),
            tools: Tools::default(),
            container: None,
            home: None,
            at_gate: None,
            disk: None,
        }))
    }
}

/// One sandbox on this host. The optional parts appear as the start goes on, so that `destroy` can
/// follow any step.
struct LocalBackend {
    local: LocalPlan,
    purpose: Purpose,
    paths: AttemptPaths,
    state: PathBuf,
    context: Context,
    tools: Tools,
    container: Option<Container>,
    home: Option<Home>,
    at_gate: Option<(Arc<LocalSandbox>, Gated)>,
    disk: Option<DiskWatch>,
}

#[async_trait(?Send)]
impl Backend for LocalBackend {
    fn plan(&self) -> Option<&Plan> {
        Some(&self.local.plan)
    }

    fn grants(&self) -> &[GrantSpec] {
        &self.local.agent.grants
    }

    fn notes(&self) -> &[String] {
        &self.local.notes
    }

    fn check_tools(&mut self) -> Result<()> {
        self.tools = Tools::check(self.local.plan.capabilities.tools, &self.context)?;
        Ok(())
    }

    fn limits(&self) -> &Limits {
        &self.local.plan.limits
    }

    fn describe(&self, evidence: &mut Evidence) {
        let LocalPlan { plan, agent, image, .. } = &self.local;
        evidence.command = evidence::words(&agent.argv);
        evidence.tools = self.tools.pinned.clone();
        evidence.image = image.as_ref().map(|image| image.id.clone());
        evidence.user = plan.inner_user.clone();
        evidence.gaps.splice(..0, [engine::of(plan.engine).gaps(plan), plan.gaps()].concat());
    }

    async fn launch(&mut self, setup: &mut Setup<'_>) -> Result<()> {
        let LocalPlan { plan, scope, .. } = &self.local;
        // Opening the relay has just installed init.
        let init = crate::init::path(&self.state);
        let container = Container::new(plan, init, scope.clone(), setup.registry.clone())?;
        let container = self.container.insert(container);
        setup.copy.begin()?;
        if mount_points::within(plan, Role::Workspace).next().is_some() {
            setup.copy.finish()?;
            mount_points::make_in_workspace(plan)?;
        }
        mount_points::make_scratch(plan)?;
        mount_points::make_root_layer(plan)?;
        self.home = Some(Home::populate(self.paths.home.clone(), plan)?);
        container.start(plan, &self.tools).await
    }

    async fn reach_gate(
        &mut self,
        setup: &mut Setup<'_>,
        stdio: [OwnedFd; 3],
    ) -> Result<Arc<dyn Sandbox>> {
        let plan = &self.local.plan;
        let container = self.container.as_mut().expect("`launch` came first");
        files::write_json(&self.paths.dir, files::SPEC, &oci::spec(plan)?)?;
        let reach = async {
            // Started now, so that it is ready by the time that init is.
            let has_namespaces = plan.capabilities.isolation == Isolation::Namespaces;
            let launcher = has_namespaces
                .then(|| Launcher::spawn(&crate::init::path(&self.state), None, None));
            let init = container.ready(plan).await?;
            let (network, mut resolver) = (container.network(), None);
            if let Some((network, launcher)) = network.as_ref().zip(launcher) {
                let set_up;
                (resolver, set_up) = network.set_up(launcher).await;
                let gap = |error: Error| {
                    format!("only the proxy may lead to a granted host: {}", error.one_line())
                };
                setup.evidence.gaps.extend(set_up.err().map(gap));
            }
            let ports = PortForwarder::new(plan, &init, &setup.ports, network, resolver).await;
            let ports = ports.context("cannot listen on the host's loopback")?;
            container.confine(plan, &init, &ports.host_ports()).await?;
            let worker = init.spawn(stdio, setup.terminal, None).await?;
            let Verdict { observed, reported, init_sha256, passed } =
                container.gate(plan, &self.tools, &worker);
            (setup.evidence.observed, setup.evidence.reported) = (observed, reported);
            setup.evidence.init_sha256 = init_sha256;
            Ok((
                Arc::new(LocalSandbox::new(
                    init,
                    ports,
                    passed?,
                    container.worker_processes(),
                    plan,
                )),
                worker,
            ))
        };
        let allowed = plan.limits.timeout.map(|timeout| timeout.0 + START_ALLOWANCE);
        let allowed = allowed.unwrap_or(START_TIMEOUT).min(START_TIMEOUT);
        let reached: Result<_> = tokio::time::timeout(allowed, reach).await.map_err(|_| {
            let what =
                format!("the {} engine did not start in {} s", plan.engine, allowed.as_secs());
            ErrorKind::Unsupported.error(what).remedy("run `immure doctor`")
        })?;
        Ok(self.at_gate.insert(reached?).0.clone())
    }

    async fn release(&mut self, setup: &mut Setup<'_>, relay: RelayEnv) -> Result<Worker> {
        let (LocalPlan { plan, agent, trust_stores, builder, .. }, paths) =
            (&mut self.local, &self.paths);
        let (sandbox, worker) = self.at_gate.take().expect("`reach_gate` came first");
        agent.fill(&relay.model_url.unwrap_or_default(), &relay.variables, &relay.grants);
        let own = [("IMMURE_ATTEMPT".to_owned(), paths.id.clone())];
        for (name, value) in agent.env.clone().into_iter().chain(relay.variables.clone()).chain(own)
        {
            plan.env.set(&name, value);
        }
        if let Some(builder) = builder {
            let seeds =
                relay.home_files.iter().chain(&*trust_stores).map(|(path, _)| path.as_path());
            let passed = relay.variables.keys().map(String::as_str).chain(trust::variables());
            agent.argv = builder.command(&mut plan.env, passed, seeds);
        }
        let home = self.home.as_mut().expect("`launch` came first");
        agent
            .home_files
            .iter()
            .chain(&*trust_stores)
            .chain(&relay.home_files)
            .try_for_each(|(path, bytes)| home.seed(path, bytes))?;
        files::write_json(&paths.dir, files::PLAN, plan)?;

        let mut trees = workspace::mounts::writable_dirs(&paths.workspace);
        trees.extend([paths.dir.join(files::SCRATCH), paths.root.clone()]);
        trees.extend(builder.as_ref().map(|builder| builder.store.clone()));
        let disk = DiskWatch::new(&self.state, paths.home.clone(), trees, &plan.limits);
        setup.evidence.limits.reserve = Some(self.disk.insert(disk).reserve);
        let assurance = |axis| match plan.capabilities.confines(axis) {
            false => Assurance::Waived,
            true if plan.capabilities.reported_axes.contains(&axis) => Assurance::Reported,
            true => Assurance::Observed,
        };
        setup.evidence.axes = Axis::ALL.iter().map(|axis| (*axis, assurance(*axis))).collect();
        setup.record_running()?;
        sandbox.release(worker, agent.argv.clone(), plan).await
    }

    async fn disk_limit_exceeded(&self) -> Error {
        match (&self.disk, &self.container) {
            (Some(disk), Some(container)) => disk.exceeded(|| container.pids()).await,
            _ => std::future::pending().await,
        }
    }

    fn limits_met(&self) -> LimitsMet {
        self.container.as_ref().map(Container::limits_met).unwrap_or_default()
    }

    fn ran_out_of_memory(&self) -> bool {
        self.container.as_ref().is_some_and(|container| container.oom_kills() > 0)
    }

    async fn destroy(
        &mut self,
        evidence: &mut Evidence,
        grace: Duration,
        stopper: &Stopper,
    ) -> Result<Settlement> {
        #[cfg(test_hooks)]
        engine::weaken::settlement(
            &mut self.container,
            evidence.observed.as_ref().map(|seen| seen.init_pid),
        );
        self.at_gate = None;
        let Some(container) = self.container.take() else { return Ok(Settlement::default()) };
        let so_far = match grace.is_zero() {
            true => Settlement::default(),
            false => container.terminate(grace, stopper.hurried()).await,
        };
        let settlement = container.kill(so_far).await?;
        let succeeded = evidence.started.is_some() && evidence.outcome().status == 0;
        if let (Purpose::Setup(take), true) =
            (&self.purpose, succeeded && settlement.survivors.is_empty())
        {
            let taken =
                self.home.as_mut().map_or(Ok(()), Home::unseed).and_then(|()| take(&self.paths));
            let failed =
                |error| AttemptOutcome::new(OutcomeKind::Refused, REFUSED_STATUS, Some(error));
            evidence.outcome = taken.err().map(failed).or(evidence.outcome.take());
        }
        Ok(settlement)
    }

    fn disk_limit_exceeded_at_end(&self) -> Option<Error> {
        self.disk.as_ref()?.exceeded_at_end()
    }

    fn home_is_untouched(&self) -> bool {
        self.home.as_ref().is_some_and(Home::is_untouched)
    }
}
