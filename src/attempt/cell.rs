//! A live confinement: an engine, the init that it started, and whatever they start in turn.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::evidence::Settlement;
use super::gate::{self, Subject, Verdict};
use super::line::{Gated, Line};
use super::roster::{Part, Roster};
use super::scan::{Members, Namespace};
use crate::engine::launcher::Launcher;
use crate::engine::{self, Tools};
use crate::error::{Context, Error, Result};
use crate::frames::Frame;
use crate::host::{namespaces, process};
use crate::init::wire::Report;
use crate::limits::cgroup::Cgroup;
use crate::limits::scope::Systemd;
use crate::plan::{Isolation, Plan};

const INIT_PATIENCE: Duration = Duration::from_secs(2);

/// The scope that holds a confinement.
#[derive(Clone)]
pub struct Scope {
    pub systemd: Systemd,
    pub unit: String,
}

pub struct Cell {
    launcher: Launcher,
    init: PathBuf,
    scope: Option<Scope>,
    roster: Arc<Roster>,
    members: Members,
    isolation: Isolation,
    line: Option<Arc<Line>>,
}

impl Cell {
    /// Starts the launcher, which waits for [`Self::start`]. From here on, [`Self::kill`] is owed.
    pub fn new(
        plan: &Plan,
        init: PathBuf,
        scope: Option<Scope>,
        roster: Arc<Roster>,
    ) -> Result<Self> {
        let at_once = (!engine::of(plan.engine).starts_heavy()).then_some(&plan.limits);
        let wrapper = scope.as_ref().map(|scope| scope.systemd.run(&scope.unit, at_once));
        let launcher = Launcher::spawn(&init, wrapper, None)?;
        Ok(Self {
            launcher,
            init,
            scope,
            roster,
            members: Members::default(),
            isolation: plan.engine.isolation(),
            line: None,
        })
    }

    pub async fn start(&mut self, plan: &Plan, tools: &Tools) -> Result<()> {
        match self.isolation {
            Isolation::Shared => {
                self.members.holder = self.roster.add(Part::Holder, self.launcher.pid())?
            }
            _ => drop(self.roster.add(Part::Engine, self.launcher.pid())?),
        }
        self.launcher.send(engine::of(plan.engine).steps(plan, tools)?).await;
        Ok(())
    }

    /// Waits for init, and takes hold of all that settlement will need.
    pub async fn ready(&mut self, plan: &Plan) -> Result<Arc<Line>> {
        let mut engine =
            process::Handle::open(self.launcher.pid()).context("cannot watch the engine")?;
        let init = loop {
            let next = tokio::select! {
                biased;
                next = self.launcher.next() => next?,
                Some(_) = async { Some(engine.as_ref()?.ended().await) } => {
                    engine = None;
                    // The helpers of an engine that died would hold the line open for ever.
                    if !self.launcher.reap() {
                        self.members.kill(Settlement::default()).await.context("cannot scan /proc")?;
                    }
                    continue;
                }
            };
            match next {
                Some((Report::Entered, frame)) if self.members.engine.is_none() => {
                    self.hold_namespace(frame)?
                }
                Some((Report::Ready { .. }, frame)) => break frame.sender.unwrap_or_default(),
                _ => {
                    let complaint = self.launcher.complaint().await;
                    return Err(Error::new(format!("the {} engine did not start", plan.engine))
                        .remedy(namespaces::engine_remedy(&complaint))
                        .because(complaint));
                }
            }
        };
        self.members.init = self.roster.add(Part::Init, init)?;
        self.members.inside = Namespace::around(init);
        let parent = process::stat(init).context("cannot read init")?.map(|stat| stat.ppid);
        if let Some(helper) =
            parent.filter(|pid| *pid != self.launcher.pid() && self.members.is_helper(*pid))
        {
            self.roster.add(Part::Engine, helper)?;
        }
        if let Some(scope) = &self.scope {
            let listing =
                std::fs::read_to_string(format!("/proc/{init}/cgroup")).unwrap_or_default();
            // Any other cgroup holds bystanders, and the gate is about to refuse it.
            self.members.cgroup =
                Cgroup::read(&listing).filter(|group| group.is_scope(&scope.unit));
            if engine::of(plan.engine).starts_heavy() {
                self.tighten(scope, plan).await?;
            }
        }
        Ok(self.line.insert(Line::open(self.launcher.line.clone(), plan)).clone())
    }

    fn hold_namespace(&mut self, mut entered: Frame) -> Result<()> {
        let held = entered.fds.pop().map(|fd| Namespace::hold("user", fd.into())).transpose();
        self.members.engine = held.context("cannot hold the launcher's namespace")?;
        Ok(())
    }

    /// Has init add what the engine leaves to it. `ports` are those of the host that stay open.
    pub async fn confine(&self, plan: &Plan, line: &Line, ports: &[u16]) -> Result<()> {
        let engine = engine::of(plan.engine);
        if !engine.leaves_filter_to_init() {
            return Ok(());
        }
        line.confine(crate::seccomp::program(plan.seccomp), engine.ruleset(plan, ports)?).await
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
            false => {
                Err(Error::new("cannot set the limits")
                    .because(String::from_utf8_lossy(&done.stderr)))
            }
        }
    }

    pub fn gate(&self, plan: &Plan, tools: &Tools, worker: &Gated) -> Verdict {
        let subject = Subject {
            init: self.members.init.as_ref().map(|init| init.pid),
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
        self.members.pids().unwrap_or_default()
    }

    pub fn oom_kills(&self) -> u64 {
        self.members.cgroup.as_ref().map_or(0, Cgroup::oom_kills)
    }

    /// A scan that fails here is made good by the one in [`Self::kill`].
    pub async fn terminate(&self, grace: Duration, hurry: impl Future<Output = ()>) -> Settlement {
        if let Some(line) = &self.line {
            let _ = timeout(
                INIT_PATIENCE,
                line.set_deadline(None, grace.saturating_add(INIT_PATIENCE)),
            )
            .await;
        }
        let (Isolation::Sandbox, Some(line)) = (self.isolation, &self.line) else {
            return self.members.terminate(grace, hurry).await.unwrap_or_default();
        };
        // The host cannot address a sandbox's processes, so this courtesy is init's. The kill is not.
        let mut settlement = Settlement::default();
        let wind_down = async {
            let ask = async {
                settlement.terminated = line.signal_all(libc::SIGTERM).await;
                settlement.killed = line.signal_all(libc::SIGCONT).await;
            };
            // A short grace period is the worker's, and must not be spent on reaching init.
            let _ = timeout(INIT_PATIENCE, ask).await;
            let wait = async {
                while settlement.killed > 0 {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    settlement.killed = line.signal_all(0).await;
                }
            };
            let _ = timeout(grace, wait).await;
        };
        tokio::select! { () = wind_down => {}, () = hurry => {} }
        settlement
    }

    pub async fn kill(mut self, so_far: Settlement) -> Result<Settlement> {
        if self.members.holder.is_none() {
            self.launcher.handle.signal(rustix::process::Signal::KILL);
            // After an early stop its report is unread, and its children are known by nothing else.
            if self.members.engine.is_none()
                && let Ok(Ok(Some((Report::Entered, frame)))) =
                    timeout(INIT_PATIENCE, self.launcher.next()).await
            {
                self.hold_namespace(frame)?;
            }
        }
        let entries = self
            .roster
            .entries()
            .into_iter()
            .filter(|entry| matches!(entry.part, Part::Engine | Part::Command));
        self.members.recorded = entries.map(|entry| entry.identity).collect();
        let settlement = self.members.kill(so_far).await;
        self.launcher.reap();
        settlement.context("cannot scan /proc")
    }
}
