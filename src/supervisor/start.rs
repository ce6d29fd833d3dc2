//! Starts an attempt: its relay and its record first, then its sandbox, and last its worker.

use std::cell::Cell;
use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio::sync::watch;

use super::checkpoints::Checkpoints;
use super::events::{EventListener, EventSender};
use super::lifecycle::Supervisor;
use super::publish::Publisher;
use super::run::RunContext;
use super::running::Running;
use super::shared::{Phase, Session, SharedState};
use super::{control, publish};
use crate::base::dirs::pipe;
use crate::base::{Error, ErrorKind, Result};
use crate::engine;
use crate::plan::Isolation;
use crate::policy::GrantSpec;
use crate::policy::grant::MODEL_GRANT;
use crate::record::{AttemptOutcome, Evidence, Lifecycle, OutcomeKind, REFUSED_STATUS};
use crate::relay::{self, Inside, Relay};
use crate::sandbox::{
    Backend, ProcessRegistry, RelayEnv, Sandbox, Setup, Stopper, WindowSize, Worker, WorkspaceCopy,
};
use crate::store::execs::ExecLog;
use crate::store::lockdown;
use crate::workspace;
use crate::workspace::Checkpointer;

/// How an attempt is connected to its caller.
pub struct AttemptIo {
    pub stdin: PipeReader,
    /// The size of the worker's terminal, and whether standard error goes there too.
    pub terminal: Option<(WindowSize, bool)>,
    /// The other end of `stdin`, for those who attach to a terminal.
    pub keyboard: Option<OwnedFd>,
    pub stopper: Stopper,
    pub listener: EventListener,
    /// Serves the ports inside in place of the attempt's own relay.
    pub port_server: Option<Box<dyn PortServer>>,
}

impl AttemptIo {
    /// No terminal, and nobody listens for events.
    pub fn new(stdin: PipeReader, stopper: Stopper) -> Self {
        let listener = Arc::new(drop);
        Self { stdin, terminal: None, keyboard: None, stopper, listener, port_server: None }
    }
}

/// Answers the worker's connections to the relay's ports.
#[async_trait(?Send)]
pub trait PortServer {
    /// The ports that it is going to listen on.
    fn ports(&self) -> Vec<u16>;

    async fn serve(self: Box<Self>, sandbox: Arc<dyn Sandbox>) -> Result<RelayEnv>;
}

#[async_trait(?Send)]
impl PortServer for (Relay, Vec<GrantSpec>) {
    fn ports(&self) -> Vec<u16> {
        relay::wanted_ports(&self.1)
    }

    async fn serve(self: Box<Self>, sandbox: Arc<dyn Sandbox>) -> Result<RelayEnv> {
        let (relay, grants) = *self;
        let Inside { variables, home_files } = relay.serve(sandbox).await?;
        let model = grants.iter().find(|grant| grant.id() == MODEL_GRANT);
        let model_url =
            model.and_then(|model| variables.get(&model.kind.terms().url_variable()?).cloned());
        Ok(RelayEnv { variables, model_url, home_files, grants: relay.grants_for_worker() })
    }
}

/// An attempt that is planned and whose tools are checked. It has no record yet.
pub struct Prepared {
    run: RunContext,
    backend: Box<dyn Backend>,
}

impl Prepared {
    pub fn new(run: RunContext, mut backend: Box<dyn Backend>) -> Result<Self> {
        backend.check_tools().map(|()| Self { run, backend })
    }

    #[cfg(feature = "cli")]
    pub fn id(&self) -> &str {
        &self.run.spec.paths.id
    }

    /// Returns once the worker runs. After an error nothing runs, and a record is left only if the
    /// gate refused.
    pub async fn start(self, io: AttemptIo) -> Result<Running> {
        let Self { mut run, backend } = self;
        let certifier = run.certifier.take();
        let (paths, policy) = (&run.spec.paths, &run.spec.policy);
        let events = EventSender { attempt: paths.id.clone(), listener: io.listener };
        let registry = Arc::new(ProcessRegistry::in_directory(&paths.dir));
        let grants = policy.all_grants(backend.grants());
        let mut evidence = run.first_evidence(backend.limits().clone())?;
        backend.describe(&mut evidence);
        let [(stdout, output), (stderr, errors)] = [pipe()?, pipe()?];
        let stdio = [io.stdin.into(), output.into(), errors.into()];
        let published = publish::bind(&policy.publish).await?;
        evidence.published = published.iter().map(|(port, _)| *port).collect();
        let record = async {
            let relay = run.open_relay(certifier, &grants, &evidence, &events, &registry).await?;
            Ok((relay, run.store.create(&evidence, &run.policy)?))
        };
        let leave_nothing = |_: &Error| drop(workspace::remove_tree(&paths.dir));
        let (relay, (attempt, lock)) = record.await.inspect_err(leave_nothing)?;
        run.store.keep_ballast();
        tracing::info!(attempt = paths.id, engine = %evidence.engine, grants = grants.len(), "recorded");
        events.lifecycle(Lifecycle::Starting);

        let port_server = io.port_server.unwrap_or_else(|| Box::new((relay.clone(), grants)));
        let (store, paths) = (&run.store, paths.clone());
        let checkpointer = Checkpointer::new(
            store.context().clone(),
            store.pool(),
            [paths.workspace, paths.home, paths.root],
        );
        let checkpointer = run.no_checkpoints.take().map_or(Ok(checkpointer), Err);
        let shared = Arc::new(SharedState {
            relay,
            checkpoints: Checkpoints::new(checkpointer),
            execs: ExecLog::new(store.clone(), &paths.dir),
            stopper: io.stopper.clone(),
            phase: watch::Sender::new(Phase::Starting),
            viewers: Default::default(),
            keyboard: io.keyboard,
        });
        let (remove, control, passed_gate) = (run.remove, None, false);
        let mut supervisor = Supervisor {
            attempt,
            evidence,
            shared,
            events,
            backend,
            control,
            lock,
            remove,
            passed_gate,
            background: Default::default(),
        };
        let is_releasing = Cell::new(false);
        let start = supervisor.start_worker(
            &mut run.copy,
            registry,
            io.terminal,
            port_server,
            stdio,
            &is_releasing,
        );
        let stop = async {
            let stop = io.stopper.asked().await;
            // The worker may run by now, and must not be recorded as one that never did.
            if is_releasing.get() {
                io.stopper.hurried().await;
                tokio::task::yield_now().await;
            }
            stop
        };
        let started = tokio::select! {
            biased;
            stop = stop => {
                Err((stop.outcome, ErrorKind::Interrupted.error("stopped before the worker started")))
            }
            started = start => started.map_err(|error| {
                (AttemptOutcome::new(OutcomeKind::Refused, REFUSED_STATUS, Some(error.clone())), error)
            }),
        };
        let (sandbox, Worker { control, end }) = match started {
            Ok(started) => started,
            Err((outcome, error)) => {
                let _ = run.copy.finish();
                supervisor.abandon(outcome, run.resumed.as_ref()).await;
                return Err(error);
            }
        };

        let (publish, requests) = mpsc::channel(1);
        let has_own_network = engine::capabilities(run.spec.engine).isolation != Isolation::Shared;
        let mut publisher = Publisher {
            sandbox: sandbox.clone(),
            events: supervisor.events.clone(),
            tasks: Default::default(),
        };
        let session = Arc::new(Session {
            sandbox,
            worker: control,
            publish: has_own_network.then_some(publish),
        });
        supervisor.events.lifecycle(Lifecycle::Running);
        publisher.add(published);
        if let Some(interval) = run.checkpoint_interval {
            let (shared, sandbox) = (supervisor.shared.clone(), session.sandbox.clone());
            supervisor
                .background
                .spawn(async move { shared.checkpoints.take_every(sandbox, interval).await });
        }
        supervisor.shared.phase.send_replace(Phase::Running(session));
        Ok(Running::new(supervisor, end, [stdout, stderr], (publisher, requests)))
    }
}

impl Supervisor {
    async fn start_worker(
        &mut self,
        copy: &mut WorkspaceCopy,
        registry: Arc<ProcessRegistry>,
        terminal: Option<(WindowSize, bool)>,
        port_server: Box<dyn PortServer>,
        stdio: [OwnedFd; 3],
        is_releasing: &Cell<bool>,
    ) -> Result<(Arc<dyn Sandbox>, Worker)> {
        let attempt = &self.attempt;
        let save = &|evidence: &Evidence| {
            attempt.record_succession().and_then(|()| attempt.write_draft(evidence))
        };
        let (evidence, ports) = (&mut self.evidence, port_server.ports());
        let events = self.events.clone();
        let announce = Arc::new(move |step| events.lifecycle(step));
        let stopper = self.shared.stopper.clone();
        let mut setup =
            Setup { evidence, copy, registry, terminal, ports, announce, stopper, save };
        self.backend.launch(&mut setup).await?;
        tracing::debug!("launched");

        let socket = control::bind(&attempt.dir())?;
        self.control = Some(tokio::spawn(control::serve(socket, self.shared.clone())));
        let sandbox = self.backend.reach_gate(&mut setup, stdio).await?;
        self.passed_gate = true;
        tracing::debug!("passed the gate");

        let relay = port_server.serve(sandbox.clone()).await?;
        setup.copy.finish()?;
        // `lockdown on` sets its switch and then lists attempts, and this one is listed by now.
        lockdown::refuse_if_on(attempt.store())?;
        // Lets a stop that came during the copy take effect before the worker starts.
        tokio::task::yield_now().await;
        self.shared.checkpoints.worker_starts().await;
        is_releasing.set(true);
        let worker = self.backend.release(&mut setup, relay).await?;
        tracing::debug!("released the worker");
        Ok((sandbox, worker))
    }
}
