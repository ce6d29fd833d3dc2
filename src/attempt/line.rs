//! The supervisor's line to PID 1.
//!
//! Once the worker runs, what comes up the line is hostile input: frames are bounded, a report
//! that nobody waits for is dropped, and one that does not parse ends the line.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio::sync::oneshot;

use super::bridge::Bridge;
use super::gate::Passed;
use crate::error::{Context, Error, Result};
use crate::frames::Frames;
use crate::init::wire::{self, Inside, Order, Program, Report, Rlimit, Terminal, Window};
use crate::plan::Plan;
use crate::relay::Echo;
use crate::sync::lock;

/// How long after the supervisor init acts on a deadline. It matters only if that is suspended.
pub const INIT_DEADLINE_DELAY: Duration = Duration::from_millis(500);

pub struct Line {
    frames: Arc<Frames>,
    /// `None` once the line has ended.
    waiting: Mutex<Option<Waiting>>,
    rlimits: Vec<Rlimit>,
    /// The ids that stand in for root, which must own a pipe to reopen it as `/dev/stdout`.
    stand_in: Option<u32>,
}

#[derive(Default)]
struct Waiting {
    next_id: u32,
    exits: HashMap<u32, oneshot::Sender<Exit>>,
    /// Init answers questions in the order in which they were put.
    answers: VecDeque<oneshot::Sender<(Report, Option<OwnedFd>)>>,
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
    gate: Frames,
    process: Process,
}

pub struct Process {
    pub id: u32,
    /// Fails if the line ends first.
    pub exit: oneshot::Receiver<Exit>,
}

impl Gated {
    pub async fn release(self, _: &Passed, program: &Program) -> Result<Process> {
        self.gate.send(&wire::encode(program), &[]).await.context("the process left the gate")?;
        Ok(self.process)
    }
}

impl Line {
    pub fn open(frames: Arc<Frames>, plan: &Plan) -> Arc<Self> {
        let rlimits = plan.limits.rlimits().into_iter();
        let line = Arc::new(Self {
            frames,
            waiting: Mutex::new(Some(Waiting::default())),
            rlimits: rlimits
                .map(|limit| Rlimit { resource: limit.resource, value: limit.value })
                .collect(),
            stand_in: plan.user.stands_in.then_some(plan.user.uid),
        });
        tokio::spawn(line.clone().listen());
        line
    }

    fn waiting(&self) -> MutexGuard<'_, Option<Waiting>> {
        lock(&self.waiting)
    }

    async fn listen(self: Arc<Self>) {
        while let Ok(Some(mut frame)) = self.frames.receive().await {
            match (wire::decode(&frame.bytes), self.waiting().as_mut()) {
                (Some(Report::Exited { id, status, alone, is_overdue }), Some(waiting)) => {
                    waiting
                        .exits
                        .remove(&id)
                        .map(|exit| exit.send(Exit { status, alone, is_overdue }));
                }
                (
                    Some(answer @ (Report::Socket | Report::Signalled { .. } | Report::Echo)),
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
    }

    /// The first process is the worker, which the gate observes.
    pub async fn spawn(&self, stdio: [OwnedFd; 3], terminal: Option<Terminal>) -> Result<Gated> {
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
                return Err(Error::new("only a pipe may go into the confinement"));
            }
            std::os::unix::fs::fchown(pipe, self.stand_in, self.stand_in)
                .context("cannot hand over a pipe")?;
        }
        let (gate, theirs) = Frames::pair(wire::LONGEST_REPORT).context("cannot make a gate")?;
        let order = Order::Spawn { id, observed: id == 0, terminal, rlimits: self.rlimits.clone() };
        let fds = [&theirs, &stdio[0], &stdio[1], &stdio[2]].map(AsFd::as_fd);
        self.frames.send(&wire::encode(&order), &fds).await.map_err(|_| gone())?;
        drop((theirs, stdio));

        let frame = gate.receive().await.ok().flatten().ok_or_else(gone)?;
        match wire::decode(&frame.bytes) {
            Some(Report::Ready { inside }) => {
                Ok(Gated { pid: frame.sender, inside, gate, process: Process { id, exit } })
            }
            Some(Report::SpawnFailed { errno }) => Err(Error::new("cannot start a process inside")
                .because(io::Error::from_raw_os_error(errno))
                .remedy("the attempt may be at its limit of processes or memory; raise it")),
            _ => Err(gone()),
        }
    }

    /// Init may be gone, which the process's exit then shows.
    pub async fn signal(&self, id: u32, signal: i32) {
        let _ = self.frames.send(&wire::encode(&Order::Signal { id, signal }), &[]).await;
    }

    pub async fn resize(&self, id: u32, window: Window) {
        let _ = self.frames.send(&wire::encode(&Order::Resize { id, window }), &[]).await;
    }

    /// Has init send SIGTERM and later end the sandbox, in case this process cannot.
    pub async fn set_deadline(&self, terminate_after: Option<Duration>, kill_after: Duration) {
        let delayed = |time: Duration| {
            u64::try_from(time.saturating_add(INIT_DEADLINE_DELAY).as_millis()).unwrap_or(u64::MAX)
        };
        let order = Order::Deadline {
            terminate_ms: terminate_after.map(delayed),
            kill_ms: delayed(kill_after),
        };
        let _ = self.frames.send(&wire::encode(&order), &[]).await;
    }

    pub fn is_open(&self) -> bool {
        self.waiting().is_some()
    }

    /// If init fails to obey, it exits, and no process reaches the gate.
    pub async fn confine(&self, filter: &[u8], ruleset: Option<OwnedFd>) -> Result<()> {
        let fds: Vec<_> = ruleset.iter().map(AsFd::as_fd).collect();
        self.frames
            .send(&wire::encode(&Order::Confine { filter: filter.into() }), &fds)
            .await
            .map_err(|_| gone())
    }

    async fn ask(&self, question: Order) -> io::Result<(Report, Option<OwnedFd>)> {
        let (deliver, answer) = oneshot::channel();
        let ended = || io::Error::other("init is gone");
        self.waiting().as_mut().ok_or_else(ended)?.answers.push_back(deliver);
        self.frames.send(&wire::encode(&question), &[]).await?;
        answer.await.map_err(|_| ended())
    }

    /// How many processes init says that it signalled.
    pub async fn signal_all(&self, signal: i32) -> u32 {
        if let Ok((Report::Signalled { count }, _)) = self.ask(Order::SignalAll { signal }).await {
            count
        } else {
            0
        }
    }

    /// A socket stays in the network namespace that it was made in, wherever it is used.
    pub async fn socket(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let (_, socket) = self.ask(Order::Socket { ipv6: address.is_ipv6() }).await?;
        let socket = std::net::TcpStream::from(socket.ok_or(io::ErrorKind::AddrNotAvailable)?);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket))
    }

    pub fn echo(self: Arc<Self>) -> Echo {
        let (echo, callers) = Echo::new();
        tokio::spawn(callers.serve(async move || self.ask(Order::Echo).await.is_ok()));
        echo
    }

    /// Sends an order that takes the pipes of a bridge.
    pub async fn bridge(&self, order: Order, echo: &Echo) -> io::Result<Bridge> {
        let (bridge, pipes) = Bridge::new(echo.clone())?;
        self.frames.send(&wire::encode(&order), &pipes.each_ref().map(AsFd::as_fd)).await?;
        Ok(bridge)
    }
}

fn gone() -> Error {
    Error::new("the confinement has ended").because("its init is gone")
}
