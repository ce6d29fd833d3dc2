//! Watching a running attempt until something ends it.

use std::io::PipeReader;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::hints;
use super::lifecycle::Supervisor;
use super::output::{self, Sink};
use super::publish::{PublishRequest, Publisher};
use super::shared::Phase;
use crate::base::{BoxFuture, Result};
use crate::record::{AttemptOutcome, Evidence, OutcomeKind, REFUSED_STATUS};
use crate::sandbox::local::init_client::INIT_DEADLINE_DELAY;
use crate::sandbox::{Input, Stop, WindowSize};
use crate::store::AttemptDir;
use crate::store::logs::{Log, NAMES};

/// How long a reader that has stalled may hold up the record, and the exit after a stop.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);

/// An attempt whose worker has passed the gate. It must be [finished](Self::finish).
pub struct Running {
    supervisor: Supervisor,
    end: BoxFuture<Stop>,
    output: [PipeReader; 2],
    publishing: (Publisher, mpsc::Receiver<PublishRequest>),
}

impl Running {
    pub(super) fn new(
        supervisor: Supervisor,
        end: BoxFuture<Stop>,
        output: [PipeReader; 2],
        publishing: (Publisher, mpsc::Receiver<PublishRequest>),
    ) -> Self {
        Self { supervisor, end, output, publishing }
    }

    pub fn attempt(&self) -> &AttemptDir {
        &self.supervisor.attempt
    }

    /// A way to resize the worker's terminal that outlives `self`.
    pub fn resizer(&self) -> impl AsyncFn(WindowSize) + use<> {
        let shared = self.supervisor.shared.clone();
        async move |size| {
            let phase = shared.phase.borrow().clone();
            if let Phase::Running(session) = phase {
                session.worker.send(Input::Resize(size)).await;
            }
        }
    }

    /// Runs the attempt to its end, and passes its standard output and error to `sinks`.
    ///
    /// An error beside the evidence means that the record could not be stored.
    pub async fn finish(self, sinks: [Option<Sink>; 2]) -> (Evidence, Result<()>) {
        let Self { mut supervisor, end, output, publishing: (mut publisher, mut requests) } = self;
        let (limits, shared) = (supervisor.evidence.limits.clone(), supervisor.shared.clone());
        let streams = output.into_iter().zip(sinks).zip(NAMES).zip(&shared.viewers);
        let carried: Vec<_> = streams
            .map(|(((pipe, sink), name), viewers)| {
                let log = Log::new(supervisor.attempt.dir().join(name), limits.logs.0);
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
        let over_limit =
            |error| AttemptOutcome::new(OutcomeKind::Cancelled, REFUSED_STATUS, Some(error));
        let mut stop = tokio::select! {
            stop = end => stop,
            stop = shared.stopper.asked() => stop,
            never = publisher.follow(&mut requests, &supervisor.attempt, &mut supervisor.evidence) => match never {},
            () = deadline => Stop { outcome: AttemptOutcome::deadline(), grace: None },
            error = supervisor.backend.disk_limit_exceeded() => Stop { outcome: over_limit(error), grace: Some(Duration::ZERO) },
        };
        drop(requests);
        if stop.outcome.kind == OutcomeKind::Lost && due.is_some_and(|due| Instant::now() > due) {
            stop.outcome = AttemptOutcome::deadline();
        }
        let ran_its_course =
            matches!(stop.outcome.kind, OutcomeKind::Exited | OutcomeKind::Signalled);
        let met = (stop.outcome.status != 0).then(|| supervisor.backend.limits_met());
        let settled = supervisor.settle(stop).await;
        if ran_its_course && let Some(error) = supervisor.backend.disk_limit_exceeded_at_end() {
            supervisor.evidence.outcome = Some(over_limit(error));
        }
        let stalled = timeout(OUTPUT_TIMEOUT, &mut drained).await.is_err();
        let hints =
            hints::find(&supervisor.evidence, met.unwrap_or_default(), &supervisor.attempt.dir());
        supervisor.evidence.hints.extend(hints);
        publisher.tasks.shutdown().await;
        let recorded = supervisor.record();
        let evidence = supervisor.leave(recorded.is_ok()).await;
        if stalled && ran_its_course {
            tokio::select! { () = drained => {}, _ = shared.stopper.asked() => {} }
        }
        (evidence, settled.and(recorded))
    }
}
