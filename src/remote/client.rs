//! The client's side of a sandbox on another host.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;

use super::link::{self, Link, Stream};
use super::protocol::{HEARTBEAT, RemoteRequest, Started, StreamRequest, Tree, WORKER};
use super::ssh::connect;
use super::transfer::{self, SILENCE_TIMEOUT};
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, Span, dirs, lock};
use crate::record::{AttemptOutcome, Evidence, Settlement};
use crate::relay::{Bind, WorkerNetwork};
use crate::relay::{Bridged, Echo, Listener};
use crate::sandbox::{AttemptPaths, Command, Input, Process, ProcessControl, RelayEnv, Sandbox};

/// How long the other host gets for its scan, after the grace period.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

type Listeners = Arc<Mutex<HashMap<Bind, mpsc::Sender<Box<dyn Bridged>>>>>;

pub struct RemoteSandbox {
    paths: AttemptPaths,
    link: Link,
    ssh: tokio::sync::Mutex<tokio::process::Child>,
    listeners: Listeners,
    echo: Echo,
    /// Keeps the worker's input open. The server takes its end for a lost link, and kills without
    /// grace.
    heartbeat: OnceLock<mpsc::Sender<Input>>,
    next_process: AtomicU32,
    /// One tree at a time may be received.
    receiving: tokio::sync::Mutex<()>,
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

/// Sends a process's input, and `None` as a heartbeat when there is none.
async fn send_input(mut up: WriteHalf<Stream>, mut inputs: mpsc::Receiver<Input>) -> Result<()> {
    loop {
        match tokio::time::timeout(HEARTBEAT, inputs.recv()).await {
            Ok(None) => return Ok(()),
            input => link::send(&mut up, &input.ok().flatten()).await?,
        }
    }
}

impl RemoteSandbox {
    pub async fn connect(
        host: &str,
        checkout: &Path,
        paths: &AttemptPaths,
        context: &Context,
    ) -> Result<Arc<Self>> {
        let (ssh, link, mut arrivals) = connect(host, checkout, context).await?;
        let (listeners, echo) = (Listeners::default(), transfer::echo(&link).await?);
        let (known, shared) = (listeners.clone(), echo.clone());
        tokio::spawn(async move {
            while let Some(stream) = arrivals.recv().await {
                // One at a time, so that the other host cannot have many messages held at once.
                let _ = tokio::time::timeout(HEARTBEAT, admit(stream, &known, &shared)).await;
            }
        });
        Ok(Arc::new(Self {
            paths: paths.clone(),
            link,
            ssh: ssh.into(),
            listeners,
            echo,
            heartbeat: OnceLock::new(),
            next_process: AtomicU32::new(WORKER + 1),
            receiving: Default::default(),
        }))
    }

    fn place_of(&self, tree: Tree) -> PathBuf {
        match tree {
            Tree::Workspace => self.paths.workspace.join("tree"),
            Tree::Home => self.paths.home.clone(),
            Tree::Root => self.paths.root.clone(),
        }
    }

    pub async fn ssh_pid(&self) -> Option<u32> {
        self.ssh.lock().await.id()
    }

    pub async fn prepare(&self, request: RemoteRequest) -> Result<()> {
        self.link.ask(&StreamRequest::Prepare(request.into())).await.map(|((), _)| ())
    }

    /// Sends the workspace, the home and any root layer, and returns once the worker waits at the gate.
    pub async fn start(&self) -> Result<Stream> {
        let root = self.paths.root.exists().then_some(Tree::Root);
        for tree in [Tree::Workspace, Tree::Home].into_iter().chain(root) {
            let mut stream =
                self.link.open(&StreamRequest::Put(self.paths.id.clone(), tree)).await?;
            let sent = transfer::send_tree(self.place_of(tree), &mut stream).await;
            link::answer::<()>(&mut stream).await.and(sent)?;
        }
        self.link.ask(&StreamRequest::Start).await.map(|((), gate)| gate)
    }

    pub async fn release(
        &self,
        mut gate: Stream,
        release: RelayEnv,
        stdio: [OwnedFd; 3],
    ) -> Result<(Started, RemoteProcess)> {
        self.join_streams(WORKER, stdio).await?;
        link::send(&mut gate, &release).await?;
        let (started, worker) = (link::answer(&mut gate).await?, RemoteProcess::on(gate));
        self.heartbeat.get_or_init(|| worker.input.clone());
        Ok((started, worker))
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
        let _alone = self.receiving.lock().await;
        let get = StreamRequest::Get(self.paths.id.clone(), tree);
        let answer = tokio::time::timeout(SILENCE_TIMEOUT, self.link.ask(&get)).await;
        let ((), mut stream) = answer.map_err(|_| link::lost())??;
        transfer::receive_tree(&mut stream, self.place_of(tree), transfer::room_in(&self.paths.dir))
            .await
    }

    /// Has the other host settle the attempt, and brings back what a worker left. After an error the
    /// attempt is `unknown`, and that host keeps everything.
    pub async fn collect(
        &self,
        evidence: &mut Evidence,
        grace: Duration,
        hurry: impl Future<Output = ()>,
    ) -> Result<Settlement> {
        let settle = |grace| async move {
            let ask = StreamRequest::Settle(self.paths.id.clone(), Some(Span(grace)));
            self.link.ask::<Option<Evidence>>(&ask).await
        };
        let settled = tokio::time::timeout(grace + SETTLE_TIMEOUT, async {
            tokio::select! {
                settled = settle(grace) => settled,
                () = hurry, if !grace.is_zero() => settle(Duration::ZERO).await,
            }
        });
        let (theirs, _) = settled
            .await
            .map_err(|_| ErrorKind::Unreachable.error("it was not settled in time"))??;
        // Without a record there, nothing ran or all was removed, and `rm` settles first.
        let (started, settlement) =
            theirs.as_ref().map_or((None, Some(Settlement::default())), |theirs| {
                (theirs.started, theirs.settlement.clone())
            });
        if started.is_some() || (theirs.is_none() && evidence.observed.is_some()) {
            self.fetch(Tree::Workspace).await.context("cannot bring the workspace back")?;
            self.fetch(Tree::Home).await.context("cannot bring the home back")?;
            if evidence.writable_root {
                dirs::create_private(&self.paths.root)?;
                self.fetch(Tree::Root).await.context("cannot bring the root layer back")?;
            }
        }
        if let Some(theirs) = theirs.filter(|_| evidence.observed.is_none()) {
            evidence.learn(theirs);
        }
        settlement.ok_or_else(|| Error::new("it could not be scanned"))
    }

    /// Ends the SSH session. With `forget` the server first drops its copy, so the record must be
    /// stored.
    pub async fn leave(&self, forget: bool) {
        if forget {
            let _ = tokio::time::timeout(
                SETTLE_TIMEOUT,
                self.link.ask::<()>(&StreamRequest::Forget(self.paths.id.clone())),
            )
            .await;
        }
        let _ = self.ssh.lock().await.kill().await;
    }
}

async fn admit(mut stream: Stream, listeners: &Listeners, echo: &Echo) -> Result<()> {
    if let StreamRequest::Arrive(bind, destination) = link::receive(&mut stream).await? {
        let listener = lock(listeners).get(&bind).cloned();
        listener.map(|listener| {
            listener.try_send(transfer::connection(stream, echo.clone(), destination))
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
        self.fetch(Tree::Workspace).await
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
        let ((), stream) =
            self.link.ask(&StreamRequest::Dial(address)).await.map_err(io::Error::other)?;
        Ok(transfer::connection(stream, self.echo.clone(), None))
    }
}

#[async_trait]
impl ProcessControl for mpsc::Sender<Input> {
    async fn send(&self, input: Input) {
        let _ = Self::send(self, input).await;
    }
}
