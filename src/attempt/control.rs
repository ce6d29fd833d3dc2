//! The control socket, on which the user's other commands reach a supervisor.
//!
//! It lies in the attempt's private directory, which no worker sees, and serves only the user who
//! owns it. A connection carries one request; `exec` and `attach` then go on with [`Input`].

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::evidence::{Evidence, Outcome};
use super::live::{Live, Phase, Stop};
use super::session::{Place, Session, Steering};
use crate::error::{Context, Error, Result};
use crate::frames::Frames;
use crate::init::wire;
use crate::relay;
use crate::terminal::WindowSize;
use crate::units::Span;

pub const SOCKET: &str = "control";
/// How long those who wait get to take their answer once the attempt has ended.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Wait,
    Stop {
        grace: Option<Span>,
    },
    Relay(relay::control::Request),
    /// Carries pipes for standard input, output and error.
    Exec(Command),
    /// Carries pipes for standard output and error.
    Attach,
    /// Brings the workspace here up to date with that of a worker on another host.
    Refresh,
}

/// A further command in a live confinement.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<OsString>,
    pub env: Vec<(String, OsString)>,
    /// Relative to the worker's own directory.
    pub cwd: Option<PathBuf>,
    /// The size of its private terminal, and whether standard error goes there too.
    pub terminal: Option<(WindowSize, bool)>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Resize(WindowSize),
    Signal(i32),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Ended(Box<Evidence>),
    Relay(relay::control::Reply),
    Exited(Outcome),
    /// Carries the way to type, if the worker has a terminal.
    Attached,
    Refreshed,
}

/// JSON in frames.
pub struct Channel(Frames);

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(Frames::new(socket, wire::LONGEST_ORDER))
    }

    pub async fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.0.send(&serde_json::to_vec(message)?, fds).await
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let Some(frame) = self.0.receive().await? else { return Ok(None) };
        Ok(Some((serde_json::from_slice(&frame.bytes)?, frame.fds)))
    }
}

/// A path that fits a socket address, however long `dir` is, for as long as the handle lives.
pub fn short_path(dir: &Path) -> io::Result<(File, PathBuf)> {
    let handle = File::open(dir)?;
    let path = format!("/proc/self/fd/{}/{SOCKET}", handle.as_raw_fd()).into();
    Ok((handle, path))
}

pub fn bind(dir: &Path) -> Result<UnixListener> {
    short_path(dir)
        .and_then(|(_dir, path)| UnixListener::bind(path))
        .context("cannot make the control socket")
}

/// Returns once the attempt has ended and all who waited have been told.
pub async fn serve(listener: UnixListener, live: Arc<Live>) {
    let mut clients = JoinSet::new();
    let me = rustix::process::geteuid().as_raw();
    loop {
        tokio::select! {
            biased;
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) if socket.peer_cred().is_ok_and(|peer| peer.uid() == me) => {
                    clients.spawn(answer(Channel::new(socket), live.clone()));
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            },
            Some(_) = clients.join_next() => {}
            _ = ended(&live) => break,
        }
    }
    drop(listener);
    let _ = tokio::time::timeout(FAREWELL, async { while clients.join_next().await.is_some() {} })
        .await;
}

async fn answer(channel: Channel, live: Arc<Live>) {
    let reply = match channel.receive().await {
        Ok(None) => return,
        Ok(Some((request, fds))) => obey(request, fds, &channel, &live).await,
        Err(cause) => Err(Error::new("the attempt's supervisor does not know that request")
            .because(cause)
            .remedy("use the version of immure that started it")),
    };
    let _ = channel.send(&reply, &[]).await;
}

async fn obey(
    request: Request,
    fds: Vec<OwnedFd>,
    channel: &Channel,
    live: &Live,
) -> Result<Reply> {
    match request {
        Request::Wait => tokio::select! {
            reply = ended(live) => Ok(reply),
            _ = channel.receive::<Input>() => Err(Error::new("the client left")),
        },
        Request::Stop { grace } => {
            live.stopper
                .stop(Stop { grace: grace.map(|grace| grace.0), ..Stop::by_signal(libc::SIGTERM) });
            Ok(ended(live).await)
        }
        Request::Relay(request) => {
            #[cfg(test_hooks)]
            let request = crate::engine::weaken::request(request);
            // A grant needs its door, and doors open with the confinement. Revoking never waits.
            if matches!(request, relay::control::Request::Grant { .. }) {
                session(live).await?;
            }
            live.relay.handle(request).await.map(Reply::Relay)
        }
        Request::Refresh => match &session(live).await?.place {
            Place::Away(away) => {
                away.fetch_workspace(&live.stored).await.map(|()| Reply::Refreshed)
            }
            Place::Here { .. } => Ok(Reply::Refreshed),
        },
        Request::Exec(command) => exec(command, fds, channel, live).await,
        Request::Attach => {
            let session = session(live).await?;
            for (viewers, pipe) in live.viewers.iter().zip(fds) {
                viewers.add(pipe).context("cannot attach")?;
            }
            let keyboard: Vec<_> = live.keyboard.iter().map(AsFd::as_fd).collect();
            channel
                .send(&Ok::<_, Error>(Reply::Attached), &keyboard)
                .await
                .context("cannot attach")?;
            tokio::select! {
                reply = ended(live) => Ok(reply),
                () = pass_input(channel, &session.worker) => Err(Error::new("the client left")),
            }
        }
    }
}

async fn exec(
    command: Command,
    fds: Vec<OwnedFd>,
    channel: &Channel,
    live: &Live,
) -> Result<Reply> {
    let session = session(live).await?;
    let stdio = fds
        .try_into()
        .map_err(|_| Error::new("the supervisor has no room for more descriptors"))?;
    let (steering, outcome) = session.exec(command, stdio).await?;
    tokio::select! {
        outcome = outcome => outcome.map(Reply::Exited),
        () = pass_input(channel, &steering) => {
            steering.send(Input::Signal(libc::SIGKILL)).await;
            Err(Error::new("the client left"))
        }
    }
}

/// Returns when the client leaves.
async fn pass_input(channel: &Channel, steering: &Steering) {
    while let Ok(Some((input, _))) = channel.receive().await {
        steering.send(input).await;
    }
}

async fn session(live: &Live) -> Result<Arc<Session>> {
    match live
        .phase
        .subscribe()
        .wait_for(|phase| !matches!(phase, Phase::Starting))
        .await
        .as_deref()
    {
        Ok(Phase::Running(session)) => Ok(session.clone()),
        _ => Err(Error::new("the attempt is ending").remedy("go on from it with `immure resume`")),
    }
}

async fn ended(live: &Live) -> Reply {
    let mut phases = live.phase.subscribe();
    loop {
        if let Phase::Ended(evidence) = &*phases.borrow_and_update() {
            return Reply::Ended(Box::new(Evidence::clone(evidence)));
        }
        // `live` holds the sender, so this cannot fail.
        let _ = phases.changed().await;
    }
}
