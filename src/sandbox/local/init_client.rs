//! The supervisor's connection to PID 1.
//!
//! Once the worker runs, what init sends is untrusted: frames are bounded, an event that nobody
//! waits for is dropped, and one that does not parse ends the connection.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio::sync::{oneshot, watch};

use super::bridge::Bridge;
use super::gate::Passed;
use crate::base::frames::Frames;
use crate::base::{Error, ErrorKind, Result, ResultExt, lock};
use crate::init::wire::{
    self, Ids, InitEvent, InitRequest, Inside, MAX_EVENT_SIZE, Program, Rlimit, StartFailure,
    Terminal, Window,
};
use crate::plan::Plan;
use crate::relay::Echo;
use crate::sandbox::process::WindowSize;

/// How much later than the supervisor init acts on a deadline. It matters only if the supervisor is
/// suspended.
pub const INIT_DEADLINE_DELAY: Duration = Duration::from_millis(500);

pub struct InitClient {
    frames: Arc<Frames>,
    /// Those who wait for init's events. `None` once the connection has ended.
    waiting: Mutex<Option<Waiting>>,
    closed: watch::Sender<bool>,
    rlimits: Vec<Rlimit>,
    /// The ids that stand in for root, which must own a pipe to reopen it as `/dev/stdout`.
    stand_in: Option<u32>,
}

#[derive(Default)]
struct Waiting {
    next_id: u32,
    exits: HashMap<u32, oneshot::Sender<Exit>>,
    /// Those who wait for an answer. Init answers in the order of the requests.
    answers: VecDeque<oneshot::Sender<(InitEvent, Option<OwnedFd>)>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Exit {
    /// As from `waitpid`.
    pub status: i32,
    /// Init says that no other process is left.
    pub alone: bool,
    /// Init had ended it for passing its deadline.
    pub is_overdue: bool,
}

/// A process that is confined and has not been told what to run.
pub struct Gated {
    /// Its pid on the host, as the kernel gave it.
    pub pid: Option<i32>,
    pub inside: Option<Inside>,
    process: InitProcess,
}

pub struct InitProcess {
    pub id: u32,
    /// Its exit. It fails if the connection to init ends first.
    pub exit: oneshot::Receiver<Exit>,
    gate: Frames,
}

impl InitProcess {
    /// Why the process did not become its program. Call it once the process has ended.
    pub async fn start_failure(&self) -> Option<StartFailure> {
        match wire::decode(&self.gate.receive().await.ok()??.bytes)? {
            InitEvent::NotRun { failure } => Some(failure),
            _ => None,
        }
    }
}

impl Gated {
    pub async fn release(self, _: &Passed, program: &Program) -> Result<InitProcess> {
        self.process
            .gate
            .send(&wire::encode(program), &[])
            .await
            .context("the process left the gate")?;
        Ok(self.process)
    }
}

impl InitClient {
    pub fn open(frames: Arc<Frames>, plan: &Plan) -> Arc<Self> {
        let rlimits = plan.limits.rlimits().into_iter();
        let client = Arc::new(Self {
            frames,
            waiting: Mutex::new(Some(Waiting::default())),
            closed: watch::Sender::new(false),
            rlimits: rlimits
                .map(|limit| Rlimit { resource: limit.resource, value: limit.value })
                .collect(),
            stand_in: plan.user.stands_in.then_some(plan.user.uid),
        });
        tokio::spawn(client.clone().listen());
        client
    }

    fn waiting(&self) -> MutexGuard<'_, Option<Waiting>> {
        lock(&self.waiting)
    }

    async fn listen(self: Arc<Self>) {
        while let Ok(Some(mut frame)) = self.frames.receive().await {
            match (wire::decode(&frame.bytes), self.waiting().as_mut()) {
                (Some(InitEvent::Exited { id, status, alone, is_overdue }), Some(waiting)) => {
                    waiting
                        .exits
                        .remove(&id)
                        .map(|exit| exit.send(Exit { status, alone, is_overdue }));
                }
                (
                    Some(
                        answer
                        @ (InitEvent::Socket | InitEvent::Signalled { .. } | InitEvent::Echo),
                    ),
                    Some(waiting),
                ) => {
                    waiting.answers.pop_front().map(|asker| asker.send((answer, frame.fds.pop())));
                }
                _ => break,
            }
            // A flood of reports must not keep the deadline from its turn.
            tokio::task::yield_now().await;
        }
        *self.waiting() = None;
        self.closed.send_replace(true);
    }

    /// Resolves once the connection to init has ended.
    pub async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }

    /// Starts a process that waits at its gate. The first is the worker, which the gate observes.
    pub async fn spawn(
        &self,
        stdio: [OwnedFd; 3],
        terminal: Option<(WindowSize, bool)>,
        user: Option<&str>,
    ) -> Result<Gated> {
        let terminal =
            terminal.map(|(size, takes_stderr)| Terminal { window: window(size), takes_stderr });
        let (report_exit, exit) = oneshot::channel();
        let id = {
            let mut waiting = self.waiting();
            let waiting = waiting.as_mut().ok_or_else(gone)?;
            waiting.exits.retain(|_, exit| !exit.is_closed());
            waiting.exits.insert(waiting.next_id, report_exit);
            waiting.next_id += 1;
            waiting.next_id - 1
        };
        for pipe in &stdio {
            let stat = rustix::fs::fstat(pipe).context("cannot check a standard stream")?;
            if !rustix::fs::FileType::from_raw_mode(stat.st_mode).is_fifo() {
                return Err(
                    ErrorKind::InvalidInput.error("only a pipe may go into the confinement")
                );
            }
            std::os::unix::fs::fchown(pipe, self.stand_in, self.stand_in)
                .context("cannot hand over a pipe")?;
        }
        let (gate, theirs) = Frames::pair(MAX_EVENT_SIZE).context("cannot make a gate")?;
        let request = InitRequest::Spawn {
            id,
            observed: id == 0,
            terminal,
            rlimits: self.rlimits.clone(),
            user: user.map(Into::into),
        };
        let fds = [&theirs, &stdio[0], &stdio[1], &stdio[2]].map(AsFd::as_fd);
        self.frames.send(&wire::encode(&request), &fds).await.map_err(|_| gone())?;
        drop((theirs, stdio));

        let frame = gate.receive().await.ok().flatten().ok_or_else(gone)?;
        match wire::decode(&frame.bytes) {
            Some(InitEvent::Ready { inside }) => {
                Ok(Gated { pid: frame.sender, inside, process: InitProcess { id, exit, gate } })
            }
            Some(InitEvent::SpawnFailed { errno }) => Err(ErrorKind::LimitExceeded
                .error("cannot start a process inside")
                .because(io::Error::from_raw_os_error(errno))
                .remedy("the attempt may be at its limit of processes or memory; raise it")),
            _ => Err(gone()),
        }
    }

    /// Signals a process group. If init is gone, the process's exit shows that.
    pub async fn signal(&self, id: u32, signal: i32) {
        let _ = self.frames.send(&wire::encode(&InitRequest::Signal { id, signal }), &[]).await;
    }

    pub async fn resize(&self, id: u32, size: WindowSize) {
        let window = window(size);
        let _ = self.frames.send(&wire::encode(&InitRequest::Resize { id, window }), &[]).await;
    }

    /// Has init send SIGTERM and later end the sandbox, in case this process cannot.
    pub async fn set_deadline(&self, terminate_after: Option<Duration>, kill_after: Duration) {
        let delayed = |time: Duration| {
            u64::try_from(time.saturating_add(INIT_DEADLINE_DELAY).as_millis()).unwrap_or(u64::MAX)
        };
        let request = InitRequest::Deadline {
            terminate_ms: terminate_after.map(delayed),
            kill_ms: delayed(kill_after),
        };
        let _ = self.frames.send(&wire::encode(&request), &[]).await;
    }

    pub async fn allow_pause(&self, is_allowed: bool) {
        let request = InitRequest::AllowPause { is_allowed };
        let _ = self.frames.send(&wire::encode(&request), &[]).await;
    }

    pub fn is_open(&self) -> bool {
        self.waiting().is_some()
    }

    /// Has init install the filter. If that fails init exits, and no process reaches the gate.
    pub async fn confine(&self, filter: &[u8], ruleset: Option<OwnedFd>) -> Result<()> {
        let fds: Vec<_> = ruleset.iter().map(AsFd::as_fd).collect();
        self.frames
            .send(&wire::encode(&InitRequest::Confine { filter: filter.into() }), &fds)
            .await
            .map_err(|_| gone())
    }

    /// Has init run its children as `main`, or as the user that each names, under `filters`.
    pub async fn enable_users(&self, main: Ids, filters: Vec<Vec<u8>>) -> Result<()> {
        let request = InitRequest::Users { main, filters, rlimits: self.rlimits.clone() };
        self.frames.send(&wire::encode(&request), &[]).await.map_err(|_| gone())
    }

    async fn ask(&self, request: InitRequest) -> io::Result<(InitEvent, Option<OwnedFd>)> {
        let (deliver, answer) = oneshot::channel();
        let ended = || io::Error::other("init is gone");
        self.waiting().as_mut().ok_or_else(ended)?.answers.push_back(deliver);
        self.frames.send(&wire::encode(&request), &[]).await?;
        answer.await.map_err(|_| ended())
    }

    /// Signals every process inside, and returns init's count of them.
    pub async fn signal_all(&self, signal: i32) -> u32 {
        if let Ok((InitEvent::Signalled { count }, _)) =
            self.ask(InitRequest::SignalAll { signal }).await
        {
            count
        } else {
            0
        }
    }

    /// Gets a socket of the worker's network namespace, which stays in it wherever it is used.
    pub async fn socket(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let (_, socket) = self.ask(InitRequest::Socket { ipv6: address.is_ipv6() }).await?;
        let socket = std::net::TcpStream::from(socket.ok_or(io::ErrorKind::AddrNotAvailable)?);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket))
    }

    pub fn echo(self: Arc<Self>) -> Echo {
        let (echo, callers) = Echo::new();
        tokio::spawn(callers.serve(async move || self.ask(InitRequest::Echo).await.is_ok()));
        echo
    }

    /// Sends a request that takes the pipes of a bridge.
    pub async fn bridge(&self, request: InitRequest, echo: &Echo) -> io::Result<Bridge> {
        let (bridge, pipes) = Bridge::new(echo.clone())?;
        self.frames.send(&wire::encode(&request), &pipes.each_ref().map(AsFd::as_fd)).await?;
        Ok(bridge)
    }
}

fn gone() -> Error {
    ErrorKind::WrongState.error("the confinement has ended").because("its init is gone")
}

fn window(WindowSize { rows, columns, width, height }: WindowSize) -> Window {
    Window { rows, columns, width, height }
}
