//! `immure serve`: supervises an attempt for the host at the other end of standard input and output.

use std::collections::HashMap;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde::Serialize;
use tokio::io::ReadHalf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{JoinSet, LocalSet};

use super::caller::HEARTBEAT;
use super::link::{self, Link, Mode, Stream};
use super::protocol::{Ask, GREETING, Order, Started, VERSION, WORKER};
use super::{Visit, carry, visit};
use crate::attempt::client::pipe;
use crate::attempt::doors::Doors;
use crate::attempt::prepare::Prepared;
use crate::attempt::stored::{PLAN, SPEC};
use crate::attempt::{
    self, Command, Evidence, Input, Outcome, Sink, Stop, Stopper, Store, Stored, Wiring,
};
use crate::engine::Tools;
use crate::error::{Context, Error, Result};
use crate::relay::{Bridged, Listener};
use crate::sync::lock;
use crate::units::Span;
use crate::{dirs, workspace};

/// This many missed heartbeats are a lost link, though SSH may not have noticed.
const MISSED_HEARTBEATS: u32 = 9;

/// Each takes a stream until the worker closes it, and one stream too many ends the whole link.
const MOST_CONNECTIONS: usize = link::MOST_STREAMS / 2;

/// A pipe, and whom to tell when it has ended.
type Offered = (OwnedFd, oneshot::Sender<()>);

struct Guest {
    store: Store,
    link: Link,
    stopper: Stopper,
    seats: Arc<Semaphore>,
    prepared: Mutex<Option<(Prepared, Tools)>>,
    doors: OnceLock<Arc<Doors>>,
    stored: OnceLock<Stored>,
    /// By process and stream number, until the stream is asked for.
    pipes: Mutex<HashMap<(u32, usize), Offered>>,
}

/// Returns once the link has ended, and with it the attempt.
pub async fn serve(stopper: Stopper) -> Result<()> {
    let mut stdout = std::io::stdout();
    writeln!(stdout, "{GREETING}{VERSION}").and_then(|()| stdout.flush()).map_err(link::failed)?;
    // sshd gives pipes or sockets, and tokio's pipes serve for both.
    let take = |fd: std::os::fd::BorrowedFd| {
        rustix::io::ioctl_fionbio(fd, true)?;
        fd.try_clone_to_owned()
    };
    let input = take(std::io::stdin().as_fd())
        .and_then(Receiver::from_owned_fd_unchecked)
        .map_err(link::failed)?;
    let output =
        take(stdout.as_fd()).and_then(Sender::from_owned_fd_unchecked).map_err(link::failed)?;
    let (link, mut arrivals) = Link::over(tokio::io::join(input, output), Mode::Server);
    let guest = Arc::new(Guest {
        store: Store::open()?,
        link,
        stopper,
        seats: Semaphore::new(MOST_CONNECTIONS).into(),
        prepared: Mutex::default(),
        doors: OnceLock::new(),
        stored: OnceLock::new(),
        pipes: Mutex::default(),
    });
    let work = async {
        let mut answers = JoinSet::new();
        while let Some(stream) = arrivals.recv().await {
            while answers.try_join_next().is_some() {}
            answers.spawn_local(guest.clone().answer(stream));
        }
        guest.lose();
        lock(&guest.pipes).clear();
        answers.join_all().await;
    };
    LocalSet::new().run_until(work).await;
    Ok(())
}

async fn reply<T: Serialize>(
    stream: &mut (impl tokio::io::AsyncWrite + Unpin),
    answer: Result<T>,
) -> Result<()> {
    link::send(stream, &answer).await
}

impl Guest {
    fn lose(&self) {
        self.stopper.stop(Stop {
            outcome: Outcome::lost("the link was lost"),
            grace: Some(Duration::ZERO),
        });
    }

    async fn answer(self: Arc<Self>, mut stream: Stream) -> Result<()> {
        match link::receive(&mut stream).await? {
            Ask::Prepare(order) => reply(&mut stream, self.prepare(*order)).await,
            Ask::Put(id, tree) => {
                let place = visit::place_of(&self.store, &id, tree)?;
                let received = async {
                    dirs::create_private(&visit::directory(&self.store, &id)?)?;
                    carry::receive_tree(&mut stream, place, carry::room_in(self.store.root())).await
                };
                let received = received.await;
                reply(&mut stream, received).await
            }
            Ask::Get(id, tree) => {
                reply(&mut stream, Ok(())).await?;
                carry::send_tree(visit::place_of(&self.store, &id, tree)?, &mut stream).await
            }
            Ask::Start => self.run(stream).await,
            Ask::Listen(port) => reply(&mut stream, self.listen(port).await).await,
            Ask::Dial(port) => {
                let seat =
                    self.seats.clone().try_acquire_owned().context("too many connections")?;
                match self.doors()?.dial(port).await.context("nothing listens there") {
                    Ok(server) => {
                        reply(&mut stream, Ok(())).await?;
                        tokio::spawn(carry::join(stream, server, seat));
                        Ok(())
                    }
                    Err(error) => reply::<()>(&mut stream, Err(error)).await,
                }
            }
            Ask::Echo => {
                while let Ok(byte) = stream.read_u8().await {
                    self.doors()?.catch_up().await;
                    stream.write_u8(byte).await.map_err(link::failed)?;
                }
                Ok(())
            }
            Ask::Exec(process, command) => self.exec(process, command, stream).await,
            Ask::Stream(process, number) => {
                let (pipe, mut ended) =
                    lock(&self.pipes).remove(&(process, number)).ok_or_else(link::lost)?;
                let carried = if number == 0 {
                    carry::to_pipe(&mut stream, pipe).await
                } else {
                    carry::from_pipe(pipe, &mut stream, ended.closed()).await
                };
                carried.map_err(link::failed)
            }
            Ask::Settle(id, grace) => reply(&mut stream, self.settle(&id, grace).await).await,
            Ask::Forget(id) => reply(&mut stream, self.forget(&id).await).await,
            Ask::Arrive(_) => Ok(()),
        }
    }

    fn prepare(&self, order: Order) -> Result<()> {
        let request = attempt::Request {
            command: order.command.clone(),
            waived: order.waived.clone(),
            interactive: order.terminal.is_some(),
            visit: Some(Visit { order, gate: None }),
            ..Default::default()
        };
        let prepared = attempt::prepare(request, &drop)?;
        let tools = prepared.tools()?;
        *lock(&self.prepared) = Some((prepared, tools));
        Ok(())
    }

    fn doors(&self) -> Result<&Arc<Doors>> {
        self.doors.get().ok_or_else(|| Error::new("the attempt has not reached its gate"))
    }

    /// Keeps a process's pipes for the streams that will ask for them. Resolves when its output has gone.
    fn offer(&self, process: u32, pipes: [OwnedFd; 3]) -> impl Future<Output = ()> + use<> {
        let keep = |(number, pipe)| {
            let (ended, end) = oneshot::channel();
            lock(&self.pipes).insert((process, number), (pipe, ended));
            end
        };
        let ends: Vec<_> = pipes.into_iter().enumerate().map(keep).collect();
        async move {
            for end in ends.into_iter().skip(1) {
                let _ = end.await;
            }
        }
    }

    async fn run(&self, stream: Stream) -> Result<()> {
        let (mut down, mut up) = tokio::io::split(stream);
        let (mut prepared, tools) = lock(&self.prepared).take().ok_or_else(link::lost)?;
        let ((offer, doors), (release, released)) = (oneshot::channel(), oneshot::channel());
        let visit = prepared.common.request.visit.as_mut().ok_or_else(link::lost)?;
        visit.gate = Some((offer, released));
        let [(stdin, keys), (stdout, output), (stderr, errors)] = [pipe()?, pipe()?, pipe()?];
        let delivered = self.offer(WORKER, [keys.into(), stdout.into(), stderr.into()]);
        let wiring = Wiring {
            stdin,
            terminal: visit.order.terminal,
            keyboard: None,
            stopper: self.stopper.clone(),
            listener: Arc::new(drop),
        };
        let meet = async {
            let doors = doors.await.map_err(|_| link::lost())?;
            self.doors.get_or_init(|| doors);
            reply(&mut up, Ok(())).await?;
            release.send(link::receive(&mut down).await?).map_err(|_| link::lost())
        };
        let running = match tokio::join!(prepared.start(tools, wiring), meet).0 {
            Ok(running) => running,
            Err(error) => return reply::<()>(&mut up, Err(error)).await,
        };
        let stored = self.stored.get_or_init(|| running.stored().clone());
        let _ = reply(&mut up, started(stored)).await;

        let resize = running.resizer();
        let listen = async {
            while let Some(input) = next_input(&mut down).await {
                if let Input::Resize(size) = input {
                    resize(size).await;
                }
            }
            self.lose();
            std::future::pending().await
        };
        let finish = async {
            let (evidence, _) =
                running.finish([output, errors].map(|pipe| Some(Box::new(pipe) as Sink))).await;
            tokio::select! { () = delivered => {}, _ = self.stopper.asked() => {} }
            evidence
        };
        let evidence = tokio::select! { evidence = finish => evidence, never = listen => never };
        reply(&mut up, Ok(evidence.outcome())).await
    }

    async fn exec(&self, process: u32, command: Command, stream: Stream) -> Result<()> {
        let (mut down, mut up) = tokio::io::split(stream);
        let (following, pipes) = match self.stored.get().ok_or_else(link::lost)?.exec(command).await
        {
            Ok(started) => started,
            Err(error) => return reply::<()>(&mut up, Err(error)).await,
        };
        let stdin = pipes.stdin.ok_or_else(link::lost)?;
        let delivered =
            self.offer(process, [stdin.into(), pipes.stdout.into(), pipes.stderr.into()]);
        reply(&mut up, Ok(())).await?;
        let listen = async {
            while let Some(input) = next_input(&mut down).await {
                following.send(input).await;
            }
        };
        let outcome = tokio::select! { outcome = following.outcome() => outcome, () = listen => return Ok(()) };
        // What the command left running may hold its output open, and is not waited for.
        drop(delivered);
        reply(&mut up, outcome).await
    }

    async fn listen(&self, wanted: u16) -> Result<u16> {
        let (port, listener) =
            self.doors()?.open(wanted).await.context("the other host refused")?;
        let (link, seats) = (self.link.clone(), self.seats.clone());
        let pass_on = async move |mut worker: Box<dyn Bridged>| {
            let Ok(seat) = seats.clone().try_acquire_owned() else { return worker.abort() };
            if let Ok(stream) = link.open(&Ask::Arrive(wanted)).await {
                tokio::spawn(carry::join(stream, worker, seat));
            }
        };
        tokio::task::spawn_local(async move {
            match listener {
                Listener::Bridged(mut arrivals) => {
                    while let Some(worker) = arrivals.recv().await {
                        pass_on(worker).await
                    }
                }
                Listener::Tcp(listener) => {
                    let Ok(listener) = tokio::net::TcpListener::from_std(listener) else { return };
                    loop {
                        match listener
                            .accept()
                            .await
                            .and_then(|(worker, _)| worker.set_nodelay(true).map(|()| worker))
                        {
                            Ok(worker) => pass_on(Box::new(worker)).await,
                            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                        }
                    }
                }
            }
        });
        Ok(port)
    }

    fn find(&self, id: &str) -> Result<Option<Stored>> {
        Ok(self.store.all()?.into_iter().find(|stored| stored.id() == id))
    }

    async fn settle(&self, id: &str, grace: Option<Span>) -> Result<Option<Evidence>> {
        let Some(stored) = self.find(id)? else { return Ok(None) };
        match stored.stop(grace).await {
            // An attempt that was refused before its gate takes its record with it.
            Err(_) if !stored.dir().exists() => Ok(None),
            stopped => stopped.and(stored.reconcile().await).map(Some),
        }
    }

    async fn forget(&self, id: &str) -> Result<()> {
        if let Some(stored) = self.find(id)? {
            stored.remove(true).await?;
        }
        workspace::remove_tree(&visit::directory(&self.store, id)?)
    }
}

fn started(stored: &Stored) -> Result<Started> {
    let read = |name| {
        std::fs::read(stored.dir().join(name))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default()
    };
    Ok(Started { evidence: stored.evidence()?.into(), plan: read(PLAN), spec: read(SPEC) })
}

/// `None` once the caller has left or fallen silent.
async fn next_input(down: &mut ReadHalf<Stream>) -> Option<Input> {
    loop {
        if let Some(input) =
            tokio::time::timeout(HEARTBEAT * MISSED_HEARTBEATS, link::receive(down))
                .await
                .ok()?
                .ok()?
        {
            return Some(input);
        }
    }
}
