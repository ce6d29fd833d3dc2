//! Starting an attempt: its record, its confinement, the gate, and then the worker.

use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::watch;

use super::cell::Cell;
use super::client::pipe;
use super::doors::Doors;
use super::events::{Announcer, Happening, Lifecycle, Listener};
use super::evidence::{self, Assurance, Evidence, Outcome, OutcomeKind, REFUSED_STATUS, State};
use super::finish::{Running, Supervisor};
use super::gate::Verdict;
use super::line::Process;
use super::live::{Live, Phase, Session, Stopper};
use super::mount_points::{self, Home};
use super::prepare::Prepared;
use super::roster::{Part, Roster};
use super::stored::{self, Stored};
use super::{Confinement, control, lockdown, publish, resume};
use crate::engine::{self, Tools};
use crate::error::{Context, Error, Result};
use crate::host::process::Identity;
use crate::init::wire::Program;
use crate::plan::{Plan, Role, oci};
use crate::policy::{Axis, GrantSpec};
use crate::relay::{self, Relay};
use crate::terminal::WindowSize;

/// How long an engine may take to bring a process to the gate.
const LONGEST_START: Duration = Duration::from_secs(120);
/// With `--timeout`, the start may take that long and this much more.
const START_ALLOWANCE: Duration = Duration::from_secs(30);

/// How an attempt is joined to its caller.
pub struct Wiring {
    pub stdin: PipeReader,
    /// The size of the worker's terminal, and whether standard error goes there too.
    pub terminal: Option<(WindowSize, bool)>,
    /// The other end of `stdin`, for those who attach to a terminal.
    pub keyboard: Option<OwnedFd>,
    pub stopper: Stopper,
    pub listener: Listener,
}

/// Everything that [`Prepared::bring_up`] needs besides the supervisor.
struct Start {
    tools: Tools,
    roster: Arc<Roster>,
    stdin: Option<PipeReader>,
    terminal: Option<(WindowSize, bool)>,
    published: Vec<(u16, tokio::net::TcpListener)>,
    copying: Option<JoinHandle<Result<()>>>,
}

impl Prepared {
    /// Returns once the worker runs. After an error nothing runs, and a record is left only if the
    /// gate had something to say.
    pub async fn start(mut self, tools: Tools, wiring: Wiring) -> Result<Running> {
        let announcer = Announcer { attempt: self.id.clone(), listener: wiring.listener };
        let roster = Arc::new(Roster::in_directory(&self.store.dir_of(&self.id)));
        let evidence = self.first_evidence(&tools)?;
        let relay = self.open_relay(&evidence, &announcer, &roster).await?;
        let mut published = Vec::new();
        for port in &self.recipe.policy.publish {
            published.push((*port, publish::bind(*port).await?));
        }
        let (stored, lock) = self.store.create(&evidence)?;
        announcer.lifecycle(Lifecycle::Starting);
        let live = Arc::new(Live {
            relay,
            stopper: wiring.stopper.clone(),
            phase: watch::Sender::new(Phase::Starting),
            viewers: Default::default(),
            keyboard: wiring.keyboard,
        });
        let mut supervisor =
            Supervisor::new(stored, lock, evidence, live, announcer, self.request.remove);
        let (stdin, terminal) = (Some(wiring.stdin), wiring.terminal);
        let mut start = Start { tools, roster, stdin, terminal, published, copying: None };
        let (outcome, error) = tokio::select! {
            biased;
            stop = wiring.stopper.asked() => (stop.outcome, Error::new("stopped before the worker started")),
            started = self.bring_up(&mut supervisor, &mut start) => match started {
                Ok((worker, output)) => return Ok(Running::new(supervisor, worker, output)),
                Err(error) => (Outcome::new(OutcomeKind::Refused, REFUSED_STATUS, Some(error.clone())), error),
            },
        };
        let _ = joined(start.copying);
        supervisor.abandon(outcome, self.resumed.as_ref()).await;
        Err(error)
    }

    async fn bring_up(
        &mut self,
        supervisor: &mut Supervisor,
        start: &mut Start,
    ) -> Result<(Process, [PipeReader; 2])> {
        let stored = supervisor.stored.clone();
        let launcher =
            Cell::new(&self.plan, self.store.root(), self.scope.clone(), start.roster.clone())?;
        let cell = supervisor.cell.insert(launcher);
        let home = supervisor.home.insert(self.lay_out(&stored, start)?);
        cell.start(&self.plan, &start.tools).await?;

        // The engine is starting now, and the rest of the paperwork is done meanwhile.
        let socket = control::bind(&stored.dir())?;
        supervisor.control = Some(tokio::spawn(control::serve(socket, supervisor.live.clone())));
        keep(&stored, resume::RECIPE, &self.recipe)?;
        keep(&stored, stored::SPEC, &oci::spec(&self.plan)?)?;
        let [(stdout, output), (stderr, errors)] = [pipe()?, pipe()?];
        let stdin =
            start.stdin.take().ok_or_else(|| Error::new("the attempt was started twice"))?;
        let reach_gate = async {
            let line = cell.ready(&self.plan).await?;
            let doors = Doors::new(&self.plan, &line, &relay::doors(&self.grants())).await;
            let doors = doors.context("cannot listen on the host's loopback")?;
            cell.confine(&self.plan, &line, &doors.host_ports()).await?;
            let stdio = [stdin.into(), output.into(), errors.into()];
            let gated = line.spawn(stdio, start.terminal.map(control::terminal)).await?;
            let Verdict { observed, reported, passed } =
                cell.gate(&self.plan, &start.tools, &gated);
            (supervisor.evidence.observed, supervisor.evidence.reported) = (observed, reported);
            let passed = passed?;
            let variables = supervisor.live.relay.serve(doors.clone().opener()).await?;
            Ok::<_, Error>((line, gated, passed, doors, variables))
        };
        let timeout = self.plan.limits.timeout.map(|timeout| timeout.0 + START_ALLOWANCE);
        let patience = timeout.unwrap_or(LONGEST_START).min(LONGEST_START);
        let (line, gated, passed, doors, variables) =
            tokio::time::timeout(patience, reach_gate).await.map_err(|_| {
                Error::new(format!(
                    "the {} engine did not start in {} s",
                    self.plan.engine,
                    patience.as_secs()
                ))
                .remedy("run `immure doctor`")
            })??;

        let model = self.grants().into_iter().find(|grant| grant.id() == "model");
        let model_url = model.as_ref().and_then(url_variable).and_then(|name| variables.get(name));
        self.agent.fill(model_url.map_or("", String::as_str));
        let own = [("IMMURE_ATTEMPT".to_owned(), self.id.clone())];
        for (name, value) in self.agent.env.clone().into_iter().chain(variables).chain(own) {
            self.plan.env.set(&name, value);
        }
        self.agent.home_files.iter().try_for_each(|(path, bytes)| home.seed(path, bytes))?;
        keep(&stored, stored::PLAN, &self.plan)?;
        joined(start.copying.take())?;
        // `lockdown on` sets its switch and then lists attempts; this one was listed before now.
        lockdown::refuse_if_on(&self.store)?;
        // A stop that came during the copy gets its turn before the worker does.
        tokio::task::yield_now().await;

        supervisor.record_running(axes(&self.plan))?;
        let (env, cwd) = (self.plan.env.clone(), self.plan.cwd.clone());
        let program =
            Program { argv: self.agent.argv.clone(), env: env.entries(), cwd: cwd.clone() };
        let worker = gated.release(&passed, &program).await?;
        supervisor.announcer.lifecycle(Lifecycle::Running);
        for (port, listener) in start.published.drain(..) {
            tokio::spawn(publish::serve(listener, port, doors.clone()));
            supervisor.announcer.lifecycle(Lifecycle::Published { port });
        }
        supervisor.live.phase.send_replace(Phase::Running(Arc::new(Session {
            line,
            passed,
            env,
            cwd,
        })));
        Ok((worker, [stdout, stderr]))
    }

    /// Makes every mount's source and mount point, and starts copying the checkout.
    fn lay_out(&mut self, stored: &Stored, start: &mut Start) -> Result<Home> {
        if let Some(resumed) = &self.resumed {
            resumed.hand_over(stored, self.survey.is_none())?;
        }
        if let Some(survey) = self.survey.take() {
            let (dir, confinement) = (stored.workspace_dir(), Confinement::on(self.plan.engine));
            survey.scaffold(&dir)?;
            let copy =
                std::thread::Builder::new().spawn(move || survey.populate(&dir, &confinement));
            start.copying = Some(copy.context("cannot start copying the checkout")?);
        }
        if mount_points::within(&self.plan, Role::Workspace).next().is_some() {
            joined(start.copying.take())?;
            mount_points::make_in_workspace(&self.plan)?;
        }
        mount_points::make_scratch(&self.plan)?;
        Home::furnish(stored.dir().join(stored::HOME), &self.plan)
    }

    fn grants(&self) -> Vec<GrantSpec> {
        [&self.agent.grants[..], &self.recipe.policy.grant].concat()
    }

    async fn open_relay(
        &self,
        evidence: &Evidence,
        announcer: &Announcer,
        roster: &Arc<Roster>,
    ) -> Result<Relay> {
        let writable = self.plan.mounts.iter().filter(|mount| mount.role == Role::Write);
        let writable = writable.filter_map(|mount| mount.source().map(Into::into));
        let (announcer, roster) = (announcer.clone(), roster.clone());
        Relay::open(relay::Config {
            dir: self.store.dir_of(&self.id).join(stored::RELAY),
            attempt: evidence.name.clone().unwrap_or_else(|| self.id.clone()),
            checkout: self.checkout.root.clone(),
            forbidden: writable.chain([self.store.root().join("attempts")]).collect(),
            init: crate::init::install(self.store.root())?,
            grants: self.grants(),
            settings: self.recipe.policy.relay.clone(),
            ask: self.request.ask.then_some(relay::ASK_WAIT),
            inherit: self.resumed.as_ref().map(|resumed| resumed.stored.relay_dir()),
            on_event: Box::new(move |event| announcer.announce(Happening::Relay(event))),
            on_command: Box::new(move |pid| roster.add(Part::Command, pid as i32).map(drop)),
        })
        .await
    }

    fn first_evidence(&self, tools: &Tools) -> Result<Evidence> {
        Ok(Evidence {
            version: evidence::VERSION,
            id: self.id.clone(),
            name: self.request.name.clone().or_else(|| self.resumed.as_ref()?.name()),
            engine: self.plan.engine,
            state: State::Starting,
            outcome: None,
            command: self.agent.argv.iter().map(|word| word.to_string_lossy().into()).collect(),
            checkout: self.checkout.root.to_string_lossy().into(),
            created: Timestamp::now(),
            started: None,
            ended: None,
            immure: env!("CARGO_PKG_VERSION").into(),
            init_sha256: crate::init::SHA256.into(),
            tools: tools.pinned.clone(),
            image: self.image.as_ref().map(|image| image.id.clone()),
            policy_files: self.recipe.files.clone(),
            limits: self.plan.limits.clone(),
            supervisor: Identity::of(std::process::id() as i32).context("cannot read /proc")?,
            axes: Default::default(),
            observed: None,
            reported: None,
            gaps: [engine::of(self.plan.engine).gaps(&self.plan), self.plan.gaps()].concat(),
            settlement: None,
            relay: None,
            changes: None,
            size: None,
            resumed_from: self.resumed.as_ref().map(|resumed| resumed.stored.id().to_owned()),
            resumed_by: None,
        })
    }
}

fn url_variable(grant: &GrantSpec) -> Option<&String> {
    match &grant.kind {
        crate::policy::grant::GrantKind::Http(http) => http.url_env.as_ref(),
        _ => None,
    }
}

fn axes(plan: &Plan) -> impl Iterator<Item = (Axis, Assurance)> {
    let engine = engine::of(plan.engine);
    let assurance =
        |axis| match (engine.axes().contains(axis), engine.reported_axes().contains(axis)) {
            (false, _) => Assurance::Waived,
            (true, true) => Assurance::Reported,
            (true, false) => Assurance::Observed,
        };
    Axis::value_variants().iter().map(move |axis| (*axis, assurance(axis)))
}

fn keep(stored: &Stored, name: &str, value: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(value).with_context(|| format!("cannot encode {name}"))?;
    std::fs::write(stored.dir().join(name), bytes).with_context(|| format!("cannot write {name}"))
}

/// Blocks: the copy cannot be abandoned, since it would go on writing into a removed directory.
fn joined(copying: Option<JoinHandle<Result<()>>>) -> Result<()> {
    copying.map_or(Ok(()), |copy| {
        copy.join().unwrap_or_else(|_| Err(Error::new("copying the checkout failed")))
    })
}
