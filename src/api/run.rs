//! Starting an attempt, whose supervisor is a thread of the caller's process.

use std::ffi::OsString;
use std::path::PathBuf;

use tokio::sync::mpsc::{Receiver, Sender};
use tokio::sync::oneshot;

use super::attempt::Attempt;
use super::names::Axis;
use super::offload::{self, SupervisorThread};
use super::policy::Policy;
use super::records::Event;
use super::streams::{self, Chunk, Events, Input, Output};
use crate::base::{Context, Result, ResultExt, runtime};
use crate::sandbox::Stopper;
use crate::service::request::RunRequest;
use crate::store::AttemptDir;
use crate::supervisor::AttemptIo;

/// An attempt that is yet to start: what `immure run` is told.
#[derive(Debug)]
#[must_use]
pub struct Run {
    directory: PathBuf,
    command: Vec<OsString>,
    policy: Policy,
    name: Option<String>,
    waived: Vec<Axis>,
    ask: bool,
    input: Option<Receiver<Vec<u8>>>,
    output: Option<Sender<Chunk>>,
    events: Option<Sender<Event>>,
}

impl Run {
    /// Will run `command` in a copy of the checkout that holds `directory`, starting there.
    pub fn new(
        directory: impl Into<PathBuf>,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self {
            directory: directory.into(),
            command: command.into_iter().map(Into::into).collect(),
            policy: Policy::new(),
            name: None,
            waived: Vec::new(),
            ask: false,
            input: None,
            output: None,
            events: None,
        }
    }

    /// What the worker may see, use and reach.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// A name by which the command line can find the attempt.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Accepts an engine that does not confine on this axis.
    pub fn without(mut self, axis: Axis) -> Self {
        self.waived.push(axis);
        self
    }

    /// Holds a request for a host that no grant covers, and raises [`Event::Asked`]. Answer by
    /// [`Attempt::approve`] or [`Attempt::deny`]; two minutes of silence are a refusal.
    pub fn ask(self) -> Self {
        Self { ask: true, ..self }
    }

    /// Opens the worker's standard input, which is otherwise empty.
    pub fn input(&mut self) -> Input {
        keep(&mut self.input, Input::open())
    }

    /// Subscribes to the worker's output, which otherwise goes only to the logs.
    pub fn output(&mut self) -> Output {
        keep(&mut self.output, Output::open())
    }

    /// Subscribes to the attempt's events.
    pub fn events(&mut self) -> Events {
        keep(&mut self.events, Events::open())
    }

    /// Returns once the worker has passed the gate. After an error, or if the future is dropped,
    /// nothing is left running.
    pub async fn start(self) -> Result<Attempt> {
        let (stopper, (started, start)) = (Stopper::default(), oneshot::channel());
        let theirs = stopper.clone();
        let thread = offload::spawn(move || {
            let mut started = Some(started);
            let mut report = |result| started.take().is_some_and(|to| to.send(result).is_ok());
            if let Err(error) = self.supervise(theirs, |attempt| _ = report(Ok(attempt))) {
                report(Err(error));
            }
        })?;
        let supervisor = SupervisorThread { stopper, thread: Some(thread) };
        Ok(Attempt::new(offload::answer(start).await?, supervisor))
    }

    fn supervise(self, stopper: Stopper, started: impl FnOnce(AttemptDir)) -> Result<()> {
        let cwd = self.directory.canonicalize();
        let request = RunRequest {
            context: Context::of_process(),
            cwd: cwd.with_context(|| format!("cannot find {}", self.directory.display()))?,
            name: self.name,
            command: self.command,
            flags: self.policy.check()?,
            waived: self.waived.into_iter().map(Axis::inner).collect(),
            ask: self.ask,
            ..RunRequest::default()
        };
        let prepared = crate::service::prepare::prepare(request, &drop)?;

        let (stdin, keys) = std::io::pipe().context("cannot make a pipe")?;
        let listener = streams::listener(self.events);
        let attempt_io = AttemptIo { listener, ..AttemptIo::new(stdin, stopper) };
        runtime::block_on(async {
            let running = prepared.start(attempt_io).await?;
            match self.input {
                Some(input) => drop(tokio::spawn(streams::feed(input, keys))),
                None => drop(keys),
            }
            started(running.attempt().clone());
            running.finish(streams::sinks(self.output)).await.1
        })
    }
}

fn keep<Ours, Theirs>(place: &mut Option<Ours>, (ours, theirs): (Ours, Theirs)) -> Theirs {
    *place = Some(ours);
    theirs
}
