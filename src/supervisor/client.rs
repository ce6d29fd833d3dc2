//! Reaching a live attempt from another process.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use super::control::{self, Channel, ControlReply, ControlRequest};
use crate::base::dirs::pipe;
use crate::base::{Error, ErrorKind, Result, ResultExt, Span, runtime};
use crate::host::process;
use crate::policy::Publish;
use crate::record::evidence::Published;
use crate::record::{AttemptOutcome, Evidence, State};
use crate::relay::control::{RelayReply, RelayRequest};
use crate::sandbox::{Command, Input};
use crate::store::AttemptDir;
use crate::workspace::Checkpoint;

const REVOKE_TIMEOUT: Duration = Duration::from_secs(30);
const SUSPENSION_POLL: Duration = Duration::from_millis(500);

/// A process inside that a client follows: a command of its own, or the worker.
pub struct ProcessHandle {
    channel: Channel,
    attempt: AttemptDir,
}

/// The host's ends of a process's streams.
pub struct Pipes {
    /// An attached worker takes input only on a terminal.
    pub stdin: Option<PipeWriter>,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

impl ProcessHandle {
    /// Signals or resizes the process. If it has ended, [`Self::outcome`] says so.
    pub async fn send(&self, input: Input) {
        let _ = self.channel.send(&input, &[]).await;
    }

    pub async fn outcome(&self) -> Result<AttemptOutcome> {
        match reply(&self.channel).await?.map(|(reply, _)| reply) {
            Some(ControlReply::Exited(outcome)) => Ok(outcome),
            Some(ControlReply::Ended(evidence)) => Ok(evidence.outcome()),
            // The request came just as the socket was closed.
            _ if self.attempt.has_ended() => Err(self.attempt.not_live()),
            _ => Err(ErrorKind::Unreachable
                .error("the attempt's supervisor is gone")
                .remedy("run `immure reconcile`")),
        }
    }
}

impl AttemptDir {
    /// Connects and sends a request. `None` if the attempt has no supervisor any more.
    async fn ask(
        &self,
        request: &ControlRequest,
        fds: &[BorrowedFd<'_>],
    ) -> Result<Option<Channel>> {
        loop {
            let connect = async {
                let (_dir, path) = control::short_path(&self.dir())?;
                UnixStream::connect(path).await
            };
            match connect.await {
                Ok(socket) => {
                    let channel = Channel::to_supervisor(socket);
                    return Ok(channel.send(request, fds).await.ok().map(|()| channel));
                }
                Err(_) if !self.is_live() => return Ok(None),
                // The socket comes a moment after the record, and goes a moment before the lock.
                Err(error) if is_passing(&error) => {
                    tokio::time::sleep(Duration::from_millis(5)).await
                }
                Err(error) => return Err(error).context("cannot reach the attempt's supervisor"),
            }
        }
    }

    fn has_ended(&self) -> bool {
        !self.exists() || self.evidence().is_ok_and(|evidence| evidence.state == State::Settled)
    }

    fn not_live(&self) -> Error {
        let error =
            ErrorKind::WrongState.error(format!("the attempt {} is not running", self.label()));
        match self.evidence().map(|evidence| evidence.state) {
            Ok(State::Unknown) => {
                error.because("its supervisor is gone").remedy("run `immure reconcile`")
            }
            _ => error.because("it has ended").remedy("go on from it with `immure resume`"),
        }
    }

    /// Sends a request to the relay. It blocks, so it is not for use inside an event loop.
    pub fn relay(&self, request: RelayRequest) -> Result<RelayReply> {
        runtime::block_on(self.ask_relay(request))
    }

    pub async fn ask_relay(&self, request: RelayRequest) -> Result<RelayReply> {
        let is_revoke = matches!(request, RelayRequest::Revoke { .. });
        // A revocation is sent even so. Any other request must not take effect after its refusal.
        if !is_revoke && self.is_suspended() {
            return Err(self.no_answer());
        }
        let exchange = async {
            let channel = self.ask(&ControlRequest::Relay(request), &[]).await?;
            match reply(&channel.ok_or_else(|| self.not_live())?).await? {
                Some((ControlReply::Relay(reply), _)) => Ok(reply),
                _ => Err(self.not_live()),
            }
        };
        let give_up = async {
            let began = Instant::now();
            while began.elapsed() < REVOKE_TIMEOUT {
                sleep(SUSPENSION_POLL).await;
                if self.is_suspended() {
                    break;
                }
            }
        };
        tokio::select! {
            reply = exchange => reply,
            () = give_up, if is_revoke => Err(self.no_answer().within("the revocation is not confirmed")),
        }
    }

    fn is_suspended(&self) -> bool {
        let supervisor = self.evidence().ok().and_then(|evidence| evidence.supervisor);
        let stat = supervisor.and_then(|supervisor| process::stat(supervisor.pid).ok()?);
        stat.is_some_and(|stat| stat.state == 'T') && self.is_live()
    }

    fn no_answer(&self) -> Error {
        ErrorKind::Unreachable
            .error("got no answer from the attempt's supervisor")
            .because("it is suspended or hung")
            .remedy(format!(
                "continue it with SIGCONT, or end the attempt: `immure stop {}`",
                self.label()
            ))
    }

    /// Has the supervisor fetch what its worker has written so far.
    pub async fn fetch_workspace(&self) -> Result<()> {
        let channel =
            self.ask(&ControlRequest::Refresh, &[]).await?.ok_or_else(|| self.not_live())?;
        reply(&channel).await?.map(drop).ok_or_else(|| self.not_live())
    }

    /// Has the supervisor take a checkpoint.
    pub async fn checkpoint(&self) -> Result<Checkpoint> {
        let channel =
            self.ask(&ControlRequest::Checkpoint, &[]).await?.ok_or_else(|| self.not_live())?;
        match reply(&channel).await? {
            Some((ControlReply::Checkpoint(Some(checkpoint)), _)) => Ok(checkpoint),
            _ => Err(self.not_live()),
        }
    }

    /// Has the supervisor show ports of the worker on the host's loopback.
    pub async fn publish(&self, ports: Vec<Publish>) -> Result<Vec<Published>> {
        let channel =
            self.ask(&ControlRequest::Publish(ports), &[]).await?.ok_or_else(|| self.not_live())?;
        match reply(&channel).await? {
            Some((ControlReply::Published(published), _)) => Ok(published),
            _ => Err(self.not_live()),
        }
    }

    /// Waits for the end, and gives the evidence. It is `unknown` if the supervisor died.
    pub async fn wait(&self) -> Result<Evidence> {
        self.until_ended(ControlRequest::Wait).await
    }

    pub async fn stop(&self, grace: Option<Span>) -> Result<Evidence> {
        // A supervisor that was suspended would never answer, while its worker runs on.
        if let Some(supervisor) = self
            .evidence()
            .ok()
            .and_then(|evidence| evidence.supervisor?.open().ok()?)
            .filter(|_| self.is_live())
        {
            supervisor.signal(rustix::process::Signal::CONT);
        }
        self.until_ended(ControlRequest::Stop { grace }).await
    }

    async fn until_ended(&self, request: ControlRequest) -> Result<Evidence> {
        while let Some(channel) = self.ask(&request, &[]).await? {
            if let Some((ControlReply::Ended(evidence), _)) = reply(&channel).await? {
                return Ok(*evidence);
            }
        }
        self.evidence()
    }

    pub async fn exec(&self, command: Command) -> Result<(ProcessHandle, Pipes)> {
        let [(input, stdin), (stdout, output), (stderr, errors)] = [pipe()?, pipe()?, pipe()?];
        let fds = [input.as_fd(), output.as_fd(), errors.as_fd()];
        let channel =
            self.ask(&ControlRequest::Exec(command), &fds).await?.ok_or_else(|| self.not_live())?;
        Ok((
            ProcessHandle { channel, attempt: self.clone() },
            Pipes { stdin: Some(stdin), stdout, stderr },
        ))
    }

    /// Hands the supervisor those output pipes of an ended command that something still writes to.
    /// A server that it left in the background would otherwise die of SIGPIPE.
    pub async fn discard_output(&self, pipes: impl IntoIterator<Item = OwnedFd>) {
        let has_writer = |pipe: &OwnedFd| {
            let mut watched = [PollFd::new(pipe, PollFlags::empty())];
            poll(&mut watched, Some(&Timespec::default())) == Ok(0)
        };
        let pipes: Vec<_> = pipes.into_iter().filter(has_writer).collect();
        let fds: Vec<_> = pipes.iter().map(AsFd::as_fd).collect();
        if !fds.is_empty() {
            let _ = self.ask(&ControlRequest::Discard, &fds).await;
        }
    }

    pub async fn attach(&self) -> Result<(ProcessHandle, Pipes)> {
        let [(stdout, output), (stderr, errors)] = [pipe()?, pipe()?];
        let fds = [output.as_fd(), errors.as_fd()];
        let channel =
            self.ask(&ControlRequest::Attach, &fds).await?.ok_or_else(|| self.not_live())?;
        let (_, mut fds) = reply(&channel).await?.ok_or_else(|| self.not_live())?;
        Ok((
            ProcessHandle { channel, attempt: self.clone() },
            Pipes { stdin: fds.pop().map(PipeWriter::from), stdout, stderr },
        ))
    }
}

fn is_passing(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
    matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | WouldBlock)
}

async fn reply(channel: &Channel) -> Result<Option<(ControlReply, Vec<OwnedFd>)>> {
    let received = channel
        .receive::<Result<ControlReply>>()
        .await
        .context("cannot hear the attempt's supervisor")?;
    received.map(|(reply, fds)| Ok((reply?, fds))).transpose()
}
