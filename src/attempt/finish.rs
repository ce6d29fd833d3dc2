//! Watching a running attempt until something ends it.

use std::io::PipeReader;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::control::Input;
use super::evidence::{Evidence, Outcome, OutcomeKind, REFUSED_STATUS};
use super::line::INIT_DEADLINE_DELAY;
use super::live::{Phase, Stop};
use super::logs::{self, Log};
use super::output::{self, Sink};
use super::session::Pending;
use super::stored::Stored;
use super::supervisor::Supervisor;
use crate::error::Result;
use crate::terminal::WindowSize;

/// How long a reader that has stalled may hold up the record, and the exit after a stop.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(2);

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

        let due = limits.timeout.map(|timeout| Instant::now() + timeout.0);
        let deadline = async {
            let Some(due) = due else { return std::future::pending().await };
            sleep_until(due).await;
            // This process was suspended. Init's report shows whether the worker ended in time.
            if due.elapsed() > INIT_DEADLINE_DELAY {
                sleep(INIT_DEADLINE_DELAY).await;
            }
        };
        let disk_limit = async {
            match (&supervisor.disk, &supervisor.cell) {
                (Some(disk), Some(cell)) => disk.exceeded(|| cell.pids()).await,
                _ => std::future::pending().await,
            }
        };
        let over_limit = |error| Outcome::new(OutcomeKind::Cancelled, REFUSED_STATUS, Some(error));
        let mut stop = tokio::select! {
            stop = end => stop,
            stop = live.stopper.asked() => stop,
            () = deadline => Stop { outcome: Outcome::deadline(), grace: None },
            error = disk_limit => Stop { outcome: over_limit(error), grace: Some(Duration::ZERO) },
        };
        if stop.outcome.kind == OutcomeKind::Lost && due.is_some_and(|due| Instant::now() > due) {
            stop.outcome = Outcome::deadline();
        }
        let ran_its_course =
            matches!(stop.outcome.kind, OutcomeKind::Exited | OutcomeKind::Signalled);
        let settled = supervisor.settle(stop).await;
        let disk = supervisor.disk.as_ref().filter(|_| ran_its_course);
        if let Some(error) = disk.and_then(|disk| disk.exceeded_at_end()) {
            supervisor.evidence.outcome = Some(over_limit(error));
        }
        let stalled = timeout(OUTPUT_PATIENCE, &mut drained).await.is_err();
        let recorded = supervisor.record();
        let evidence = supervisor.leave(recorded.is_ok()).await;
        if stalled && ran_its_course {
            tokio::select! { () = drained => {}, _ = live.stopper.asked() => {} }
        }
        (evidence, settled.and(recorded))
    }
}
