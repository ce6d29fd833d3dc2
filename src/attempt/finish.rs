//! Watching a running attempt, and settling it however it ends.

use std::fs::File;
use std::io::PipeReader;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::cell::Cell;
use super::control;
use super::events::{Announcer, Lifecycle};
use super::evidence::{
    Assurance, DEADLINE_STATUS, Evidence, Outcome, OutcomeKind, REFUSED_STATUS, Settlement, State,
};
use super::line::Process;
use super::live::{Live, Phase, Stop};
use super::logs::{self, Log};
use super::mount_points::Home;
use super::output::{self, Sink};
use super::resume::Resumed;
use super::stored::{self, Stored};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::policy::Axis;
use crate::terminal::WindowSize;
use crate::units::Size;
use crate::workspace;

/// How long a reader that has stalled may hold up the record, and the exit after a stop.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(2);
const DISK_POLL: Duration = Duration::from_millis(500);

pub(super) struct Supervisor {
    pub stored: Stored,
    pub evidence: Evidence,
    pub live: Arc<Live>,
    pub announcer: Announcer,
    pub cell: Option<Cell>,
    pub home: Option<Home>,
    pub control: Option<JoinHandle<()>>,
    lock: File,
    remove: bool,
    /// What the attempt took on disk before the worker ran.
    size_at_start: u64,
}

/// An attempt whose worker has passed the gate. It must be [finished](Self::finish).
pub struct Running {
    supervisor: Supervisor,
    worker: Process,
    output: [PipeReader; 2],
}

impl Running {
    pub(super) fn new(supervisor: Supervisor, worker: Process, output: [PipeReader; 2]) -> Self {
        Self { supervisor, worker, output }
    }

    pub fn stored(&self) -> &Stored {
        &self.supervisor.stored
    }

    /// A way to resize the worker's terminal that outlives `self`.
    pub fn resizer(&self) -> impl AsyncFn(WindowSize) + use<> {
        let (live, id) = (self.supervisor.live.clone(), self.worker.id);
        async move |size| {
            let phase = live.phase.borrow().clone();
            if let Phase::Running(session) = phase {
                session.line.resize(id, control::window(size)).await;
            }
        }
    }

    /// Returns once the attempt has ended and `sinks` have taken its standard output and error.
    ///
    /// An error beside the evidence is one in keeping the record.
    pub async fn finish(self, sinks: [Option<Sink>; 2]) -> (Evidence, Result<()>) {
        let Self { mut supervisor, worker, output } = self;
        let (limits, live) = (supervisor.evidence.limits.clone(), supervisor.live.clone());
        let streams = output.into_iter().zip(sinks).zip(logs::NAMES).zip(&live.viewers);
        let carried: Vec<_> = streams
            .map(|(((pipe, sink), name), viewers)| {
                let log = Log::new(supervisor.stored.dir().join(name), limits.logs.0);
                output::carry(pipe, log, sink, viewers.clone())
            })
            .collect();
        let mut drained = std::pin::pin!(async {
            for stream in carried {
                let _ = stream.await;
            }
        });

        let deadline = async {
            match limits.timeout {
                Some(timeout) => sleep(timeout.0).await,
                None => std::future::pending().await,
            }
        };
        let ending = |outcome| Stop { outcome, grace: None };
        let stop = tokio::select! {
            exit = worker.exit => match exit {
                Ok(exit) => Stop { outcome: Outcome::of_process(exit.status), grace: exit.alone.then_some(Duration::ZERO) },
                Err(_) => ending(Outcome::lost("init died")),
            },
            stop = live.stopper.asked() => stop,
            () = deadline => ending(Outcome::new(OutcomeKind::Deadline, DEADLINE_STATUS, None)),
            full = disk_full(supervisor.stored.dir(), &limits, supervisor.size_at_start) => {
                let outcome = Outcome::new(OutcomeKind::Cancelled, REFUSED_STATUS, Some(full));
                Stop { outcome, grace: Some(Duration::ZERO) }
            }
        };
        let ran_its_course =
            matches!(stop.outcome.kind, OutcomeKind::Exited | OutcomeKind::Signalled);
        let settled = supervisor.settle(stop).await;
        let stalled = timeout(OUTPUT_PATIENCE, &mut drained).await.is_err();
        let recorded = supervisor.record();
        let evidence = supervisor.leave().await;
        if stalled && ran_its_course {
            tokio::select! { () = drained => {}, _ = live.stopper.asked() => {} }
        }
        (evidence, settled.and(recorded))
    }
}

impl Supervisor {
    pub fn new(
        stored: Stored,
        lock: File,
        evidence: Evidence,
        live: Arc<Live>,
        announcer: Announcer,
        remove: bool,
    ) -> Self {
        Self {
            stored,
            evidence,
            live,
            announcer,
            cell: None,
            home: None,
            control: None,
            lock,
            remove,
            size_at_start: 0,
        }
    }

    pub fn record_running(&mut self, axes: impl Iterator<Item = (Axis, Assurance)>) -> Result<()> {
        if self.evidence.limits.disk.is_some() {
            self.size_at_start = workspace::disk_usage(&self.stored.dir());
        }
        self.evidence.axes = axes.collect();
        (self.evidence.state, self.evidence.started) = (State::Running, Some(Timestamp::now()));
        self.stored.write_draft(&self.evidence)
    }

    /// Ends an attempt whose worker never ran.
    pub async fn abandon(mut self, outcome: Outcome, resumed: Option<&Resumed>) {
        self.remove |= self.evidence.observed.is_none();
        (self.evidence.started, self.evidence.axes) = Default::default();
        let _ = self.settle(Stop { outcome, grace: Some(Duration::ZERO) }).await;
        // Work that could not be moved back must stay where it is.
        self.remove &= resumed.is_none_or(|resumed| resumed.take_back(&self.stored).is_ok());
        let _ = self.record();
        self.leave().await;
    }

    /// Authority goes first, so that nothing new starts outside while the worker winds down.
    async fn settle(&mut self, Stop { mut outcome, grace }: Stop) -> Result<()> {
        self.live.phase.send_replace(Phase::Ending);
        let failed = outcome.status != 0
            && outcome.kind != OutcomeKind::Cancelled
            && outcome.kind != OutcomeKind::Deadline;
        if failed
            && self.cell.as_ref().is_some_and(|cell| cell.oom_kills() > 0)
            && self.evidence.started.is_some()
        {
            outcome = Outcome {
                kind: OutcomeKind::OutOfMemory,
                status: 128 + libc::SIGKILL as u8,
                reason: None,
                ..outcome
            };
        }
        self.evidence.outcome = Some(outcome);
        self.evidence.relay = Some(self.live.relay.shutdown().await);
        let grace = grace.unwrap_or(self.evidence.limits.grace.0);
        #[cfg(debug_assertions)]
        crate::engine::weaken::settlement(
            &mut self.cell,
            self.evidence.observed.as_ref().map(|seen| seen.init_pid),
        );
        let settlement = match self.cell.take() {
            None => Ok(Settlement::default()),
            Some(cell) if grace.is_zero() => cell.kill(Settlement::default()).await,
            Some(cell) => {
                let so_far = cell.terminate(grace, self.live.stopper.hurried()).await;
                cell.kill(so_far).await
            }
        };
        self.evidence.conclude(settlement.as_ref().ok().cloned());
        settlement.map(drop)
    }

    fn record(&mut self) -> Result<()> {
        if self.remove && self.evidence.state == State::Settled {
            return self.stored.erase();
        }
        let home_is_untouched = self.home.as_ref().is_some_and(Home::is_untouched);
        self.stored.close(&mut self.evidence, home_is_untouched)
    }

    async fn leave(self) -> Evidence {
        drop(self.lock);
        self.announcer.lifecycle(Lifecycle::Ended {
            state: self.evidence.state,
            outcome: self.evidence.outcome(),
        });
        self.live.phase.send_replace(Phase::Ended(Arc::new(self.evidence.clone())));
        if let Some(control) = self.control {
            let _ = control.await;
        }
        self.evidence
    }
}

/// Resolves only if the attempt outgrows a limit.
async fn disk_full(dir: PathBuf, limits: &Limits, size_at_start: u64) -> Error {
    let (measured, most, what) = match limits.disk {
        Some(disk) => {
            (dir, size_at_start.saturating_add(disk.0), format!("the worker wrote over {disk}"))
        }
        None => (
            dir.join(stored::HOME),
            limits.home.0,
            format!("the worker's home grew over {}", limits.home),
        ),
    };
    let mut pause = if limits.disk.is_some() { DISK_POLL } else { DISK_POLL * 20 };
    let shortest = pause;
    loop {
        sleep(pause).await;
        let (began, path) = (Instant::now(), measured.clone());
        let used =
            tokio::task::spawn_blocking(move || workspace::disk_usage(&path)).await.unwrap_or(0);
        if used > most {
            let written = Size(used.saturating_sub(size_at_start));
            return Error::new(what)
                .because(format!("it reached {written}"))
                .remedy("raise the limit with --disk");
        }
        // A large tree is measured less often, so that measuring stays a small part of the time.
        pause = shortest.max(began.elapsed() * 10);
    }
}
