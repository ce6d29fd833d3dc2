//! The control socket, on which the user's other commands reach a supervisor.
//!
//! It lies in the attempt's private directory, which no worker sees, and serves only the user who
//! owns it. A connection carries one request; `exec` and `attach` then go on with [`Input`].

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::publish;
use super::shared::{Phase, Session, SharedState};
use crate::base::frames::Frames;
use crate::base::{Error, ErrorKind, Result, ResultExt, Span, runtime};
use crate::init::wire::MAX_REQUEST_SIZE;
use crate::policy::Publish;
use crate::record::evidence::Published;
use crate::record::{AttemptOutcome, Evidence, OutcomeKind, REFUSED_STATUS};
use crate::relay::control::{RelayReply, RelayRequest};
use crate::sandbox::{Command, Input, Process, ProcessControl, Stop};
use crate::store::attempt::SOCKET;
use crate::workspace::Checkpoint;

/// How long a killed command is waited for. Its terminal may hold output that nobody reads.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long those who wait get to take their answer once the attempt has ended.
const LAST_REPLY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlRequest {
    Wait,
    Stop {
        grace: Option<Span>,
    },
    Relay(RelayRequest),
    /// Carries pipes for standard input, output and error.
    Exec(Command),
    /// Carries pipes for standard output and error.
    Attach,
    /// Brings the workspace here up to date with that of a worker on another host.
    Refresh,
    Checkpoint,
    Publish(Vec<Publish>),
    /// Carries pipes to read to their end, for processes that a command left in the background.
    Discard,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlReply {
    Ended(Box<Evidence>),
    Relay(RelayReply),
    Exited(AttemptOutcome),
    /// Carries the pipe to the worker's terminal, if it has one.
    Attached,
    Refreshed,
    Checkpoint(Option<Checkpoint>),
    Published(Vec<Published>),
    Discarding,
}

/// JSON in frames.
pub struct Channel(Frames);

impl Channel {
    /// The client's end. A reply may hold the evidence, which grows with each command.
    pub fn to_supervisor(socket: UnixStream) -> Self {
        Self(Frames::new(socket, u32::MAX as usize))
    }

    fn to_client(socket: UnixStream) -> Self {
        Self(Frames::new(socket, MAX_REQUEST_SIZE))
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

/// Serves the socket, until the attempt has ended and all who waited have been told.
pub async fn serve(listener: UnixListener, shared: Arc<SharedState>) {
    let mut clients = JoinSet::new();
    let me = rustix::process::geteuid().as_raw();
    loop {
        tokio::select! {
            biased;
            (socket, _) = runtime::accept(|| listener.accept()) => {
                if socket.peer_cred().is_ok_and(|peer| peer.uid() == me) {
                    clients.spawn(answer(Channel::to_client(socket), shared.clone()));
                }
            }
            Some(_) = clients.join_next() => {}
            _ = ended(&shared) => break,
        }
    }
    drop(listener);
    let _ = tokio::time::timeout(LAST_REPLY_TIMEOUT, async {
        while clients.join_next().await.is_some() {}
    })
    .await;
}

async fn answer(channel: Channel, shared: Arc<SharedState>) {
    let reply = match channel.receive().await {
        Ok(None) => return,
        Ok(Some((request, fds))) => obey(request, fds, &channel, &shared).await,
        Err(cause) => Err(ErrorKind::Unsupported
            .error("the attempt's supervisor does not know that request")
            .because(cause)
            .remedy("use the version of immure that started it")),
    };
    let _ = channel.send(&reply, &[]).await;
}

async fn obey(
    request: ControlRequest,
    fds: Vec<OwnedFd>,
    channel: &Channel,
    shared: &SharedState,
) -> Result<ControlReply> {
    match request {
        ControlRequest::Wait => tokio::select! {
            reply = ended(shared) => Ok(reply),
            _ = channel.receive::<Input>() => Err(ErrorKind::Interrupted.error("the client left")),
        },
        ControlRequest::Stop { grace } => {
            shared
                .stopper
                .stop(Stop { grace: grace.map(|grace| grace.0), ..Stop::by_signal(libc::SIGTERM) });
            Ok(ended(shared).await)
        }
        ControlRequest::Relay(request) => {
            #[cfg(test_hooks)]
            let request = crate::engine::weaken::request(request);
            // A grant needs its port, which opens only with the sandbox. Revoking never waits.
            if matches!(request, RelayRequest::Grant { .. }) {
                session(shared).await?;
            }
            shared.relay.handle(request).await.map(ControlReply::Relay)
        }
        ControlRequest::Refresh => {
            session(shared).await?.sandbox.fetch_workspace().await.map(|()| ControlReply::Refreshed)
        }
        ControlRequest::Checkpoint => {
            let sandbox = session(shared).await?.sandbox.clone();
            shared.checkpoints.take(sandbox, false).await.map(ControlReply::Checkpoint)
        }
        ControlRequest::Publish(ports) => {
            publish(&ports, shared).await.map(ControlReply::Published)
        }
        ControlRequest::Exec(command) => exec(command, fds, channel, shared).await,
        ControlRequest::Discard => {
            for pipe in fds {
                let mut pipe = pipe::Receiver::from_owned_fd(pipe).context("cannot use a pipe")?;
                tokio::spawn(
                    async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await },
                );
            }
            Ok(ControlReply::Discarding)
        }
        ControlRequest::Attach => {
            let session = session(shared).await?;
            for (viewers, pipe) in shared.viewers.iter().zip(fds) {
                viewers.add(pipe).context("cannot attach")?;
            }
            let keyboard: Vec<_> = shared.keyboard.iter().map(AsFd::as_fd).collect();
            channel
                .send(&Ok::<_, Error>(ControlReply::Attached), &keyboard)
                .await
                .context("cannot attach")?;
            tokio::select! {
                reply = ended(shared) => Ok(reply),
                () = pass_input(channel, &*session.worker) => Err(ErrorKind::Interrupted.error("the client left")),
            }
        }
    }
}

async fn publish(ports: &[Publish], shared: &SharedState) -> Result<Vec<Published>> {
    let supervisor = session(shared).await?.publish.clone().ok_or_else(|| {
        ErrorKind::Unsupported
            .error("this attempt's engine cannot give --publish")
            .because("it has no network of its own")
            .remedy("use another engine")
    })?;
    let (bound, (answer, answered)) = (publish::bind(ports).await?, oneshot::channel());
    let published = bound.iter().map(|(port, _)| *port).collect();
    let _ = supervisor.send((bound, answer)).await;
    answered
        .await
        .map_err(|_| ErrorKind::WrongState.error("the attempt is ending"))?
        .map(|()| published)
}

async fn exec(
    mut command: Command,
    fds: Vec<OwnedFd>,
    channel: &Channel,
    shared: &SharedState,
) -> Result<ControlReply> {
    let session = session(shared).await?;
    let stdio = fds.try_into().map_err(|_| {
        ErrorKind::LimitExceeded.error("the supervisor has no room for more descriptors")
    })?;
    let (timeout, open) =
        (command.timeout.take(), shared.execs.start(&command.argv, command.user.clone())?);
    let outcome =
        async { follow(session.sandbox.spawn(command, stdio).await?, timeout, channel).await };
    let outcome = outcome.await;
    let refused = |error| AttemptOutcome::new(OutcomeKind::Refused, REFUSED_STATUS, Some(error));
    shared.execs.end(open, outcome.clone().unwrap_or_else(refused));
    outcome.map(ControlReply::Exited)
}

/// Waits for a command. If its time is over or its client leaves, it is killed with all that it
/// started.
async fn follow(
    Process { control, mut outcome }: Process,
    timeout: Option<Duration>,
    channel: &Channel,
) -> Result<AttemptOutcome> {
    let killed_as = tokio::select! {
        outcome = &mut outcome => return outcome,
        () = pass_input(channel, &*control) => AttemptOutcome::cancelled(libc::SIGKILL),
        () = async { tokio::time::sleep(timeout.unwrap_or_default()).await }, if timeout.is_some() => AttemptOutcome::deadline(),
    };
    control.send(Input::Signal(libc::SIGKILL)).await;
    let _ = tokio::time::timeout(KILL_TIMEOUT, outcome).await;
    Ok(killed_as)
}

/// Forwards a client's signals and resizes to a process, until the client leaves.
async fn pass_input(channel: &Channel, control: &dyn ProcessControl) {
    while let Ok(Some((input, _))) = channel.receive().await {
        control.send(input).await;
    }
}

async fn session(shared: &SharedState) -> Result<Arc<Session>> {
    match shared
        .phase
        .subscribe()
        .wait_for(|phase| !matches!(phase, Phase::Starting))
        .await
        .as_deref()
    {
        Ok(Phase::Running(session)) => Ok(session.clone()),
        _ => Err(ErrorKind::WrongState
            .error("the attempt is ending")
            .remedy("go on from it with `immure resume`")),
    }
}

async fn ended(shared: &SharedState) -> ControlReply {
    let mut phases = shared.phase.subscribe();
    loop {
        if let Phase::Ended(evidence) = &*phases.borrow_and_update() {
            return ControlReply::Ended(Box::new(Evidence::clone(evidence)));
        }
        // `shared` holds the sender, so this cannot fail.
        let _ = phases.changed().await;
    }
}
