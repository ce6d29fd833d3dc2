//! The processes of one sandbox: an engine, the init that it started, and their descendants.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::gate::{self, Subject, Verdict};
use super::init_client::{Gated, InitClient};
use super::network::NetworkNamespace;
use super::process_set::{Namespace, ProcessSet};
use super::systemd::Systemd;
use crate::base::dirs;
use crate::base::frames::Frame;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::engine::launcher::Launcher;
use crate::engine::{self, Tools};
use crate::host::namespaces;
use crate::host::process::{self, Handle};
use crate::init::wire::{Ids, InitEvent};
use crate::plan::{Isolation, Plan};
use crate::record::{Cgroup, Settlement};
use crate::sandbox::backend::LimitsMet;
use crate::sandbox::registry::{ProcessRegistry, ProcessRole};
use crate::seccomp;

const INIT_TIMEOUT: Duration = Duration::from_secs(2);

/// The systemd scope that holds a sandbox.
#[derive(Clone)]
pub struct Scope {
    pub systemd: Systemd,
    pub unit: String,
}

pub struct Container {
    launcher: Launcher,
    init: PathBuf,
    scope: Option<Scope>,
    registry: Arc<ProcessRegistry>,
    processes: ProcessSet,
    isolation: Isolation,
    init_client: Option<Arc<InitClient>>,
}

impl Container {
    /// Starts the launcher, which waits for [`Self::start`]. The caller must later call
    /// [`Self::kill`].
    pub fn new(
        plan: &Plan,
        init: PathBuf,
        scope: Option<Scope>,
        registry: Arc<ProcessRegistry>,
    ) -> Result<Self> {
        let at_once = (!plan.capabilities.starts_heavy).then_some(&plan.limits);
        let wrapper = scope.as_ref().map(|scope| scope.systemd.run(&scope.unit, at_once));
        let launcher = Launcher::spawn(&init, wrapper, None)?;
        Ok(Self {
            launcher,
            init,
            scope,
            registry,
            processes: ProcessSet::default(),
            isolation: plan.capabilities.isolation,
            init_client: None,
        })
    }

    pub async fn start(&mut self, plan: &Plan, tools: &Tools) -> Result<()> {
        match self.isolation {
            Isolation::Shared => {
                self.processes.holder =
                    self.registry.add(ProcessRole::Holder, self.launcher.pid())?
            }
            _ => drop(self.registry.add(ProcessRole::Engine, self.launcher.pid())?),
        }
        self.launcher.send(engine::of(plan.engine).steps(plan, tools)?).await;
        Ok(())
    }

    /// Waits for init, and records the processes and namespaces that teardown will scan for.
    pub async fn ready(&mut self, plan: &Plan) -> Result<Arc<InitClient>> {
        let mut engine = Handle::open(self.launcher.pid()).context("cannot watch the engine")?;
        let init = loop {
            let next = tokio::select! {
                biased;
                next = self.launcher.next() => next?,
                Some(_) = async { Some(engine.as_ref()?.ended().await) } => {
                    engine = None;
                    // The helpers of an engine that died would hold the socket open for ever.
                    if !self.launcher.reap() {
                        self.processes.kill(Settlement::default()).await.context("cannot scan /proc")?;
                    }
                    continue;
                }
            };
            match next {
                Some((InitEvent::Entered, frame)) if self.processes.engine.is_none() => {
                    self.hold_namespace(frame)?
                }
                Some((InitEvent::Ready { .. }, frame)) => break frame.sender.unwrap_or_default(),
                _ => {
                    let stderr_tail = self.launcher.stderr_tail().await;
                    return Err(ErrorKind::Unsupported
                        .error(format!("the {} engine did not start", plan.engine))
                        .remedy(namespaces::engine_remedy(&stderr_tail))
                        .because(stderr_tail));
                }
            }
        };
        self.processes.init = self.registry.add(ProcessRole::Init, init)?;
        self.processes.inside = Namespace::around(init);
        let parent = process::stat(init).context("cannot read init")?.map(|stat| stat.ppid);
        if let Some(helper) =
            parent.filter(|pid| *pid != self.launcher.pid() && self.processes.is_helper(*pid))
        {
            self.registry.add(ProcessRole::Engine, helper)?;
        }
        if let Some(scope) = &self.scope {
            let listing =
                std::fs::read_to_string(format!("/proc/{init}/cgroup")).unwrap_or_default();
            // Any other cgroup holds bystanders, and the gate is about to refuse it.
            self.processes.cgroup =
                Cgroup::read(&listing).filter(|group| group.is_scope(&scope.unit));
            if plan.capabilities.starts_heavy {
                self.tighten(scope, plan).await?;
            }
        }
        Ok(self.init_client.insert(InitClient::open(self.launcher.socket.clone(), plan)).clone())
    }

    fn hold_namespace(&mut self, mut entered: Frame) -> Result<()> {
        let held = entered.fds.pop().map(|fd| Namespace::hold("user", fd.into())).transpose();
        self.processes.engine = held.context("cannot hold the launcher's namespace")?;
        Ok(())
    }

    /// The network namespace of init, if it has one that the host can enter.
    pub fn network(&self) -> Option<NetworkNamespace> {
        let init =
            self.processes.init.as_ref().filter(|_| self.isolation == Isolation::Namespaces)?;
        let file = std::fs::File::open(format!("/proc/{}/ns/net", init.pid)).ok()?;
        // If init still lives, the pid was its own during the open.
        init.open().ok()?.map(|_| NetworkNamespace { file: file.into(), init: self.init.clone() })
    }

    /// Has init add what the engine leaves to it. `ports` are those of the host that stay open.
    pub async fn confine(
        &self,
        plan: &Plan,
        init_client: &InitClient,
        ports: &[u16],
    ) -> Result<()> {
        if plan.capabilities.init_installs_filter {
            let ruleset = engine::of(plan.engine).ruleset(plan, ports)?;
            init_client.confine(seccomp::program(plan.init_filter()), ruleset).await?;
        }
        if let Some(user) = &plan.inner_user {
            let filters =
                plan.stacked_filters().into_iter().map(|one| seccomp::program(one).into());
            init_client
                .enable_users(Ids { uid: user.uid, gid: user.gid }, filters.collect())
                .await?;
        }
        Ok(())
    }

    async fn tighten(&self, scope: &Scope, plan: &Plan) -> Result<()> {
        self.launcher.handle.ended().await.context("cannot wait for the engine")?;
        let command = scope.systemd.tighten(&scope.unit, &plan.limits);
        let done = tokio::process::Command::from(command)
            .output()
            .await
            .context("cannot run systemctl")?;
        match done.status.success() {
            true => Ok(()),
            false => Err(ErrorKind::Unsupported
                .error("cannot set the limits")
                .because(String::from_utf8_lossy(&done.stderr))),
        }
    }

    pub fn gate(&self, plan: &Plan, tools: &Tools, worker: &Gated) -> Verdict {
        let subject = Subject {
            init: self.processes.init.as_ref().map(|init| init.pid),
            worker: worker.pid,
            inside: worker.inside.as_ref(),
            unit: self.scope.as_ref().map(|scope| scope.unit.as_str()),
            init_file: &self.init,
            tool: tools.pinned.first().map(|tool| tool.path.as_path()),
        };
        gate::check(plan, &subject)
    }

    /// The processes of the sandbox and its engine, by their ids on the host.
    pub fn pids(&self) -> Vec<i32> {
        self.processes.pids().unwrap_or_default()
    }

    pub fn worker_processes(&self) -> ProcessSet {
        self.processes.of_worker()
    }

    pub fn limits_met(&self) -> LimitsMet {
        let init = self.processes.init.as_ref().filter(|_| self.isolation == Isolation::Namespaces);
        let is_full = |tmp: &str| {
            let space =
                init.and_then(|init| dirs::space(format!("/proc/{}/root{tmp}", init.pid).as_ref()));
            space.is_some_and(|(free, _)| free == 0)
        };
        LimitsMet {
            pids: self.processes.cgroup.as_ref().is_some_and(|group| group.refused_forks() > 0),
            tmp: is_full("/tmp") || is_full("/dev/shm"),
        }
    }

    pub fn oom_kills(&self) -> u64 {
        self.processes.cgroup.as_ref().map_or(0, Cgroup::oom_kills)
    }

    /// Sends SIGTERM, and waits out `grace`. If its scan fails, [`Self::kill`] scans again.
    pub async fn terminate(&self, grace: Duration, hurry: impl Future<Output = ()>) -> Settlement {
        if let Some(init_client) = &self.init_client {
            let _ = timeout(
                INIT_TIMEOUT,
                init_client.set_deadline(None, grace.saturating_add(INIT_TIMEOUT)),
            )
            .await;
        }
        let (Isolation::OwnKernel, Some(init_client)) = (self.isolation, &self.init_client) else {
            return self.processes.terminate(grace, hurry).await.unwrap_or_default();
        };
        // Under gVisor, init sends SIGTERM. The host still sends SIGKILL.
        let mut settlement = Settlement::default();
        let wind_down = async {
            let ask = async {
                settlement.terminated = init_client.signal_all(libc::SIGTERM).await;
                settlement.killed = init_client.signal_all(libc::SIGCONT).await;
            };
            // A short grace period is the worker's, and must not be spent on reaching init.
            let _ = timeout(INIT_TIMEOUT, ask).await;
            let wait = async {
                while settlement.killed > 0 {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    settlement.killed = init_client.signal_all(0).await;
                }
            };
            let _ = timeout(grace, wait).await;
        };
        tokio::select! { () = wind_down => {}, () = hurry => {} }
        settlement
    }

    pub async fn kill(mut self, so_far: Settlement) -> Result<Settlement> {
        if self.processes.holder.is_none() {
            self.launcher.handle.signal(rustix::process::Signal::KILL);
            // After an early stop its report is unread, and its children are known by nothing else.
            if self.processes.engine.is_none()
                && let Ok(Ok(Some((InitEvent::Entered, frame)))) =
                    timeout(INIT_TIMEOUT, self.launcher.next()).await
            {
                self.hold_namespace(frame)?;
            }
        }
        let entries = self
            .registry
            .entries()
            .into_iter()
            .filter(|entry| matches!(entry.part, ProcessRole::Engine | ProcessRole::Command));
        self.processes.recorded = entries.map(|entry| entry.identity).collect();
        let settlement = self.processes.kill(so_far).await;
        self.launcher.reap();
        settlement.context("cannot scan /proc")
    }
}
