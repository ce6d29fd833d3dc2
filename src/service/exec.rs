//! Runs a further command in a live sandbox, and streams or collects its output.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::time::{Instant, sleep};

use crate::base::text::shell_word;
use crate::base::{BoxFuture, ErrorKind, Result, ResultExt, Size};
use crate::record::AttemptOutcome;
use crate::sandbox::{Command, Input, WindowSize};
use crate::store::AttemptDir;
use crate::supervisor::ProcessHandle;
use crate::supervisor::client::Pipes;

/// How much of each stream is collected, unless the caller says otherwise.
pub const DEFAULT_MAX_OUTPUT: usize = 16 << 20;
/// The most that a command's arguments and variables may take, which is the kernel's usual limit.
pub const MAX_COMMAND: usize = 2 << 20;
/// The real-time signals above it are init's own.
const MAX_SIGNAL: i32 = 31;
const CHUNK: usize = 64 << 10;
/// A command's children may hold its output open after it has ended. They are waited for this long
/// in all, and for this many bytes.
const LINGER: (Duration, usize) = (Duration::from_millis(500), 16 << 20);

/// A process that runs. It is killed with its whole tree once `control` and `output` are dropped.
pub struct Started {
    pub control: Arc<ProcessHandle>,
    pub input: Option<Sender>,
    pub output: ProcessOutput,
}

/// What a process does next.
pub enum Step {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Ended(AttemptOutcome),
}

/// The output of a process, and then its outcome. While nobody reads, the process waits.
pub struct ProcessOutput {
    attempt: AttemptDir,
    streams: [Option<Receiver>; 2],
    ending: BoxFuture<Result<AttemptOutcome>>,
    outcome: Option<Result<AttemptOutcome>>,
    /// What is left of [`LINGER`].
    linger: (Duration, usize),
}

pub struct Collected {
    pub outcome: AttemptOutcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether either stream had more.
    pub truncated: bool,
}

pub async fn start(attempt: &AttemptDir, command: Command) -> Result<Started> {
    check(&command)?;
    Started::new(attempt, attempt.exec(command).await?)
}

/// Follows the worker as if it were such a command. Dropping that does not kill it.
pub async fn attach(attempt: &AttemptDir) -> Result<Started> {
    Started::new(attempt, attempt.attach().await?)
}

/// The size of a terminal whose pixels are not known.
pub fn window(rows: u16, columns: u16) -> WindowSize {
    WindowSize { rows, columns, width: 0, height: 0 }
}

/// The request to send the signal `number`, if a command can be sent that.
pub fn signal(number: i32) -> Result<Input> {
    if (1..=MAX_SIGNAL).contains(&number) {
        return Ok(Input::Signal(number));
    }
    let error = ErrorKind::InvalidInput.error(format!("cannot send the signal {number}"));
    Err(error.remedy(format!("give a number from 1 to {MAX_SIGNAL}")))
}

/// Runs `command` with `input`, and keeps the first `max_output` bytes of each stream.
pub async fn collect(
    attempt: &AttemptDir,
    command: Command,
    input: &[u8],
    max_output: usize,
) -> Result<Collected> {
    let Started { input: stdin, mut output, .. } = start(attempt, command).await?;
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A command need not read its input.
            let _ = stdin.write_all(input).await;
        }
        std::future::pending().await
    };
    tokio::select! { biased; never = feed => never, collected = output.collect(max_output) => collected }
}

fn check(command: &Command) -> Result<()> {
    let invalid = |what: String, remedy| Err(ErrorKind::InvalidInput.error(what).remedy(remedy));
    if command.argv.is_empty() {
        return invalid("there is nothing to run".into(), "give a command");
    }
    let mut names = command.env.iter().map(|(name, _)| name);
    if let Some(name) = names.find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        let what = format!("{} cannot name a variable", shell_word(name));
        return invalid(what, "give a name that is not empty and has no `=`");
    }
    let words = command.argv.iter().chain(command.env.iter().map(|(_, value)| value));
    let words = words.map(AsRef::as_ref).chain(command.cwd.iter().map(|cwd| cwd.as_os_str()));
    let names = command.env.iter().map(|(name, _)| name).chain(&command.user);
    let mut words = words.chain(names.map(AsRef::as_ref));
    if words.clone().map(|word| word.len() + 1).sum::<usize>() > MAX_COMMAND {
        return Err(ErrorKind::LimitExceeded
            .error(format!("the command and its variables are over {}", Size(MAX_COMMAND as u64)))
            .remedy("pass the data as input, or in a file")
            .with_errno(libc::E2BIG));
    }
    if words.any(|word| word.as_encoded_bytes().contains(&0)) {
        let what = "an argument, a variable or the directory holds a NUL byte".into();
        return invalid(what, "pass such data as input");
    }
    Ok(())
}

impl Started {
    fn new(attempt: &AttemptDir, (process, pipes): (ProcessHandle, Pipes)) -> Result<Self> {
        let open = || -> io::Result<_> {
            let input = pipes.stdin.map(|pipe| Sender::from_owned_fd(pipe.into())).transpose()?;
            let stdout = Receiver::from_owned_fd(pipes.stdout.into())?;
            Ok((input, [Some(stdout), Some(Receiver::from_owned_fd(pipes.stderr.into())?)]))
        };
        let (input, streams) = open().context("cannot use a pipe")?;
        let control = Arc::new(process);
        let process = control.clone();
        let ending = Box::pin(async move { process.outcome().await });
        let attempt = attempt.clone();
        let output = ProcessOutput { attempt, streams, ending, outcome: None, linger: LINGER };
        Ok(Self { control, input, output })
    }
}

impl ProcessOutput {
    /// Waits for the next step. Safe to cancel.
    pub async fn next(&mut self) -> Result<Step> {
        loop {
            let is_over = self.streams.iter().all(Option::is_none) || self.linger.1 == 0;
            if let Some(outcome) = self.outcome.clone().filter(|_| is_over) {
                let open = self.streams.iter_mut().filter_map(Option::take);
                let open: Vec<_> = open.flat_map(Receiver::into_nonblocking_fd).collect();
                self.attempt.discard_output(open).await;
                return outcome.map(Step::Ended);
            }
            let ([stdout, stderr], has_ended) = (&mut self.streams, self.outcome.is_some());
            let (began, patience) = (Instant::now(), self.linger.0);
            let either = async {
                tokio::select! {
                    bytes = read(stdout) => (Step::Stdout as fn(_) -> _, bytes),
                    bytes = read(stderr) => (Step::Stderr as fn(_) -> _, bytes),
                }
            };
            // What a pipe holds comes before the end of the wait, however late this task runs.
            let (step, bytes) = tokio::select! {
                biased;
                outcome = &mut self.ending, if !has_ended => {
                    self.outcome = Some(outcome);
                    continue;
                }
                read = either => read,
                () = async { sleep(patience).await }, if has_ended => {
                    self.linger.1 = 0;
                    continue;
                }
            };
            let bytes = bytes.context("cannot read the command's output")?;
            if has_ended {
                let room = self.linger.1.saturating_sub(bytes.len());
                self.linger = (patience.saturating_sub(began.elapsed()), room);
            }
            if !bytes.is_empty() {
                return Ok(step(bytes));
            }
        }
    }

    /// Reads to the end, and keeps the first `max_output` bytes of each stream.
    pub async fn collect(&mut self, max_output: usize) -> Result<Collected> {
        let (mut stdout, mut stderr, mut truncated) = (Vec::new(), Vec::new(), false);
        loop {
            let (kept, bytes) = match self.next().await? {
                Step::Stdout(bytes) => (&mut stdout, bytes),
                Step::Stderr(bytes) => (&mut stderr, bytes),
                Step::Ended(outcome) => {
                    return Ok(Collected { outcome, stdout, stderr, truncated });
                }
            };
            let room = max_output - kept.len();
            truncated |= bytes.len() > room;
            kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }
}

/// The next bytes of a stream. At its end it gives none, closes it, and then never resolves again.
async fn read(stream: &mut Option<Receiver>) -> io::Result<Vec<u8>> {
    let Some(pipe) = stream else { return std::future::pending().await };
    loop {
        // A flood must not keep the other tasks from their turn.
        pipe.readable().await?;
        tokio::task::consume_budget().await;
        let mut chunk = Vec::with_capacity(CHUNK);
        match pipe.try_read_buf(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            Ok(0) => *stream = None,
            read => drop(read?),
        }
        return Ok(chunk);
    }
}
