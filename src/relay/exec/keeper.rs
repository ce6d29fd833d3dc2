//! Runs a host command under a keeper (`src/init/keep.rs`), which kills the command and all its
//! descendants when the line to it closes: on a cut, and also when this process is killed.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::Program;
use super::wire::{self, Reply, keep};
use crate::error::{Context, Error, Result};
use crate::relay::Config;
use crate::relay::receipts::{Ending, Outcome};

/// Only a process that cannot be killed, being setuid or stuck in the kernel, takes this long.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Keeper {
    child: Child,
    line: UnixStream,
    _directory: tempfile::TempDir,
}

impl Keeper {
    /// Starts the keeper alone. Nothing has any effect until [`Keeper::run`].
    pub async fn start(config: &Config, program: &Program, args: &[String]) -> Result<Self> {
        crate::dirs::create_private(&config.dir)?;
        let directory = (tempfile::Builder::new().prefix(super::SCRATCH).tempdir_in(&config.dir))
            .context("cannot make the command's directory")?;
        let unstarted = "cannot start the command's keeper";
        let (mut line, theirs) = UnixStream::pair().context(unstarted)?;
        let theirs = theirs.into_std().context(unstarted)?;
        theirs.set_nonblocking(false).context(unstarted)?;
        let child = Command::new(&config.init)
            .arg("keep")
            .args([&program.real, &program.name])
            .args(args)
            .env_clear()
            .envs(program.environment.iter().cloned())
            .current_dir(directory.path())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context(unstarted)?;
        let (Ok(keep::READY), Some(pid)) = (line.read_u8().await, child.id()) else {
            return Err(Error::new(unstarted).because("it ended at once"));
        };
        (config.on_command)(pid)?;
        Ok(Self { child, line, _directory: directory })
    }

    pub async fn run(&mut self) -> Result<Reply, Ending> {
        (self.line.write_u8(keep::GO).await)
            .map_err(|error| Ending::new(Outcome::Failed, error))?;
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
                Ok(Reply { status, stdout: stdout.kept, stderr: [&stderr.kept, notice].concat() })
            }
            (Ok(_), [keep::NOT_STARTED, errno]) => {
                let error = std::io::Error::from_raw_os_error(errno.into());
                Err(Ending::new(Outcome::Failed, format!("the command cannot start: {error}")))
            }
            _ => Err(Ending::new(Outcome::Unknown, "the command's keeper was lost")),
        }
    }

    /// Ends whatever still runs. Returns the ending to record if something would not die.
    pub async fn end(self) -> Option<Ending> {
        let Self { mut child, line, _directory } = self;
        drop(line);
        let stuck = timeout(KILL_TIMEOUT, child.wait()).await.is_err();
        stuck.then(|| Ending::new(Outcome::Unknown, "a process of the command could not be killed"))
    }
}

#[derive(Default)]
struct Collected {
    kept: Vec<u8>,
    cut: bool,
}

/// What is over the limit is read and dropped, so that the command still runs to its end.
async fn collect(pipe: Option<impl AsyncRead + Unpin>) -> Collected {
    let mut collected = Collected::default();
    if let Some(mut pipe) = pipe {
        let _ =
            (&mut pipe).take(wire::LARGEST_OUTPUT as u64).read_to_end(&mut collected.kept).await;
        let rest = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
        collected.cut = rest.is_ok_and(|bytes| bytes > 0);
    }
    collected
}
