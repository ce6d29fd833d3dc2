//! `immure serve`: supervises an attempt for the host at the other end of standard input and output.

use std::collections::HashMap;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{JoinSet, LocalSet};
use yamux::Mode;

use super::hosting::{self, ClientRelay};
use super::link::{self, Link, MAX_STREAMS, Stream};
use super::protocol::{
    GREETING, HEARTBEAT, RemoteRequest, Started, StreamRequest, VERSION, WORKER,
};
use super::transfer;
use crate::base::dirs::{self, pipe};
use crate::base::{Context, ErrorKind, Result, ResultExt, Span, lock, runtime};
use crate::record::{AttemptOutcome, Evidence};
use crate::relay::Bind;
use crate::relay::{Bridged, Listener};
use crate::sandbox::files::{PLAN, SPEC};
use crate::sandbox::local::backend::Local;
use crate::sandbox::{Command, Input, Sandbox, Stop, Stopper};
use crate::store::{AttemptDir, Store};
use crate::supervisor::{AttemptIo, Prepared, Sink};
use crate::workspace;

/// This many missed heartbeats are a lost link, though SSH may not have noticed.
const MISSED_HEARTBEATS: u32 = 9;

/// The connection limit. Each takes a stream, and one stream too many ends the whole link.
const MAX_CONNECTIONS: usize = MAX_STREAMS / 2;

/// A pipe, and whom to tell when it has ended.
type Offered = (OwnedFd, oneshot::Sender<()>);

struct Server {
    store: Store,
    link: Link,
    stopper: Stopper,
    permits: Arc<Semaphore>,
    prepared: Mutex<Option<(Prepared, RemoteRequest)>>,
    sandbox: OnceLock<Arc<dyn Sandbox>>,
    attempt: OnceLock<AttemptDir>,
    /// By process and stream number, until the stream is asked for.
    pipes: Mutex<HashMap<(u32, usize), Offered>>,
}

/// Serves one client, until the link and with it the attempt have ended.
pub async fn serve(stopper: Stopper, context: &Context) -> Result<()> {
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
    let server = Rc::new(Server {
        store: Store::open(context)?,
        link,
        stopper,
        permits: Semaphore::new(MAX_CONNECTIONS).into(),
        prepared: Mutex::default(),
        sandbox: OnceLock::new(),
        attempt: OnceLock::new(),
        pipes: Mutex::default(),
    });
    let work = async {
        let mut answers = JoinSet::new();
        while let Some(stream) = arrivals.recv().await {
            while answers.try_join_next().is_some() {}
            answers.spawn_local(server.clone().answer(stream));
        }
        server.lose();
        lock(&server.pipes).clear();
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

impl Server {
    fn lose(&self) {
        self.stopper.stop(Stop {
            outcome: AttemptOutcome::lost("the link was lost"),
            grace: Some(Duration::ZERO),
        });
    }

    async fn answer(self: Rc<Self>, mut stream: Stream) -> Result<()> {
        match link::receive(&mut stream).await? {
            StreamRequest::Prepare(request) => reply(&mut stream, self.prepare(*request)).await,
            StreamRequest::Put(id, tree) => {
                let place = hosting::place_of(&self.store, &id, tree)?;
                let received = async {
                    dirs::create_private(&hosting::directory(&self.store, &id)?)?;
                    transfer::receive_tree(&mut stream, place, transfer::room_in(self.store.root()))
                        .await
                };
                let received = received.await;
                reply(&mut stream, received).await
            }
            StreamRequest::Get(id, tree) => {
                reply(&mut stream, Ok(())).await?;
                transfer::send_tree(hosting::place_of(&self.store, &id, tree)?, &mut stream).await
            }
            StreamRequest::Start => self.run(stream).await,
            StreamRequest::Listen(bind) => reply(&mut stream, self.listen(bind).await).await,
            StreamRequest::Dial(address) => {
                let permit =
                    self.permits.clone().try_acquire_owned().context("too many connections")?;
                match self.sandbox()?.dial(address).await.context("nothing listens there") {
                    Ok(server) => {
                        reply(&mut stream, Ok(())).await?;
                        tokio::spawn(transfer::join(stream, server, permit));
                        Ok(())
                    }
                    Err(error) => reply::<()>(&mut stream, Err(error)).await,
                }
            }
            StreamRequest::Echo => {
                while let Ok(byte) = stream.read_u8().await {
                    self.sandbox()?.catch_up().await;
                    stream.write_u8(byte).await.map_err(link::failed)?;
                }
                Ok(())
            }
            StreamRequest::Exec(process, command) => self.exec(process, command, stream).await,
            StreamRequest::Stream(process, number) => {
                let (pipe, mut ended) =
                    lock(&self.pipes).remove(&(process, number)).ok_or_else(link::lost)?;
                let carried = if number == 0 {
                    transfer::to_pipe(&mut stream, pipe).await
                } else {
                    transfer::from_pipe(pipe, &mut stream, ended.closed()).await
                };
                carried.map_err(link::failed)
            }
            StreamRequest::Settle(id, grace) => {
                reply(&mut stream, self.settle(&id, grace).await).await
            }
            StreamRequest::Forget(id) => reply(&mut stream, self.forget(&id).await).await,
            StreamRequest::Arrive(..) => Ok(()),
        }
    }

    fn prepare(&self, request: RemoteRequest) -> Result<()> {
        *lock(&self.prepared) = Some((hosting::prepare(&request, &self.store)?, request));
        Ok(())
    }

    fn sandbox(&self) -> Result<&Arc<dyn Sandbox>> {
        self.sandbox
            .get()
            .ok_or_else(|| ErrorKind::WrongState.error("the attempt has not reached its gate"))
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
        let (prepared, RemoteRequest { ports, terminal, .. }) =
            lock(&self.prepared).take().ok_or_else(link::lost)?;
        let ((at_gate, sandbox), (release, released)) = (oneshot::channel(), oneshot::channel());
        let [(stdin, keys), (stdout, output), (stderr, errors)] = [pipe()?, pipe()?, pipe()?];
        let delivered = self.offer(WORKER, [keys.into(), stdout.into(), stderr.into()]);
        let io = AttemptIo {
            terminal,
            port_server: Some(Box::new(ClientRelay { ports, at_gate, released })),
            ..AttemptIo::new(stdin, self.stopper.clone())
        };
        let meet = async {
            let sandbox = sandbox.await.map_err(|_| link::lost())?;
            self.sandbox.get_or_init(|| sandbox);
            reply(&mut up, Ok(())).await?;
            release.send(link::receive(&mut down).await?).map_err(|_| link::lost())
        };
        let running = match tokio::join!(prepared.start(io), meet).0 {
            Ok(running) => running,
            Err(error) => return reply::<()>(&mut up, Err(error)).await,
        };
        let attempt = self.attempt.get_or_init(|| running.attempt().clone());
        let _ = reply(&mut up, started(attempt)).await;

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
        let (following, pipes) =
            match self.attempt.get().ok_or_else(link::lost)?.exec(command).await {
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

    async fn listen(&self, wanted: Bind) -> Result<u16> {
        let (port, listener) =
            self.sandbox()?.listen(wanted).await.context("the other host refused")?;
        let (link, permits) = (self.link.clone(), self.permits.clone());
        let pass_on = async move |mut worker: Box<dyn Bridged>| {
            let Ok(permit) = permits.clone().try_acquire_owned() else { return worker.abort() };
            if let Ok(stream) =
                link.open(&StreamRequest::Arrive(wanted, worker.destination())).await
            {
                tokio::spawn(transfer::join(stream, worker, permit));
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
                        let (worker, _) = runtime::accept(|| listener.accept()).await;
                        if worker.set_nodelay(true).is_ok() {
                            pass_on(Box::new(worker)).await;
                        }
                    }
                }
            }
        });
        Ok(port)
    }

    fn find(&self, id: &str) -> Result<Option<AttemptDir>> {
        Ok(self.store.all()?.into_iter().find(|attempt| attempt.id() == id))
    }

    async fn settle(&self, id: &str, grace: Option<Span>) -> Result<Option<Evidence>> {
        let Some(attempt) = self.find(id)? else { return Ok(None) };
        match attempt.stop(grace).await {
            // An attempt that was refused before its gate takes its record with it.
            Err(_) if !attempt.dir().exists() => Ok(None),
            stopped => stopped.and(attempt.reconcile_at(&mut Local).await).map(Some),
        }
    }

    async fn forget(&self, id: &str) -> Result<()> {
        if let Some(attempt) = self.find(id)? {
            attempt.remove_at(&mut Local, true).await?;
        }
        workspace::remove_tree(&hosting::directory(&self.store, id)?)
    }
}

fn started(attempt: &AttemptDir) -> Result<Started> {
    let read = |name| {
        std::fs::read(attempt.dir().join(name))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default()
    };
    Ok(Started { evidence: attempt.evidence()?.into(), plan: read(PLAN), spec: read(SPEC) })
}

/// Reads the next input. `None` once the client has left or missed its heartbeats.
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
