//! Watching a running attempt until something ends it.

use std::io::PipeReader;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::control::Input;
use super::evidence::{DEADLINE_STATUS, Evidence, Outcome, OutcomeKind, REFUSED_STATUS};
use super::live::{Phase, Stop};
use super::logs::{self, Log};
use super::output::{self, Sink};
use super::session::Pending;
use super::stored::{self, Stored};
use super::supervisor::Supervisor;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::terminal::WindowSize;
use crate::units::Size;
use crate::workspace;

/// How long a reader that has stalled may hold up the record, and the exit after a stop.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(2);
const DISK_POLL: Duration = Duration::from_millis(500);

/// An attempt whose worker has passed the gate. It must be [finished](Self::finish).
pub struct Running {
    supervisor: Supervisor,
    end: Pending<Stop>,
    output: [PipeReader; 2],
}

impl Running {
    pub(super) fn new(supervisor: Supervisor, end: Pending<Stop>, output: [PipeReader; 2]) -> Self {
        Self { supervisor, end, output }
    }

    pub fn stored(&self) -> &Stored {
        &self.supervisor.stored
    }

    /// A way to resize the worker's terminal that outlives `self`.
    pub fn resizer(&self) -> impl AsyncFn(WindowSize) + use<> {
        let live = self.supervisor.live.clone();
        async move |size| {
            let phase = live.phase.borrow().clone();
            if let Phase::Running(session) = phase {
                session.worker.send(Input::Resize(size)).await;
            }
        }
    }

    /// Returns once the attempt has ended and `sinks` have taken its standard output and error.
    ///
    /// An error beside the evidence is one in keeping the record.
    pub async fn finish(self, sinks: [Option<Sink>; 2]) -> (Evidence, Result<()>) {
        let Self { mut supervisor, end, output } = self;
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
            stop = end => stop,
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
        let evidence = supervisor.leave(recorded.is_ok()).await;
        if stalled && ran_its_course {
            tokio::select! { () = drained => {}, _ = live.stopper.asked() => {} }
        }
        (evidence, settled.and(recorded))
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
