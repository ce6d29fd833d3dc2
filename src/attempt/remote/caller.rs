//! The local supervisor's hold on an attempt that runs on another host.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;

use super::link::{self, Link, Stream};
use super::protocol::{Ask, Order, Release, Started, Tree, WORKER};
use super::{carry, ssh};
use crate::attempt::evidence::Settlement;
use crate::attempt::{Command, Evidence, Input, Outcome, Stored};
use crate::error::{Context, Error, Result};
use crate::relay::{Bridged, DoorOpener, Echo, Listener};
use crate::sync::lock;
use crate::units::Span;

pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// Beyond the grace period, for the other host's scan.
const SETTLING: Duration = Duration::from_secs(60);

type Doors = Arc<Mutex<HashMap<u16, mpsc::Sender<Box<dyn Bridged>>>>>;

pub struct Away {
    link: Link,
    ssh: tokio::sync::Mutex<tokio::process::Child>,
    doors: Doors,
    echo: Echo,
    /// The other host takes the end of the worker's input for a lost link, and gives no grace then.
    heartbeat: OnceLock<mpsc::Sender<Input>>,
    next_process: AtomicU32,
    /// One tree at a time may be received.
    receiving: tokio::sync::Mutex<()>,
}

/// A process on the other host.
pub struct Far {
    pub input: mpsc::Sender<Input>,
    answers: ReadHalf<Stream>,
}

impl Far {
    fn on(stream: Stream) -> Self {
        let ((answers, up), (input, inputs)) = (tokio::io::split(stream), mpsc::channel(16));
        tokio::spawn(send_input(up, inputs));
        Self { input, answers }
    }

    pub async fn outcome(&mut self) -> Result<Outcome> {
        link::answer(&mut self.answers).await
    }
}

/// Silence would mean a lost link, so `None` is sent when there is nothing to say.
async fn send_input(mut up: WriteHalf<Stream>, mut inputs: mpsc::Receiver<Input>) -> Result<()> {
    loop {
        match tokio::time::timeout(HEARTBEAT, inputs.recv()).await {
            Ok(None) => return Ok(()),
            input => link::send(&mut up, &input.ok().flatten()).await?,
        }
    }
}

fn place_of(stored: &Stored, tree: Tree) -> PathBuf {
    match tree {
        Tree::Workspace => stored.workspace_dir().join("tree"),
        Tree::Home => stored.home_dir(),
    }
}

impl Away {
    pub async fn connect(host: &str, checkout: &Path) -> Result<Arc<Self>> {
        let (ssh, link, mut arrivals) = ssh::connect(host, checkout).await?;
        let (doors, echo) = (Doors::default(), carry::echo(&link).await?);
        let (known, shared) = (doors.clone(), echo.clone());
        tokio::spawn(async move {
            while let Some(stream) = arrivals.recv().await {
                // One at a time, so that the other host cannot have many messages held at once.
                let _ = tokio::time::timeout(HEARTBEAT, admit(stream, &known, &shared)).await;
            }
        });
        Ok(Arc::new(Self {
            link,
            ssh: ssh.into(),
            doors,
            echo,
            heartbeat: OnceLock::new(),
            next_process: AtomicU32::new(WORKER + 1),
            receiving: Default::default(),
        }))
    }

    pub async fn ssh_pid(&self) -> Option<u32> {
        self.ssh.lock().await.id()
    }

    pub async fn prepare(&self, order: Order) -> Result<()> {
        self.link.ask(&Ask::Prepare(order.into())).await.map(|((), _)| ())
    }

    /// Sends the workspace and the home, and returns once the worker waits at the gate.
    pub async fn start(&self, stored: &Stored) -> Result<Stream> {
        for tree in [Tree::Workspace, Tree::Home] {
            let mut stream = self.link.open(&Ask::Put(stored.id().into(), tree)).await?;
            let sent = carry::send_tree(place_of(stored, tree), &mut stream).await;
            link::answer::<()>(&mut stream).await.and(sent)?;
        }
        self.link.ask(&Ask::Start).await.map(|((), gate)| gate)
    }

    pub async fn release(
        &self,
        mut gate: Stream,
        release: Release,
        stdio: [OwnedFd; 3],
    ) -> Result<(Started, Far)> {
        self.join_streams(WORKER, stdio).await?;
        link::send(&mut gate, &release).await?;
        let (started, worker) = (link::answer(&mut gate).await?, Far::on(gate));
        self.heartbeat.get_or_init(|| worker.input.clone());
        Ok((started, worker))
    }

    /// The handles resolve once the process's output has all arrived.
    async fn join_streams(
        &self,
        process: u32,
        stdio: [OwnedFd; 3],
    ) -> Result<Vec<tokio::task::JoinHandle<()>>> {
        let mut outputs = Vec::new();
        for (number, pipe) in stdio.into_iter().enumerate() {
            let mut stream = self.link.open(&Ask::Stream(process, number)).await?;
            match number {
                0 => drop(tokio::spawn(async move {
                    carry::from_pipe(pipe, &mut stream, std::future::pending()).await
                })),
                _ => outputs.push(tokio::spawn(async move {
                    drop(carry::to_pipe(&mut stream, pipe).await)
                })),
            }
        }
        Ok(outputs)
    }

    /// The future gives the command's outcome, after all of its output.
    pub async fn exec(
        &self,
        command: Command,
        stdio: [OwnedFd; 3],
    ) -> Result<(mpsc::Sender<Input>, impl Future<Output = Result<Outcome>> + use<>)> {
        let process = self.next_process.fetch_add(1, Ordering::Relaxed);
        let ((), stream) = self.link.ask(&Ask::Exec(process, command)).await?;
        let (outputs, mut far) = (self.join_streams(process, stdio).await?, Far::on(stream));
        Ok((far.input.clone(), async move {
            let outcome = far.outcome().await;
            for output in outputs {
                let _ = output.await;
            }
            outcome
        }))
    }

    pub fn opener(self: Arc<Self>) -> DoorOpener {
        Box::new(move |wanted| {
            let away = self.clone();
            Box::pin(async move {
                let (arrive, arrivals) = mpsc::channel(64);
                lock(&away.doors).insert(wanted, arrive);
                Ok((away.link.ask(&Ask::Listen(wanted)).await?.0, Listener::Bridged(arrivals)))
            })
        })
    }

    pub async fn dial(&self, port: u16) -> Result<Box<dyn Bridged>> {
        self.link
            .ask(&Ask::Dial(port))
            .await
            .map(|((), stream)| carry::connection(stream, self.echo.clone()))
    }

    pub async fn fetch_workspace(&self, stored: &Stored) -> Result<()> {
        self.fetch(stored, Tree::Workspace).await
    }

    async fn fetch(&self, stored: &Stored, tree: Tree) -> Result<()> {
        let _alone = self.receiving.lock().await;
        let get = Ask::Get(stored.id().into(), tree);
        let answer = tokio::time::timeout(carry::LONGEST_SILENCE, self.link.ask(&get)).await;
        let ((), mut stream) = answer.map_err(|_| link::lost())??;
        carry::receive_tree(&mut stream, place_of(stored, tree), carry::room_in(&stored.dir()))
            .await
    }

    /// Has the other host settle the attempt, and brings back what a worker left. After an error the
    /// attempt is `unknown`, and that host keeps everything.
    pub async fn collect(
        &self,
        stored: &Stored,
        evidence: &mut Evidence,
        grace: Duration,
        hurry: impl Future<Output = ()>,
    ) -> Result<Settlement> {
        let settle = |grace| async move {
            let ask = Ask::Settle(stored.id().into(), Some(Span(grace)));
            self.link.ask::<Option<Evidence>>(&ask).await
        };
        let settled = tokio::time::timeout(grace + SETTLING, async {
            tokio::select! {
                settled = settle(grace) => settled,
                () = hurry, if !grace.is_zero() => settle(Duration::ZERO).await,
            }
        });
        let (theirs, _) = settled.await.map_err(|_| Error::new("it was not settled in time"))??;
        // Without a record there, nothing ran or all was removed, and `rm` settles first.
        let (started, settlement) =
            theirs.as_ref().map_or((None, Some(Settlement::default())), |theirs| {
                (theirs.started, theirs.settlement.clone())
            });
        if started.is_some() || (theirs.is_none() && evidence.observed.is_some()) {
            self.fetch(stored, Tree::Workspace).await.context("cannot bring the workspace back")?;
            self.fetch(stored, Tree::Home).await.context("cannot bring the home back")?;
        }
        if let Some(theirs) = theirs.filter(|_| evidence.observed.is_none()) {
            evidence.learn(theirs);
        }
        settlement.ok_or_else(|| Error::new("it could not be scanned"))
    }

    /// `forget` lets the other host drop its copy, which is safe only once the record here is kept.
    pub async fn leave(&self, stored: &Stored, forget: bool) {
        if forget {
            let _ = tokio::time::timeout(
                SETTLING,
                self.link.ask::<()>(&Ask::Forget(stored.id().into())),
            )
            .await;
        }
        let _ = self.ssh.lock().await.kill().await;
    }
}

async fn admit(mut stream: Stream, doors: &Doors, echo: &Echo) -> Result<()> {
    if let Ask::Arrive(port) = link::receive(&mut stream).await? {
        let door = lock(doors).get(&port).cloned();
        door.map(|door| door.try_send(carry::connection(stream, echo.clone())));
    }
    Ok(())
}

impl Evidence {
    /// Takes from the other host's record only what that host alone can know.
    pub fn learn(&mut self, theirs: Evidence) {
        (self.tools, self.image, self.limits) = (theirs.tools, theirs.image, theirs.limits);
        (self.axes, self.observed, self.reported) = (theirs.axes, theirs.observed, theirs.reported);
        self.init_sha256 = theirs.init_sha256;
        self.gaps.splice(..0, theirs.gaps);
        self.command = theirs.command;
        self.gaps.push(
            "the confinement and the settlement are as the other host's immure states them".into(),
        );
    }
}
