//! A live confinement: an engine, the init that it started, and whatever they start in turn.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::evidence::Settlement;
use super::gate::{self, Observed, Passed};
use super::line::{Gated, Line};
use super::roster::{Part, Roster};
use super::scan::{Members, Namespace};
use crate::engine::launcher::Launcher;
use crate::engine::{self, Tools};
use crate::error::{Context, Error, Result};
use crate::host::{namespaces, process};
use crate::init::wire::Report;
use crate::limits::cgroup::Cgroup;
use crate::limits::scope::Systemd;
use crate::plan::Plan;

/// The scope that holds a confinement.
#[derive(Clone)]
pub struct Scope {
    pub systemd: Systemd,
    pub unit: String,
}

pub struct Cell {
    launcher: Launcher,
    scope: Option<Scope>,
    roster: Arc<Roster>,
    members: Members,
}

impl Cell {
    /// Starts the launcher, which waits for [`Self::start`]. From here on, [`Self::kill`] is owed.
    pub fn new(
        plan: &Plan,
        state: &Path,
        scope: Option<Scope>,
        roster: Arc<Roster>,
    ) -> Result<Self> {
        let at_once = (!engine::of(plan.engine).starts_heavy()).then_some(&plan.limits);
        let wrapper = scope.as_ref().map(|scope| scope.systemd.run(&scope.unit, at_once));
        let launcher = Launcher::spawn(&crate::init::install(state)?, wrapper, None)?;
        Ok(Self { launcher, scope, roster, members: Members::default() })
    }

    pub async fn start(&mut self, plan: &Plan, tools: &Tools) -> Result<()> {
        self.roster.add(Part::Engine, self.launcher.pid())?;
        self.launcher.send(engine::of(plan.engine).steps(plan, tools)?).await;
        Ok(())
    }

    /// Waits for init, and takes hold of all that settlement will need.
    pub async fn ready(&mut self, plan: &Plan) -> Result<Arc<Line>> {
        let init = loop {
            match self.launcher.next().await? {
                Some((Report::Entered, mut frame)) if self.members.engine.is_none() => {
                    let held =
                        frame.fds.pop().map(|fd| Namespace::hold("user", fd.into())).transpose();
                    self.members.engine = held.context("cannot hold the launcher's namespace")?;
                }
                Some((Report::Ready, frame)) => break frame.sender.unwrap_or_default(),
                _ => {
                    let complaint = self.launcher.complaint().await;
                    return Err(Error::new(format!("the {} engine did not start", plan.engine))
                        .remedy(namespaces::engine_remedy(&complaint))
                        .because(complaint));
                }
            }
        };
        self.members.init = self.roster.add(Part::Init, init)?;
        self.members.inside = Namespace::of(init, "pid").ok();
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
        Ok(Line::open(self.launcher.line.clone(), plan))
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

    pub fn gate(&self, plan: &Plan, worker: &Gated) -> (Option<Observed>, Result<Passed>) {
        let init = self.members.init.as_ref().map(|init| init.pid);
        gate::check(plan, init, worker.pid, self.scope.as_ref().map(|scope| scope.unit.as_str()))
    }

    pub fn oom_kills(&self) -> u64 {
        self.members.cgroup.as_ref().map_or(0, Cgroup::oom_kills)
    }

    /// A scan that fails here is made good by the one in [`Self::kill`].
    pub async fn terminate(&self, grace: Duration, hurry: impl Future<Output = ()>) -> Settlement {
        self.members.terminate(grace, hurry).await.unwrap_or_default()
    }

    pub async fn kill(mut self, so_far: Settlement) -> Result<Settlement> {
        self.launcher.handle.signal(rustix::process::Signal::KILL);
        let entries = self.roster.entries().into_iter().filter(|entry| entry.part != Part::Init);
        self.members.recorded = entries.map(|entry| entry.identity).collect();
        let settlement = self.members.kill(so_far).await;
        self.launcher.reap();
        settlement.context("cannot scan /proc")
    }
}
