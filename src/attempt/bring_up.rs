//! Bringing a worker to the gate on this host, and letting it go.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;

use super::cell::Cell;
use super::disk::DiskWatch;
use super::doors::Doors;
use super::evidence::{self, Assurance, Evidence, Outcome};
use super::gate::{Passed, Verdict};
use super::here::Here;
use super::line::{Gated, Line};
use super::live::Stop;
use super::mount_points::{self, Home};
use super::session::{self, Place, Session, Steering};
use super::start::{Released, Starting};
use super::stored;
use crate::engine::{self, Tools};
use crate::error::{Context, Error, Result};
use crate::init::wire::Program;
use crate::plan::{Role, oci};
use crate::policy::Axis;
use crate::relay;

/// How long an engine may take to bring a process to the gate.
const LONGEST_START: Duration = Duration::from_secs(120);
/// With `--timeout`, the start may take that long and this much more.
const START_ALLOWANCE: Duration = Duration::from_secs(30);

struct AtGate {
    line: Arc<Line>,
    doors: Arc<Doors>,
    worker: Gated,
    passed: Passed,
}

impl Here {
    pub fn describe(&self, evidence: Evidence, tools: &Tools) -> Evidence {
        Evidence {
            command: evidence::words(&self.agent.argv),
            tools: tools.pinned.clone(),
            image: self.image.as_ref().map(|image| image.id.clone()),
            gaps: [engine::of(self.plan.engine).gaps(&self.plan), self.plan.gaps(), evidence.gaps]
                .concat(),
            ..evidence
        }
    }

    pub(super) async fn bring_up(
        mut self,
        starting: &mut Starting,
        tools: &Tools,
        stdio: [OwnedFd; 3],
    ) -> Result<Released> {
        let cell = Cell::new(
            &self.plan,
            // Opening the relay has just installed it.
            crate::init::path(starting.common.store.root()),
            self.scope.clone(),
            starting.roster.clone(),
        )?;
        starting.supervisor.cell = Some(cell);
        let mut home = self.lay_out(starting)?;
        starting.supervisor.cell()?.start(&self.plan, tools).await?;
        // The engine is starting now, and the paperwork is done meanwhile.
        starting.open_for_business()?;
        starting.stored().keep(stored::SPEC, &oci::spec(&self.plan)?)?;

        let timeout = self.plan.limits.timeout.map(|timeout| timeout.0 + START_ALLOWANCE);
        let patience = timeout.unwrap_or(LONGEST_START).min(LONGEST_START);
        let reached = tokio::time::timeout(patience, self.reach_gate(starting, tools, stdio)).await;
        let AtGate { line, doors, worker, passed } = reached.map_err(|_| {
            Error::new(format!(
                "the {} engine did not start in {} s",
                self.plan.engine,
                patience.as_secs()
            ))
            .remedy("run `immure doctor`")
        })??;

        let (variables, model_url) = match &mut starting.common.request.visit {
            Some(visit) => visit
                .meet_relay(doors.clone())
                .await
                .map(|release| (release.variables, release.model_url))?,
            None => {
                let variables =
                    starting.supervisor.live.relay.serve(doors.clone().opener()).await?;
                let model_url = starting.model_url(&variables);
                (variables, model_url)
            }
        };
        self.agent.fill(&model_url.unwrap_or_default());
        let own = [("IMMURE_ATTEMPT".to_owned(), starting.common.id.clone())];
        for (name, value) in self.agent.env.clone().into_iter().chain(variables).chain(own) {
            self.plan.env.set(&name, value);
        }
        self.agent.home_files.iter().try_for_each(|(path, bytes)| home.seed(path, bytes))?;
        starting.supervisor.home = Some(home);
        starting.stored().keep(stored::PLAN, &self.plan)?;
        starting.clear_for_release().await?;
        starting.supervisor.evidence.axes = self.axes().collect();
        let limits = &self.plan.limits;
        let disk = DiskWatch::new(starting.common.store.root(), self.home, self.trees, limits);
        starting.supervisor.evidence.limits.reserve = Some(disk.reserve);
        starting.supervisor.disk = Some(disk);
        starting.supervisor.record_running()?;
        if let Some(timeout) = limits.timeout {
            line.set_deadline(Some(timeout.0), timeout.0.saturating_add(limits.grace.0)).await;
        }

        let (env, cwd) = (self.plan.env, self.plan.cwd);
        let worker = worker
            .release(
                &passed,
                &Program { argv: self.agent.argv, env: env.entries(), cwd: cwd.clone() },
            )
            .await?;
        let session = Session {
            worker: Steering::Here(line.clone(), worker.id),
            place: Place::Here { line, doors, passed, env, cwd },
        };
        let end = async {
            match worker.exit.await {
                Ok(exit) if exit.is_overdue => Stop { outcome: Outcome::deadline(), grace: None },
                Ok(exit) => Stop {
                    outcome: Outcome::of_process(exit.status),
                    grace: exit.alone.then_some(Duration::ZERO),
                },
                Err(_) => Stop { outcome: Outcome::lost("init died"), grace: None },
            }
        };
        Ok((session, Box::pin(end)))
    }

    /// Makes every mount's source and mount point.
    fn lay_out(&self, starting: &mut Starting) -> Result<Home> {
        starting.begin_workspace()?;
        if mount_points::within(&self.plan, Role::Workspace).next().is_some() {
            starting.await_copy()?;
            mount_points::make_in_workspace(&self.plan)?;
        }
        mount_points::make_scratch(&self.plan)?;
        Home::furnish(self.home.clone(), &self.plan)
    }

    async fn reach_gate(
        &self,
        starting: &mut Starting,
        tools: &Tools,
        stdio: [OwnedFd; 3],
    ) -> Result<AtGate> {
        let wanted = match &starting.common.request.visit {
            Some(visit) => visit.order.doors.clone(),
            None => relay::doors(&starting.common.grants),
        };
        let cell = starting.supervisor.cell()?;
        let line = cell.ready(&self.plan).await?;
        let doors = Doors::new(&self.plan, &line, &wanted)
            .await
            .context("cannot listen on the host's loopback")?;
        cell.confine(&self.plan, &line, &doors.host_ports()).await?;
        let worker = line.spawn(stdio, starting.terminal.map(session::terminal)).await?;
        let Verdict { observed, reported, init_sha256, passed } =
            cell.gate(&self.plan, tools, &worker);
        (starting.supervisor.evidence.observed, starting.supervisor.evidence.reported) =
            (observed, reported);
        starting.supervisor.evidence.init_sha256 = init_sha256;
        starting.supervisor.passed_gate = passed.is_ok();
        Ok(AtGate { line, doors, worker, passed: passed? })
    }

    fn axes(&self) -> impl Iterator<Item = (Axis, Assurance)> + use<> {
        let engine = engine::of(self.plan.engine);
        let assurance =
            |axis| match (engine.axes().contains(axis), engine.reported_axes().contains(axis)) {
                (false, _) => Assurance::Waived,
                (true, true) => Assurance::Reported,
                (true, false) => Assurance::Observed,
            };
        Axis::value_variants().iter().map(move |axis| (*axis, assurance(axis)))
    }
}
