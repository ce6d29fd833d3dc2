//! Answers the streams of one session, and supervises the attempt that they ask for.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::{JoinSet, LocalSet, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::enforcement::{Cgroups, Enforcement};
use super::hosting::{self, ClientRelay};
use super::kubernetes::diagnosis;
use super::link::{self, Link, MAX_STREAMS, Stream};
use super::protocol::{Preparing, RemoteRequest, Started, StreamRequest, Tree, WORKER};
use super::{checkpoint, snapshots, transfer};
use crate::base::dirs::{self, pipe};
use crate::base::{Error, ErrorKind, Result, ResultExt, Span, lock, runtime};
use crate::record::limits::Enforcer;
use crate::record::{AttemptOutcome, Evidence, OutcomeKind};
use crate::relay::Bind;
use crate::relay::{Bridged, Listener};
use crate::sandbox::files::{PLAN, SPEC};
use crate::sandbox::local::backend::Local;
use crate::sandbox::{Command, Input, Sandbox, Stop, Stopper};
use crate::store::{AttemptDir, Store};
use crate::supervisor::{AttemptIo, Prepared, Sink};
use crate::workspace;

/// The connection limit. Each takes a stream, and one stream too many ends the whole link.
const MAX_CONNECTIONS: usize = MAX_STREAMS / 2;

/// A pipe, and whom to tell when it has ended.
type Offered = (OwnedFd, oneshot::Sender<()>);

struct Server {
    store: Store,
    id: String,
    link: Link,
    /// Cancelled once the client has the work.
    done: CancellationToken,
    /// Whether this session sent files, of which there is nothing to keep unless a worker ran.
    was_prepared: OnceLock<()>,
    stopper: Stopper,
    permits: Arc<Semaphore>,
    prepared: Mutex<Option<(Prepared, RemoteRequest)>>,
    sandbox: OnceLock<Arc<dyn Sandbox>>,
    attempt: OnceLock<AttemptDir>,
    /// By process and stream number, until the stream is asked for.
    pipes: Mutex<HashMap<(u32, usize), Offered>>,
}

/// Serves one session, until it and with it the attempt have ended.
pub async fn serve(
    store: &Store,
    id: &str,
    link: Link,
    mut arrivals: mpsc::Receiver<Stream>,
    signals: &Stopper,
    done: &CancellationToken,
) {
    let server = Rc::new(Server {
        store: store.clone(),
        id: id.into(),
        link,
        done: done.clone(),
        was_prepared: OnceLock::new(),
        stopper: Stopper::default(),
        permits: Semaphore::new(MAX_CONNECTIONS).into(),
        prepared: Mutex::default(),
        sandbox: OnceLock::new(),
        attempt: OnceLock::new(),
        pipes: Mutex::default(),
    });
    let work = async {
        let (signals, stopper) = (signals.clone(), server.stopper.clone());
        tokio::task::spawn_local(async move {
            let mut stop = signals.asked().await;
            stop.outcome.reason =
                Some(Error::new("the pod, the job or the server was told to end"));
            stopper.stop(stop);
        });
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
    if server.was_prepared.get().is_some() && server.attempt.get().is_none() {
        let _ = server.forget().await;
    }
    snapshots::remove_unused(store);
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
            StreamRequest::Prepare(request) => {
                let prepared = self.prepare(*request, &mut stream).await;
                reply(&mut stream, prepared.map(Preparing::Ready)).await
            }
            StreamRequest::Put(tree) => {
                let (place, room) = (self.place_of(tree)?, transfer::room_in(self.store.root()));
                let received = transfer::receive_tree(&self.link, &mut stream, place, room).await;
                reply(&mut stream, received).await
            }
            StreamRequest::PutSnapshot(hash) => {
                let place = self.place_of(Tree::Workspace)?;
                let received =
                    snapshots::receive(&self.store, &hash, place, &self.link, &mut stream).await;
                reply(&mut stream, received).await
            }
            StreamRequest::Get(tree) => {
                let gone =
                    ErrorKind::NotFound.error("the other host no longer has the worker's files");
                let place = Some(self.place_of(tree)?).filter(|place| place.exists()).ok_or(gone);
                reply(&mut stream, place.clone().map(drop)).await?;
                transfer::send_tree(place?, &mut stream).await
            }
            StreamRequest::Checkpoint(known) => {
                let placed =
                    |tree| Some((tree, self.place_of(tree).ok().filter(|place| place.exists())?));
                let trees =
                    [Tree::Workspace, Tree::Home, Tree::Root].into_iter().filter_map(placed);
                let spool = hosting::directory(&self.store, &self.id)?;
                checkpoint::send(
                    self.sandbox()?.clone(),
                    trees.collect(),
                    spool,
                    known,
                    &mut stream,
                )
                .await
            }
            StreamRequest::Start => self.run(stream).await,
            StreamRequest::Listen(bind) => reply(&mut stream, self.listen(bind).await).await,
            StreamRequest::Dial(address) => {
                let permit =
                    self.permits.clone().try_acquire_owned().context("too many connections")?;
                let broken = self.link.broken_since(self.link.epoch().ok_or_else(link::lost)?);
                match self.sandbox()?.dial(address).await.context("nothing listens there") {
                    Ok(server) => {
                        reply(&mut stream, Ok(())).await?;
                        tokio::spawn(transfer::join(stream, server, broken, permit));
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
            StreamRequest::Settle(grace) => reply(&mut stream, self.settle(grace).await).await,
            StreamRequest::Forget => reply(&mut stream, self.forget().await).await,
            StreamRequest::Arrive(..) => Ok(()),
        }
    }

    fn place_of(&self, tree: Tree) -> Result<std::path::PathBuf> {
        hosting::place_of(&self.store, &self.id, tree)
    }

    async fn prepare(
        &self,
        mut request: RemoteRequest,
        stream: &mut Stream,
    ) -> Result<Option<Enforcement>> {
        let (policy, store, (notice, mut notices)) =
            (request.policy.clone(), self.store.clone(), mpsc::channel(4));
        let image = spawn_blocking(move || {
            hosting::image(&policy, &store, &|step| drop(notice.try_send(step)))
        });
        while let Some(step) = notices.recv().await {
            reply(stream, Ok(Preparing::Busy(step))).await?;
        }
        let image = image.await.context("cannot get the image")??;
        let limits = &mut request.policy.limits;
        let enforcement = request.cluster.and_then(|cluster| Enforcement::divide(cluster, limits));
        *lock(&self.prepared) = Some((hosting::prepare(&request, image, &self.store)?, request));
        self.was_prepared.get_or_init(|| ());
        dirs::create_private(&hosting::directory(&self.store, &self.id)?).map(|()| enforcement)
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
        let (prepared, RemoteRequest { ports, terminal, cluster, .. }) =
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
        let oom_kills = || cluster.map_or(0, |cluster| Cgroups::of(cluster).oom_kills());
        let earlier_kills = oom_kills();
        let running = match tokio::join!(prepared.start(io), meet).0 {
            Ok(running) => running,
            Err(error) if cluster == Some(Enforcer::Kubernetes) => {
                return reply::<()>(&mut up, Err(diagnosis::explain(error))).await;
            }
            Err(error) => return reply::<()>(&mut up, Err(error)).await,
        };
        let attempt = self.attempt.get_or_init(|| running.attempt().clone());
        let _ = reply(&mut up, started(attempt)).await;

        let resize = running.resizer();
        let listen = async {
            while let Ok(input) = link::receive(&mut down).await {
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
        let mut outcome = evidence.outcome();
        let was_stopped = matches!(outcome.kind, OutcomeKind::Cancelled | OutcomeKind::Deadline);
        if outcome.status != 0 && !was_stopped && oom_kills() > earlier_kills {
            outcome = AttemptOutcome::out_of_memory();
        }
        reply(&mut up, Ok(outcome)).await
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
            while let Ok(input) = link::receive(&mut down).await {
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
            // While the link is down, a worker learns at once that it has no authority.
            let (Ok(permit), Some(epoch)) = (permits.clone().try_acquire_owned(), link.epoch())
            else {
                return worker.abort();
            };
            if let Ok(stream) =
                link.open(&StreamRequest::Arrive(wanted, worker.destination(), epoch)).await
            {
                tokio::spawn(transfer::join(stream, worker, link.broken_since(epoch), permit));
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

    fn find(&self) -> Result<Option<AttemptDir>> {
        Ok(self.store.all()?.into_iter().find(|attempt| attempt.id() == self.id))
    }

    async fn settle(&self, grace: Option<Span>) -> Result<Option<Evidence>> {
        let Some(attempt) = self.find()? else { return Ok(None) };
        match attempt.stop(grace).await {
            // An attempt that was refused before its gate takes its record with it.
            Err(_) if !attempt.dir().exists() => Ok(None),
            stopped => stopped.and(attempt.reconcile_at(&mut Local).await).map(Some),
        }
    }

    async fn forget(&self) -> Result<()> {
        if let Some(attempt) = self.find()? {
            attempt.remove_at(&mut Local, true).await?;
        }
        workspace::remove_tree(&hosting::directory(&self.store, &self.id)?)?;
        self.done.cancel();
        Ok(())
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
