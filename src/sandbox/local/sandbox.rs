//! A sandbox on this host that has passed the gate.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;

use super::gate::Passed;
use super::init_client::{Gated, InitClient, InitProcess};
use super::pause::Paused;
use super::ports::PortForwarder;
use super::process_set::ProcessSet;
use crate::base::text::shell_word;
use crate::base::{Error, ErrorKind, Result, Span};
use crate::init::wire::{Program, StartFailure, USER_VARIABLES};
use crate::plan::Isolation;
use crate::plan::{Environment, Plan};
use crate::record::{AttemptOutcome, OutcomeKind};
use crate::relay::{Bind, WorkerNetwork};
use crate::relay::{Bridged, Listener};
use crate::sandbox::backend::Sandbox;
use crate::sandbox::process::{Command, Input, Process, ProcessControl, Worker};
use crate::sandbox::stop::Stop;

pub struct LocalSandbox {
    init: Arc<InitClient>,
    ports: Arc<PortForwarder>,
    passed: Passed,
    cwd: PathBuf,
    processes: ProcessSet,
    isolation: Isolation,
    /// The worker's environment, which further processes get too. Set when the worker starts.
    env: OnceLock<Environment>,
}

impl LocalSandbox {
    pub fn new(
        init: Arc<InitClient>,
        ports: Arc<PortForwarder>,
        passed: Passed,
        processes: ProcessSet,
        plan: &Plan,
    ) -> Self {
        let (cwd, isolation) = (plan.cwd.clone(), plan.capabilities.isolation);
        Self { init, ports, passed, cwd, processes, isolation, env: OnceLock::new() }
    }

    /// Has the process that passed the gate run `argv`. With none it exits, and the sandbox lives on.
    pub async fn release(&self, worker: Gated, argv: Vec<OsString>, plan: &Plan) -> Result<Worker> {
        if let Some(Span(timeout)) = plan.limits.timeout {
            self.init
                .set_deadline(Some(timeout), timeout.saturating_add(plan.limits.grace.0))
                .await;
        }
        let env = self.env.get_or_init(|| plan.env.clone()).entries();
        let program = Program { argv, env, cwd: self.cwd.clone() };
        let InitProcess { id, exit, .. } = worker.release(&self.passed, &program).await?;
        let idle = program.argv.is_empty().then(|| self.init.clone());
        let end = async {
            let exit = match idle {
                Some(init) => {
                    init.closed().await;
                    Err(())
                }
                None => exit.await.map_err(drop),
            };
            match exit {
                Ok(exit) if exit.is_overdue => {
                    Stop { outcome: AttemptOutcome::deadline(), grace: None }
                }
                Ok(exit) => Stop {
                    outcome: AttemptOutcome::of_process(exit.status),
                    grace: exit.alone.then_some(Duration::ZERO),
                },
                Err(_) => Stop { outcome: AttemptOutcome::lost("init died"), grace: None },
            }
        };
        Ok(Worker { control: Arc::new((self.init.clone(), id)), end: Box::pin(end) })
    }
}

#[async_trait]
impl Sandbox for LocalSandbox {
    async fn spawn(&self, command: Command, stdio: [OwnedFd; 3]) -> Result<Process> {
        let not_yet = || ErrorKind::WrongState.error("the worker has not started");
        let mut env = self.env.get().ok_or_else(not_yet)?.clone();
        if command.user.is_some() {
            USER_VARIABLES.iter().for_each(|name| env.unset(name));
        }
        command.env.iter().for_each(|(name, value)| env.set_private(name, value));
        let cwd = self.cwd.join(command.cwd.unwrap_or_default());
        let program = Program { argv: command.argv, env: env.entries(), cwd };
        let gated = self.init.spawn(stdio, command.terminal, command.user.as_deref()).await?;
        let mut process = gated.release(&self.passed, &program).await?;
        let id = process.id;
        let outcome = async move {
            // If init ends first, the kernel has killed the process with it.
            let status = (&mut process.exit).await.map_or(libc::SIGKILL, |exit| exit.status);
            let outcome = AttemptOutcome::of_process(status);
            let failure = match outcome.code {
                Some(125..=127) => process.start_failure().await,
                _ => None,
            };
            Ok(failure.map_or(outcome.clone(), |failure| {
                let reason = explain(failure, &program, &command.user.unwrap_or_default());
                AttemptOutcome::new(OutcomeKind::Refused, outcome.status, Some(reason))
            }))
        };
        Ok(Process { control: Arc::new((self.init.clone(), id)), outcome: Box::pin(outcome) })
    }

    async fn allow_pause(&self, is_allowed: bool) {
        self.init.allow_pause(is_allowed).await;
    }

    fn pause(&self) -> io::Result<Box<dyn Send>> {
        Ok(Box::new(Paused::new(&self.processes, self.isolation == Isolation::OwnKernel)?))
    }

    async fn catch_up(&self) {
        self.ports.catch_up().await;
    }
}

fn explain(failure: StartFailure, program: &Program, user: &str) -> Error {
    let (name, user) = (program.argv.first().map(shell_word).unwrap_or_default(), shell_word(user));
    let with_errno = |what: String, errno| {
        let kind =
            if errno == libc::ENOENT { ErrorKind::NotFound } else { ErrorKind::InvalidInput };
        kind.error(what).because(io::Error::from_raw_os_error(errno)).with_errno(errno)
    };
    match failure {
        StartFailure::Directory { errno } => {
            with_errno(format!("cannot enter {}", shell_word(&program.cwd)), errno)
                .remedy("name a directory that exists inside")
        }
        StartFailure::Program { errno } => with_errno(format!("cannot run {name}"), errno)
            .remedy("check its name, its mode and its interpreter"),
        StartFailure::UnknownUser => ErrorKind::NotFound
            .error(format!("the sandbox has no user {user}"))
            .remedy("name one from its /etc/passwd, or give a number"),
        StartFailure::OneUser => ErrorKind::Unsupported
            .error(format!("cannot run a command as {user}"))
            .because("the sandbox has only the worker's user")
            .remedy("start it with --image and --user"),
    }
}

#[async_trait]
impl WorkerNetwork for LocalSandbox {
    async fn listen(&self, bind: Bind) -> Result<(u16, Listener)> {
        self.ports.open(bind).await.map_err(|cause| match cause.kind() {
            io::ErrorKind::Unsupported => ErrorKind::Unsupported.error(cause.to_string()),
            _ => Error::new(cause.to_string()),
        })
    }

    async fn dial(&self, address: SocketAddrV4) -> io::Result<Box<dyn Bridged>> {
        self.ports.dial(address).await
    }
}

/// A process, by init's id for it.
#[async_trait]
impl ProcessControl for (Arc<InitClient>, u32) {
    async fn send(&self, input: Input) {
        match input {
            Input::Resize(size) => self.0.resize(self.1, size).await,
            Input::Signal(signal) => self.0.signal(self.1, signal).await,
        }
    }
}
