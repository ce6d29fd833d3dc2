//! Runs one repetition of a task, or finds out what an earlier run of the batch made of it.

use std::sync::Arc;
use std::time::Duration;

use super::journal::Journal;
use super::result::TaskResult;
use crate::base::dirs::pipe;
use crate::base::{Error, ErrorKind, Result, runtime};
use crate::record::{AttemptOutcome, Event, EventKind, Lifecycle, State};
use crate::sandbox::{Stop, Stopper};
use crate::service::request::RunRequest;
use crate::service::{attempts, prepare};
use crate::store::{Intent, Store};
use crate::supervisor::AttemptIo;

/// How often a task is tried whose pod, job or link fails before its worker starts.
const MAX_TRIES: u32 = 5;

/// What a batch tells its front end, from any thread.
pub enum BatchEvent {
    Note(String),
    /// Why the task with this number waits, or that it no longer does.
    Waiting(usize, Option<String>),
    Running(usize),
    Ended(usize, Box<TaskResult>),
}

pub type BatchListener = Arc<dyn Fn(BatchEvent) + Send + Sync>;

pub struct Slot {
    pub number: usize,
    /// Its key in the journal.
    pub key: String,
    /// Its result for as long as it has not started.
    pub blank: TaskResult,
    pub name: Option<String>,
    pub command: Vec<String>,
    pub is_prompt: bool,
}

/// Why a task did not start.
pub enum Failure {
    /// This attempt was refused, and another may not be.
    Start(Error),
    /// No task can start.
    Batch(Error),
}

impl Slot {
    /// Runs the task to its end. It is tried again only while its worker has never started.
    pub fn run(
        &self,
        mut request: RunRequest,
        journal: &Journal,
        stopper: &Stopper,
        listener: &BatchListener,
    ) -> Result<TaskResult, Failure> {
        let mut tries = 0;
        loop {
            let error = match self.attempt(request.clone(), journal, stopper, listener) {
                Err(Failure::Start(error)) if !stopper.is_asked() => error,
                ended => return ended,
            };
            tries += 1;
            match error.kind() {
                // Another batch has a live task of this name.
                ErrorKind::Conflict if request.name.take().is_some() => continue,
                ErrorKind::Unreachable | ErrorKind::Interrupted if tries < MAX_TRIES => {}
                _ => return Err(Failure::Start(error)),
            }
            let (task, why) = (&self.blank.task, error.one_line());
            listener(BatchEvent::Note(format!("{task} did not start, and is tried again: {why}")));
            let pause = Duration::from_millis(250 << tries);
            if runtime::block_on(async {
                Ok(tokio::time::timeout(pause, stopper.asked()).await.is_ok())
            }) != Ok(false)
            {
                return Err(Failure::Start(error));
            }
        }
    }

    fn attempt(
        &self,
        request: RunRequest,
        journal: &Journal,
        batch: &Stopper,
        listener: &BatchListener,
    ) -> Result<TaskResult, Failure> {
        let prepared = prepare::prepare(request, &|note| listener(BatchEvent::Note(note)));
        let prepared = prepared.map_err(Failure::Batch)?;
        let intent = TaskResult { attempt: Some(prepared.id().into()), ..self.blank.clone() };
        journal.write(&self.key, &intent).map_err(Failure::Batch)?;

        let (number, tell, stopper) = (self.number, listener.clone(), Stopper::default());
        let on_event = move |event: Event| {
            if let EventKind::Lifecycle(Lifecycle::Waiting { reason }) = event.what {
                tell(BatchEvent::Waiting(number, reason));
            }
        };
        let run = async {
            tokio::spawn(follow(batch.clone(), stopper.clone()));
            let io =
                AttemptIo { listener: Arc::new(on_event), ..AttemptIo::new(pipe()?.0, stopper) };
            let running = prepared.start(io).await?;
            // This outlives the attempt's record, which says the same until `rm` or `gc`.
            let _ = journal.write(&self.key, &TaskResult { started: true, ..intent });
            listener(BatchEvent::Running(number));
            let attempt = running.attempt().clone();
            let (evidence, recorded) = running.finish([None, None]).await;
            // What was to fetch the work may have been cancelled in its turn.
            if evidence.state == State::Unknown
                && !batch.is_asked()
                && let Ok(evidence) = attempts::reconcile(&attempt).await
            {
                return Ok(self.blank.with(&evidence, attempts::status(&attempt, &evidence).err()));
            }
            let settled = recorded.and_then(|()| attempts::status(&attempt, &evidence));
            Ok(self.blank.with(&evidence, settled.err()))
        };
        runtime::block_on(run).map_err(Failure::Start)
    }
}

/// Passes a batch's stop on to one attempt. A stop of that attempt does not come back.
async fn follow(batch: Stopper, attempt: Stopper) {
    let stop = batch.asked().await;
    attempt.stop(stop.clone());
    batch.hurried().await;
    attempt.stop(Stop { grace: Some(Duration::ZERO), ..stop });
}

/// Brings a result of the journal up to date: it settles the attempt that a dead batch left.
pub fn recover(known: &TaskResult, store: &Store) -> TaskResult {
    let Some(id) = &known.attempt else { return known.clone() };
    let lost = |error: Error| TaskResult {
        started: true,
        outcome: known.outcome.clone().or(Some(AttemptOutcome::lost("the batch died"))),
        error: Some(error),
        ..known.clone()
    };
    let attempt = match store.find(id, Intent::Read) {
        Ok(attempt) => attempt,
        Err(error) if error.kind() == ErrorKind::NotFound && !known.started => {
            return known.clone();
        }
        Err(error) => return lost(error),
    };
    let error = runtime::block_on(attempts::reconcile(&attempt)).err();
    match attempt.evidence() {
        Ok(evidence) if evidence.started.is_some() => known.with(&evidence, error),
        Ok(evidence) => {
            if evidence.state == State::Settled {
                let _ = runtime::block_on(attempts::remove(&attempt, false));
            }
            TaskResult::new(&known.task, known.repeat)
        }
        Err(error) => lost(error),
    }
}
