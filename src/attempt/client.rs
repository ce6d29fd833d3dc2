//! Reaching a live attempt from another process.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use tokio::net::UnixStream;

use super::control::{self, Channel, Command, Input, Reply, Request};
use super::{Evidence, Outcome, State, Stored};
use crate::error::{Context, Error, Result};
use crate::units::Span;
use crate::{relay, runtime};

/// A process inside that a client follows: a command of its own, or the worker.
pub struct Following(Channel);

/// The host's ends of a process's streams.
pub struct Pipes {
    /// An attached worker takes input only on a terminal.
    pub stdin: Option<PipeWriter>,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

impl Following {
    /// The process may have ended, which [`Self::outcome`] then says.
    pub async fn send(&self, input: Input) {
        let _ = self.0.send(&input, &[]).await;
    }

    pub async fn outcome(&self) -> Result<Outcome> {
        match reply(&self.0).await?.map(|(reply, _)| reply) {
            Some(Reply::Exited(outcome)) => Ok(outcome),
            Some(Reply::Ended(evidence)) => Ok(evidence.outcome()),
            _ => {
                Err(Error::new("the attempt's supervisor is gone").remedy("run `immure reconcile`"))
            }
        }
    }
}

impl Stored {
    /// `None` if the attempt has no supervisor any more.
    async fn ask(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> Result<Option<Channel>> {
        loop {
            let connect = async {
                let (_dir, path) = control::short_path(&self.dir())?;
                UnixStream::connect(path).await
            };
            match connect.await {
                Ok(socket) => {
                    let channel = Channel::new(socket);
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

    fn not_live(&self) -> Error {
        let error = Error::new(format!("the attempt {} is not running", self.label()));
        match self.evidence().map(|evidence| evidence.state) {
            Ok(State::Unknown) => {
                error.because("its supervisor is gone").remedy("run `immure reconcile`")
            }
            _ => error.because("it has ended").remedy("go on from it with `immure resume`"),
        }
    }

    /// Blocks, so it is not for use inside an event loop.
    pub fn relay(&self, request: relay::control::Request) -> Result<relay::control::Reply> {
        runtime::block_on(self.ask_relay(request))
    }

    pub async fn ask_relay(
        &self,
        request: relay::control::Request,
    ) -> Result<relay::control::Reply> {
        let channel =
            self.ask(&Request::Relay(request), &[]).await?.ok_or_else(|| self.not_live())?;
        match reply(&channel).await? {
            Some((Reply::Relay(reply), _)) => Ok(reply),
            _ => Err(self.not_live()),
        }
    }

    /// Makes the workspace here show what a live worker on another host has done so far. Blocks.
    pub fn refresh_workspace(&self) -> Result<()> {
        let evidence = self.evidence()?;
        match (evidence.remote, evidence.state) {
            (None, _) | (_, State::Settled) => Ok(()),
            _ => runtime::block_on(async {
                let channel =
                    self.ask(&Request::Refresh, &[]).await?.ok_or_else(|| self.not_live())?;
                reply(&channel).await?.map(drop).ok_or_else(|| self.not_live())
            }),
        }
    }

    /// The evidence once the attempt has ended. It is `unknown` if the supervisor died.
    pub async fn wait(&self) -> Result<Evidence> {
        self.until_ended(Request::Wait).await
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
        self.until_ended(Request::Stop { grace }).await
    }

    async fn until_ended(&self, request: Request) -> Result<Evidence> {
        while let Some(channel) = self.ask(&request, &[]).await? {
            if let Some((Reply::Ended(evidence), _)) = reply(&channel).await? {
                return Ok(*evidence);
            }
        }
        self.evidence()
    }

    pub async fn exec(&self, command: Command) -> Result<(Following, Pipes)> {
        let [(input, stdin), (stdout, output), (stderr, errors)] = [pipe()?, pipe()?, pipe()?];
        let fds = [input.as_fd(), output.as_fd(), errors.as_fd()];
        let channel =
            self.ask(&Request::Exec(command), &fds).await?.ok_or_else(|| self.not_live())?;
        Ok((Following(channel), Pipes { stdin: Some(stdin), stdout, stderr }))
    }

    pub async fn attach(&self) -> Result<(Following, Pipes)> {
        let [(stdout, output), (stderr, errors)] = [pipe()?, pipe()?];
        let fds = [output.as_fd(), errors.as_fd()];
        let channel = self.ask(&Request::Attach, &fds).await?.ok_or_else(|| self.not_live())?;
        let (_, mut fds) = reply(&channel).await?.ok_or_else(|| self.not_live())?;
        Ok((Following(channel), Pipes { stdin: fds.pop().map(PipeWriter::from), stdout, stderr }))
    }
}

pub(super) fn pipe() -> Result<(PipeReader, PipeWriter)> {
    io::pipe().context("cannot make a pipe")
}

fn is_passing(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
    matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | WouldBlock)
}

async fn reply(channel: &Channel) -> Result<Option<(Reply, Vec<OwnedFd>)>> {
    let received =
        channel.receive::<Result<Reply>>().await.context("cannot hear the attempt's supervisor")?;
    received.map(|(reply, fds)| Ok((reply?, fds))).transpose()
}
