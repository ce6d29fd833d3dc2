//! Starting an attempt, whose supervisor is a thread of the caller's process.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc::{Receiver, Sender};

use super::attempt::Attempt;
use super::names::Axis;
use super::policy::Policy;
use super::records::Event;
use super::streams::{self, Chunk, Events, Input, Output};
use crate::base::{Context, Result, ResultExt};
use crate::service::hosted::{HostedIo, SupervisorThread};
use crate::service::request::RunRequest;
use crate::store::{Intent, Store};

/// An attempt that is yet to start: what `immure run` is told.
#[derive(Debug)]
#[must_use]
pub struct Run {
    directory: PathBuf,
    command: Vec<OsString>,
    origin: Origin,
    policy: Policy,
    name: Option<String>,
    labels: BTreeMap<String, String>,
    remote: Option<String>,
    waived: Vec<Axis>,
    ask: bool,
    input: Option<Receiver<Vec<u8>>>,
    output: Option<Sender<Chunk>>,
    events: Option<Sender<Event>>,
}

/// Which constructor made a run.
#[derive(Debug, PartialEq)]
enum Origin {
    Command,
    Idle,
    Fork(String, Option<u32>),
    Resume(String),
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
            origin: Origin::Command,
            policy: Policy::new(),
            name: None,
            labels: BTreeMap::new(),
            remote: None,
            waived: Vec::new(),
            ask: false,
            input: None,
            output: None,
            events: None,
        }
    }

    /// Will start a sandbox that runs nothing but what [`Attempt::run`] asks for. It lives until it
    /// is stopped or dropped, or its timeout passes.
    pub fn idle(directory: impl Into<PathBuf>) -> Self {
        Self::without_command(directory.into(), Origin::Idle)
    }

    /// Will start from a copy of the files of `attempt`, an id or a name: at a checkpoint, or as
    /// they are now. It is [idle](Self::idle) unless it gets a [`command`](Self::command), and its
    /// policy lies over that attempt's.
    pub fn fork(attempt: &str, checkpoint: Option<u32>) -> Self {
        Self::without_command(".".into(), Origin::Fork(attempt.into(), checkpoint))
    }

    /// As [`fork`](Self::fork), but takes over the files of a settled attempt and copies nothing.
    pub fn resume(attempt: &str) -> Self {
        Self::without_command(".".into(), Origin::Resume(attempt.into()))
    }

    fn without_command(directory: PathBuf, origin: Origin) -> Self {
        Self { origin, ..Self::new(directory, [""; 0]) }
    }

    /// The worker of a run that forks or resumes.
    pub fn command(self, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..self }
    }

    /// What the worker may see, use and reach.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// A name by which the command line can find the attempt.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A label by which `immure ps`, `stop`, `wait` and `rm` can select the attempt.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Runs it on another host, as `ssh` names it. The relay and its credentials stay here.
    pub fn remote(self, host: &str) -> Self {
        Self { remote: Some(host.into()), ..self }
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
        streams::keep(&mut self.input, Input::open())
    }

    /// Subscribes to the worker's output, which otherwise goes only to the logs.
    pub fn output(&mut self) -> Output {
        streams::keep(&mut self.output, Output::open())
    }

    /// Subscribes to the attempt's events.
    pub fn events(&mut self) -> Events {
        streams::keep(&mut self.events, Events::open())
    }

    /// Returns once the worker has passed the gate. After an error, or if the future is dropped,
    /// nothing is left running.
    pub async fn start(mut self) -> Result<Attempt> {
        let (input, output, events) = (self.input.take(), self.output.take(), self.events.take());
        let (sinks, listener) = (streams::sinks(output), streams::listener(events));
        let io = HostedIo { input, sinks, listener, warnings: Arc::new(drop) };
        let (supervisor, started) = SupervisorThread::spawn(|| self.into_request(), io)?;
        Ok(Attempt::new(started.await?, supervisor))
    }

    fn into_request(self) -> Result<RunRequest> {
        let (context, cwd) = (Context::of_process(), self.directory.canonicalize());
        let find = |name: &str| Store::open(&context)?.find(name, Intent::Change);
        let (fork, resume) = match &self.origin {
            Origin::Fork(name, checkpoint) => (Some((find(name)?, *checkpoint)), None),
            Origin::Resume(name) => (None, Some(find(name)?)),
            Origin::Command | Origin::Idle => (None, None),
        };
        let flags = self.policy.check()?;
        let no_agent = self.origin != Origin::Command && flags.agent.is_none();
        Ok(RunRequest {
            cwd: cwd.with_context(|| format!("cannot find {}", self.directory.display()))?,
            name: self.name,
            labels: self.labels,
            is_idle: no_agent && self.command.is_empty(),
            command: self.command,
            waived: self.waived.into_iter().map(Axis::inner).collect(),
            ask: self.ask,
            remote: self.remote,
            context,
            flags,
            no_agent,
            fork,
            resume,
            ..RunRequest::default()
        })
    }
}
