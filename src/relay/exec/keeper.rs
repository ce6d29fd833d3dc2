//! Runs a host command under init's `keep` job, which kills the command and all its descendants
//! when its socket closes: on cancellation, and also when this process is killed.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::program::Program;
use super::wire::{self, CallReply, keep};
use crate::base::{Error, Result, ResultExt, dirs};
use crate::record::OperationOutcome;
use crate::relay::config::Config;
use crate::relay::receipts::Ending;

/// How long to wait for the kill. Only a setuid or stuck process takes this long.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

const ASK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Keeper {
    child: Child,
    line: UnixStream,
    _directory: tempfile::TempDir,
}

impl Keeper {
    /// Starts the keeper alone. Nothing has any effect until [`Keeper::run`].
    pub async fn start(config: &Config, program: &Program, args: &[String]) -> Result<Self> {
        Self::start_with(config, program, args, Stdio::piped()).await
    }

    /// Starts the keeper of a server. Returns the socket that will be its input and output.
    pub async fn start_server(
        config: &Config,
        program: &Program,
        args: &[String],
    ) -> Result<(Self, UnixStream)> {
        let (ours, theirs) = socket_pair().context("cannot make a socket")?;
        Ok((Self::start_with(config, program, args, theirs.into()).await?, ours))
    }

    async fn start_with(
        config: &Config,
        program: &Program,
        args: &[String],
        stdout: Stdio,
    ) -> Result<Self> {
        let directory = scratch(config)?;
        let unstarted = "cannot start the command's keeper";
        let (mut line, theirs) = socket_pair().context(unstarted)?;
        let child = Command::new(&config.init)
            .arg("keep")
            .args([&program.real, &program.name])
            .args(args)
            .env_clear()
            .envs(program.environment.iter().cloned())
            .current_dir(program.cwd.as_deref().unwrap_or(directory.path()))
            .stdin(theirs)
            .stdout(stdout)
            .stderr(Stdio::piped())
            .spawn()
            .context(unstarted)?;
        let (Ok(keep::READY), Some(pid)) = (line.read_u8().await, child.id()) else {
            return Err(Error::new(unstarted).because("it ended at once"));
        };
        (config.on_command)(pid)?;
        Ok(Self { child, line, _directory: directory })
    }

    pub async fn run(&mut self) -> Result<CallReply, Ending> {
        let go = if self.child.stdout.is_some() { keep::GO } else { keep::GO_DUPLEX };
        (self.line.write_u8(go).await)
            .map_err(|error| Ending::new(OperationOutcome::Failed, error))?;
        let mut report = [0; 2];
        let (stdout, stderr, reported) = tokio::join!(
            collect(self.child.stdout.take()),
            collect(self.child.stderr.take()),
            self.line.read_exact(&mut report),
        );
        match (reported, report) {
            (Ok(_), [keep::EXITED, status]) => {
                let notice = b"\nimmure: the command's output was cut at 1 MiB\n";
                let notice = if stdout.cut || stderr.cut { &notice[..] } else { &[] };
                Ok(CallReply {
                    status,
                    stdout: stdout.kept,
                    stderr: [&stderr.kept, notice].concat(),
                })
            }
            (Ok(_), [keep::NOT_STARTED, errno]) => {
                let error = std::io::Error::from_raw_os_error(errno.into());
                Err(Ending::new(
                    OperationOutcome::Failed,
                    format!("the command cannot start: {error}"),
                ))
            }
            _ => Err(Ending::new(OperationOutcome::Unknown, "the command's keeper was lost")),
        }
    }

    /// Ends whatever still runs. Returns the ending to record if something would not die.
    pub async fn end(self) -> Option<Ending> {
        let Self { mut child, line, _directory } = self;
        drop(line);
        let stuck = timeout(KILL_TIMEOUT, child.wait()).await.is_err();
        stuck.then(|| {
            Ending::new(OperationOutcome::Unknown, "a process of the command could not be killed")
        })
    }
}

/// Runs a command that finds something out for a grant, and is no operation of the worker's.
pub async fn ask(
    config: &Config,
    program: &Program,
    args: &[impl AsRef<str>],
) -> Result<CallReply> {
    let args = Vec::from_iter(args.iter().map(|arg| arg.as_ref().to_owned()));
    let mut keeper = Keeper::start(config, program, &args).await?;
    let ran = timeout(ASK_TIMEOUT, keeper.run()).await;
    keeper.end().await;
    let failed = |why: String| Error::new(format!("{} {why}", program.name.display()));
    ran.map_err(|_| failed("did not finish in a minute".into()))?
        .map_err(|ending| failed(format!("failed: {}", ending.detail.unwrap_or_default())))
}

/// Makes an empty directory, which is removed with the relay at the latest.
pub fn scratch(config: &Config) -> Result<tempfile::TempDir> {
    dirs::create_private(&config.dir)?;
    tempfile::Builder::new()
        .prefix(SCRATCH)
        .tempdir_in(&config.dir)
        .context("cannot make the command's directory")
}

/// Two connected sockets, the second of them for a child process.
fn socket_pair() -> std::io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

#[derive(Default)]
struct Collected {
    pub kept: Vec<u8>,
    cut: bool,
}

/// Reads one output stream. What is over the limit is dropped, so that the command still runs to
/// its end.
async fn collect(pipe: Option<impl AsyncRead + Unpin>) -> Collected {
    let mut collected = Collected::default();
    if let Some(mut pipe) = pipe {
        let _ = (&mut pipe).take(wire::MAX_OUTPUT as u64).read_to_end(&mut collected.kept).await;
        let rest = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
        collected.cut = rest.is_ok_and(|bytes| bytes > 0);
    }
    collected
}

/// How many host commands run, or have their output in memory, at once. Others wait their turn.
pub const MAX_COMMANDS: usize = 8;

/// The start of the name of a command's empty directory.
const SCRATCH: &str = "command-";

/// Removes the directories of the commands of a relay that has ended.
pub fn remove_scratch(dir: &std::path::Path) {
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(SCRATCH) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
