//! A further command in a live attempt.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};

use super::offload;
use super::streams::{self, Chunk, Input, Output};
use crate::base::{Error, Result, runtime};
use crate::record::OutcomeKind;
use crate::sandbox::{self, Command};
use crate::service::exec::{self, Collected, ProcessOutput, Started, Step};
use crate::store::AttemptDir;

/// A command that is yet to start, for [`Attempt::run`](crate::Attempt::run) or
/// [`Attempt::spawn`](crate::Attempt::spawn). It gets the worker's confinement and variables.
///
/// Its arguments and variables may take 2 MiB in all.
#[derive(Debug)]
#[must_use]
pub struct Exec {
    command: Command,
    stdin: Vec<u8>,
    max_output: usize,
    input: Option<mpsc::Receiver<Vec<u8>>>,
    output: Option<mpsc::Sender<Chunk>>,
}

/// How a command ended, and what it printed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executed {
    /// As a shell gives it: 128 + n for a signal, and 127 for a command that was not found. After a
    /// timeout it is 124.
    pub status: u8,
    /// The command's own exit code. `None` after a signal, a timeout or a refusal.
    pub code: Option<u8>,
    /// Whether it was killed at its [timeout](Exec::timeout).
    pub timed_out: bool,
    /// Why it never ran: its program, its directory or its user cannot be used.
    pub refusal: Option<Error>,
    /// The first 16 MiB of standard output, unless that was [streamed](Exec::output).
    pub stdout: Vec<u8>,
    /// The same of standard error.
    pub stderr: Vec<u8>,
    /// Whether either had more.
    pub truncated: bool,
}

/// A command that runs. Dropping this kills it, with all that it has started.
#[derive(Debug)]
pub struct Process {
    requests: mpsc::UnboundedSender<sandbox::Input>,
    ended: watch::Receiver<Option<Result<Executed>>>,
}

impl Exec {
    /// Will run `command`, with no input.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let argv = command.into_iter().map(Into::into).collect();
        Self {
            command: Command { argv, ..Command::default() },
            stdin: Vec::new(),
            max_output: exec::DEFAULT_MAX_OUTPUT,
            input: None,
            output: None,
        }
    }

    /// Sets a variable.
    pub fn env(self, name: &str, value: impl Into<OsString>) -> Self {
        self.with(|command| command.env.push((name.into(), value.into())))
    }

    /// The directory to start in, relative to the worker's.
    pub fn directory(self, path: impl Into<PathBuf>) -> Self {
        self.with(|command| command.cwd = Some(path.into()))
    }

    /// Runs it as `USER[:GROUP]`, in an attempt whose policy names a user.
    pub fn user(self, user: &str) -> Self {
        self.with(|command| command.user = Some(user.into()))
    }

    /// Kills it after this long, with all that it has started, and nothing else.
    pub fn timeout(self, after: Duration) -> Self {
        self.with(|command| command.timeout = Some(after))
    }

    /// Gives it a terminal. All that it prints is then standard output.
    pub fn terminal(self, rows: u16, columns: u16) -> Self {
        self.with(|command| command.terminal = Some((exec::window(rows, columns), true)))
    }

    /// Gives it these bytes as standard input.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    /// Collects this many bytes of each stream, in place of 16 MiB.
    pub fn max_output(self, bytes: usize) -> Self {
        Self { max_output: bytes, ..self }
    }

    /// Keeps its standard input open, for what follows [`stdin`](Self::stdin).
    pub fn input(&mut self) -> Input {
        streams::keep(&mut self.input, Input::open())
    }

    /// Streams its output, which is then not collected.
    pub fn output(&mut self) -> Output {
        streams::keep(&mut self.output, Output::open())
    }

    fn with(mut self, change: impl FnOnce(&mut Command)) -> Self {
        change(&mut self.command);
        self
    }

    pub(super) async fn spawn(self, attempt: AttemptDir) -> Result<Process> {
        let ((requests, requested), (end, ended)) =
            (mpsc::unbounded_channel(), watch::channel(None));
        let (started, start) = oneshot::channel();
        offload::spawn(move || {
            let mut started = Some(started);
            let mut report = |result| drop(started.take().map(|to| to.send(result)));
            let result = runtime::block_on(self.drive(&attempt, requested, || report(Ok(()))));
            report(result.as_ref().map(drop).map_err(Error::clone));
            end.send_replace(Some(result));
        })?;
        offload::answer(start).await.map(|()| Process { requests, ended })
    }

    /// Runs the command to its end, or until nobody is left to send `requests`.
    async fn drive(
        self,
        attempt: &AttemptDir,
        mut requests: mpsc::UnboundedReceiver<sandbox::Input>,
        started: impl FnOnce(),
    ) -> Result<Executed> {
        let Started { control, input, mut output } = exec::start(attempt, self.command).await?;
        started();
        let feed = async {
            let _ = feed(input, &self.stdin, self.input).await;
            std::future::pending().await
        };
        let steer = async {
            while let Some(request) = requests.recv().await {
                control.send(request).await;
            }
            Err(offload::cancelled())
        };
        let read = async {
            match self.output {
                Some(reader) => stream(&mut output, reader).await,
                None => output.collect(self.max_output).await,
            }
        };
        tokio::select! { never = feed => never, dropped = steer => dropped, read = read => read.map(Executed::of) }
    }
}

impl Process {
    /// Waits for the end. What the command left in the background lives on. Safe to cancel.
    pub async fn wait(&self) -> Result<Executed> {
        let mut ended = self.ended.clone();
        let last = ended.wait_for(Option::is_some).await.ok().and_then(|last| last.clone());
        last.ok_or_else(offload::panicked)?
    }

    /// Sends a signal from 1 to 31 to its process group. SIGKILL ends all that it has started, also
    /// what left its session.
    pub fn signal(&self, number: i32) -> Result<()> {
        exec::signal(number).map(|signal| _ = self.requests.send(signal))
    }

    /// Resizes its terminal.
    pub fn resize(&self, rows: u16, columns: u16) {
        let _ = self.requests.send(sandbox::Input::Resize(exec::window(rows, columns)));
    }
}

impl Executed {
    fn of(Collected { outcome, stdout, stderr, truncated }: Collected) -> Self {
        Self {
            status: outcome.status,
            code: (outcome.kind == OutcomeKind::Exited).then_some(outcome.status),
            timed_out: outcome.kind == OutcomeKind::Deadline,
            refusal: outcome.reason.filter(|_| outcome.kind == OutcomeKind::Refused),
            stdout,
            stderr,
            truncated,
        }
    }
}

/// Writes the input and closes the pipe. A command need not read it.
async fn feed(
    pipe: Option<pipe::Sender>,
    first: &[u8],
    mut rest: Option<mpsc::Receiver<Vec<u8>>>,
) -> Option<()> {
    let mut pipe = pipe?;
    pipe.write_all(first).await.ok()?;
    while let Some(chunk) = rest.as_mut()?.recv().await {
        pipe.write_all(&chunk).await.ok()?;
    }
    Some(())
}

async fn stream(output: &mut ProcessOutput, reader: mpsc::Sender<Chunk>) -> Result<Collected> {
    loop {
        let chunk = match output.next().await? {
            Step::Stdout(bytes) => Chunk::Stdout(bytes),
            Step::Stderr(bytes) => Chunk::Stderr(bytes),
            Step::Ended(outcome) => {
                let (stdout, stderr, truncated) = Default::default();
                return Ok(Collected { outcome, stdout, stderr, truncated });
            }
        };
        let _ = reader.send(chunk).await;
    }
}
