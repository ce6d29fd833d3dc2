//! The client's side of a sandbox on another host.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc;

use super::checkpoint;
use super::connection::{Connection, Loss, Observers};
use super::enforcement::Enforcement;
use super::link::{self, Link, Stream};
use super::protocol::{Hashes, Preparing, RemoteRequest, Started, StreamRequest, Tree, WORKER};
use super::route::Route;
use super::session::HEARTBEAT;
use super::transfer::{self, SILENCE_TIMEOUT};
use crate::base::{Error, ErrorKind, Result, ResultExt, Span, dirs, lock};
use crate::record::{AttemptOutcome, Evidence, OutcomeKind, Settlement};
use crate::relay::{Bind, WorkerNetwork};
use crate::relay::{Bridged, Echo, Listener};
use crate::sandbox::backend::HeldCopy;
use crate::sandbox::spec::PackedTree;
use crate::sandbox::{AttemptPaths, Command, Input, Process, ProcessControl, RelayEnv, Sandbox};

/// How long the other host gets for its scan, after the grace period.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

type Listeners = Arc<Mutex<HashMap<Bind, mpsc::Sender<Box<dyn Bridged>>>>>;

pub struct RemoteSandbox {
    pub paths: AttemptPaths,
    link: Link,
    connection: Connection,
    listeners: Listeners,
    echo: Echo,
    /// Keeps the worker's input open. The server takes its end for a lost link, and kills without
    /// grace.
    input: OnceLock<mpsc::Sender<Input>>,
    next_process: AtomicU32,
    /// Held while a tree is received, or is read for a checkpoint.
    copies: Arc<tokio::sync::Mutex<Copies>>,
}

/// What is known of the worker's files on this host.
#[derive(Default)]
struct Copies {
    hashes: Hashes,
    /// Whether they are the settled worker's, which nothing may replace.
    is_final: bool,
}

/// A process on the other host.
pub struct RemoteProcess {
    pub input: mpsc::Sender<Input>,
    answers: ReadHalf<Stream>,
}

impl RemoteProcess {
    fn on(stream: Stream) -> Self {
        let ((answers, up), (input, inputs)) = (tokio::io::split(stream), mpsc::channel(16));
        tokio::spawn(send_input(up, inputs));
        Self { input, answers }
    }

    pub async fn outcome(&mut self) -> Result<AttemptOutcome> {
        link::answer(&mut self.answers).await
    }
}

async fn send_input(mut up: WriteHalf<Stream>, mut inputs: mpsc::Receiver<Input>) -> Result<()> {
    while let Some(input) = inputs.recv().await {
        link::send(&mut up, &input).await?;
    }
    Ok(())
}

impl RemoteSandbox {
    pub async fn connect(
        route: &Arc<Route>,
        paths: &AttemptPaths,
        observers: Observers,
    ) -> Result<Arc<Self>> {
        let (connection, mut arrivals) = Connection::open(route.clone(), observers).await?;
        let link = connection.link.clone();
        let (listeners, echo) = (Listeners::default(), transfer::echo(&link).await?);
        let (known, shared, theirs) = (listeners.clone(), echo.clone(), link.clone());
        tokio::spawn(async move {
            while let Some(stream) = arrivals.recv().await {
                // One at a time, so that the other host cannot have many messages held at once.
                theirs.within(HEARTBEAT, admit(&theirs, stream, &known, &shared)).await;
            }
        });
        Ok(Arc::new(Self {
            paths: paths.clone(),
            link,
            connection,
            listeners,
            echo,
            input: OnceLock::new(),
            next_process: AtomicU32::new(WORKER + 1),
            copies: Default::default(),
        }))
    }

    fn place_of(&self, tree: Tree) -> PathBuf {
        match tree {
            Tree::Workspace => self.paths.workspace.join("tree"),
            Tree::Home => self.paths.home.clone(),
            Tree::Root => self.paths.root.clone(),
        }
    }

    /// Why the link is over, if it is.
    pub fn loss(&self) -> Option<Loss> {
        self.connection.loss()
    }

    /// The trees of this attempt.
    fn trees(&self) -> impl Iterator<Item = Tree> + use<> {
        [Tree::Workspace, Tree::Home]
            .into_iter()
            .chain(self.paths.root.exists().then_some(Tree::Root))
    }

    /// Has the other host check the request. `busy` is told of its slow steps.
    pub async fn prepare(
        &self,
        request: RemoteRequest,
        busy: impl Fn(String),
    ) -> Result<Option<Enforcement>> {
        let mut stream = self.link.open(&StreamRequest::Prepare(request.into())).await?;
        loop {
            match link::answer(&mut stream).await? {
                Preparing::Busy(step) => busy(format!("{step:.500}")),
                Preparing::Ready(enforcement) => return Ok(enforcement),
            }
        }
    }

    /// Sends the workspace, the home and any root layer, and returns once the worker waits at the
    /// gate. A workspace that is `packed` is sent only if the other host lacks it.
    pub async fn start(&self, packed: Option<&PackedTree>) -> Result<Stream> {
        for tree in self.trees() {
            match packed.filter(|_| tree == Tree::Workspace) {
                Some(packed) => self.put_snapshot(packed).await?,
                None => {
                    let mut stream = self.link.open(&StreamRequest::Put(tree)).await?;
                    let sent = transfer::send_tree(self.place_of(tree), &mut stream).await;
                    link::answer::<()>(&mut stream).await.and(sent)?;
                }
            }
        }
        self.link.ask(&StreamRequest::Start).await.map(|((), gate)| gate)
    }

    async fn put_snapshot(&self, PackedTree { path, sha256 }: &PackedTree) -> Result<()> {
        let file = std::fs::File::open(path).context("cannot read the packed checkout")?;
        let (is_wanted, mut stream) =
            self.link.ask(&StreamRequest::PutSnapshot(sha256.clone())).await?;
        if is_wanted {
            // If this fails, the answer says why.
            let _ = transfer::send_file(&file, &mut stream).await;
            let _ = stream.shutdown().await;
        }
        link::answer(&mut stream).await
    }

    /// Has the waiting process become the worker. `None` if the link was lost before the answer, so
    /// that it may have.
    pub async fn release(
        &self,
        mut gate: Stream,
        release: RelayEnv,
        stdio: [OwnedFd; 3],
    ) -> Result<Option<(Started, RemoteProcess)>> {
        self.join_streams(WORKER, stdio).await?;
        link::send(&mut gate, &release).await?;
        let Ok(started) = link::receive::<Result<Started>>(&mut gate).await else {
            return Ok(None);
        };
        let (started, worker) = (started?, RemoteProcess::on(gate));
        self.input.get_or_init(|| worker.input.clone());
        Ok(Some((started, worker)))
    }

    /// Connects a process's three streams. The handles resolve once all its output has arrived.
    async fn join_streams(
        &self,
        process: u32,
        stdio: [OwnedFd; 3],
    ) -> Result<Vec<tokio::task::JoinHandle<()>>> {
        let mut outputs = Vec::new();
        for (number, pipe) in stdio.into_iter().enumerate() {
            let mut stream = self.link.open(&StreamRequest::Stream(process, number)).await?;
            match number {
                0 => drop(tokio::spawn(async move {
                    transfer::from_pipe(pipe, &mut stream, std::future::pending()).await
                })),
                _ => outputs.push(tokio::spawn(async move {
                    drop(transfer::to_pipe(&mut stream, pipe).await)
                })),
            }
        }
        Ok(outputs)
    }

    async fn fetch(&self, tree: Tree) -> Result<()> {
        let answer =
            self.link.within(SILENCE_TIMEOUT, self.link.ask(&StreamRequest::Get(tree))).await;
        let ((), mut stream) = answer.ok_or_else(link::lost)??;
        let room = transfer::room_in(&self.paths.dir);
        transfer::receive_tree(&self.link, &mut stream, self.place_of(tree), room).await
    }

    /// Waits for any transfer of the live worker's files, and refuses further ones.
    pub async fn stop_copying(&self) {
        self.copies.lock().await.is_final = true;
    }

    async fn live_copies(&self) -> Result<tokio::sync::OwnedMutexGuard<Copies>> {
        let copies = Some(self.copies.clone().lock_owned().await).filter(|copies| !copies.is_final);
        copies.ok_or_else(|| ErrorKind::WrongState.error("the attempt is ending"))
    }

    /// Has the other host settle the attempt, and brings back what a worker left. After an error the
    /// attempt is `unknown`, and that host keeps everything. `hurry` cuts the grace period short,
    /// and gives up on a link that is down.
    pub async fn collect(
        &self,
        evidence: &mut Evidence,
        grace: Duration,
        hurry: impl Future<Output = ()>,
    ) -> Result<Settlement> {
        let settle = |grace| async move {
            self.link.ask::<Option<Evidence>>(&StreamRequest::Settle(Some(Span(grace)))).await
        };
        let hurried = async {
            hurry.await;
            let broken = self.link.broken_since(self.link.epoch().ok_or_else(link::lost)?);
            tokio::select! {
                settled = settle(Duration::ZERO), if !grace.is_zero() => settled,
                () = broken => Err(link::lost()),
            }
        };
        let settled = self.link.within(grace + SETTLE_TIMEOUT, async {
            tokio::select! {
                biased;
                settled = settle(grace) => settled,
                settled = hurried => settled,
            }
        });
        let late = || ErrorKind::Unreachable.error("it was not settled in time");
        let (theirs, _) = settled.await.ok_or_else(late)??;
        self.stop_copying().await;
        // Without a record there, nothing ran or all was removed, and `rm` settles first.
        let (started, settlement) =
            theirs.as_ref().map_or((None, Some(Settlement::default())), |theirs| {
                (theirs.started, theirs.settlement.clone())
            });
        if started.is_some() || (theirs.is_none() && evidence.observed.is_some()) {
            if evidence.writable_root {
                dirs::create_private(&self.paths.root)?;
            }
            for tree in self.trees() {
                self.fetch(tree).await.context("cannot bring the worker's files back")?;
            }
        }
        let their_outcome = theirs.as_ref().and_then(|theirs| theirs.outcome.clone());
        if evidence.outcome().kind == OutcomeKind::Lost
            && let Some(outcome) = their_outcome.filter(|theirs| theirs.kind == OutcomeKind::Exited)
        {
            evidence.outcome = Some(outcome);
            evidence.gaps.push(
                "the worker ended while the link was down, so its logs may lack their end".into(),
            );
        }
        if let Some(theirs) = theirs.filter(|_| evidence.observed.is_none()) {
            evidence.learn(theirs);
        }
        settlement.ok_or_else(|| Error::new("it could not be scanned"))
    }

    /// Ends the session. With `forget` the server first drops its copy, so the record must be stored.
    /// Returns whether it did.
    pub async fn leave(&self, forget: bool) -> bool {
        let asked =
            tokio::time::timeout(SETTLE_TIMEOUT, self.link.ask::<()>(&StreamRequest::Forget));
        let has_forgotten =
            forget && self.link.epoch().is_some() && matches!(asked.await, Ok(Ok(_)));
        self.connection.close().await;
        has_forgotten
    }

    /// Whether the other host has settled the attempt, and so has a copy to drop.
    pub async fn was_settled(&self) -> bool {
        self.copies.lock().await.is_final
    }
}

/// Hands a worker's connection to the relay, unless it was made before the link last broke.
async fn admit(link: &Link, mut stream: Stream, listeners: &Listeners, echo: &Echo) -> Result<()> {
    if let StreamRequest::Arrive(bind, destination, epoch) = link::receive(&mut stream).await?
        && link.epoch() == Some(epoch)
    {
        let (listener, broken) = (lock(listeners).get(&bind).cloned(), link.broken_since(epoch));
        listener.map(|listener| {
            listener.try_send(transfer::connection(stream, echo.clone(), destination, broken))
        });
    }
    Ok(())
}

impl Evidence {
    /// Takes from the other host's record only what that host alone can know.
    pub fn learn(&mut self, theirs: Evidence) {
        (self.tools, self.image, self.limits) = (theirs.tools, theirs.image, theirs.limits);
        (self.axes, self.observed, self.reported) = (theirs.axes, theirs.observed, theirs.reported);
        (self.init_sha256, self.user) = (theirs.init_sha256, theirs.user);
        self.gaps.splice(..0, theirs.gaps);
        self.command = theirs.command;
        self.gaps.push(
            "the confinement and the settlement are as the other host's immure states them".into(),
        );
    }
}

#[async_trait]
impl Sandbox for RemoteSandbox {
    async fn spawn(&self, command: Command, stdio: [OwnedFd; 3]) -> Result<Process> {
        let id = self.next_process.fetch_add(1, Ordering::Relaxed);
        let ((), stream) = self.link.ask(&StreamRequest::Exec(id, command)).await?;
        let (outputs, mut process) =
            (self.join_streams(id, stdio).await?, RemoteProcess::on(stream));
        let control = Arc::new(process.input.clone());
        let outcome = async move {
            let outcome = process.outcome().await;
            for output in outputs {
                let _ = output.await;
            }
            outcome
        };
        Ok(Process { control, outcome: Box::pin(outcome) })
    }

    async fn fetch_workspace(&self) -> Result<()> {
        let mut copies = self.live_copies().await?;
        copies.hashes.remove(&Tree::Workspace);
        self.fetch(Tree::Workspace).await
    }

    async fn fetch_for_checkpoint(&self) -> Result<Option<HeldCopy>> {
        let mut copies = self.live_copies().await?;
        let trees = Vec::from_iter(self.trees().map(|tree| (tree, self.place_of(tree))));
        let paused =
            checkpoint::fetch(&self.link, &trees, &mut copies.hashes, &self.paths.dir).await?;
        Ok(Some(HeldCopy { paused, hold: Box::new(copies) }))
    }
}

#[async_trait]
impl WorkerNetwork for RemoteSandbox {
    async fn listen(&self, bind: Bind) -> Result<(u16, Listener)> {
        let (arrive, arrivals) = mpsc::channel(64);
        lock(&self.listeners).insert(bind, arrive);
        Ok((self.link.ask(&StreamRequest::Listen(bind)).await?.0, Listener::Bridged(arrivals)))
    }

    async fn dial(&self, address: SocketAddrV4) -> io::Result<Box<dyn Bridged>> {
        let broken = self.link.broken_since(self.link.epoch().ok_or(io::ErrorKind::NotConnected)?);
        let ((), stream) =
            self.link.ask(&StreamRequest::Dial(address)).await.map_err(io::Error::other)?;
        Ok(transfer::connection(stream, self.echo.clone(), None, broken))
    }
}

#[async_trait]
impl ProcessControl for mpsc::Sender<Input> {
    async fn send(&self, input: Input) {
        let _ = Self::send(self, input).await;
    }
}
