//! Runs an attempt's supervisor on a thread of this process, for a front end that holds many.

use std::io::PipeWriter;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};

use super::prepare::prepare;
use super::request::RunRequest;
use crate::base::{Error, Result, ResultExt, runtime};
use crate::record::Evidence;
use crate::sandbox::{Stop, Stopper};
use crate::store::AttemptDir;
use crate::supervisor::{AttemptIo, EventListener, Sink};
use crate::workspace::Progress;

/// How a hosted attempt is connected to its front end.
pub struct HostedIo {
    /// The worker's standard input, which is otherwise empty.
    pub input: Option<mpsc::Receiver<Vec<u8>>>,
    pub sinks: [Option<Sink>; 2],
    pub listener: EventListener,
    /// Gets the warnings of the start.
    pub warnings: Progress,
}

/// The thread that supervises an attempt. Dropping this kills what runs, and blocks until the
/// attempt is settled.
pub struct SupervisorThread {
    stopper: Stopper,
    ended: watch::Receiver<Option<Result<Evidence>>>,
    thread: Option<JoinHandle<()>>,
}

impl SupervisorThread {
    /// Starts the thread, which calls `request`. The future resolves once the worker has passed the
    /// gate. After its error, nothing is left running.
    pub fn spawn<R: FnOnce() -> Result<RunRequest> + Send + 'static>(
        request: R,
        io: HostedIo,
    ) -> Result<(Self, impl Future<Output = Result<AttemptDir>> + use<R>)> {
        let (stopper, (started, start)) = (Stopper::default(), oneshot::channel());
        let (theirs, (end, ended)) = (stopper.clone(), watch::channel(None));
        let run = move || {
            let mut started = Some(started);
            let mut report = |result| _ = started.take().map(|to| to.send(result).is_ok());
            let result = request()
                .and_then(|request| supervise(request, io, theirs, |attempt| report(Ok(attempt))));
            if let Err(error) = &result {
                report(Err(error.clone()));
            }
            end.send_replace(Some(result));
        };
        let thread = std::thread::Builder::new().name("immure".into()).spawn(run);
        let thread = Some(thread.context("cannot start a thread")?);
        Ok((Self { stopper, ended, thread }, async { start.await.map_err(|_| panicked())? }))
    }

    /// Asks the attempt to end, at any point of its life. Without `grace` its policy's counts.
    pub fn stop(&self, grace: Option<Duration>) {
        self.stopper.stop(Stop { grace, ..Stop::by_signal(libc::SIGTERM) });
    }

    /// Waits for the last evidence, which it gives even if the attempt keeps no record.
    pub async fn ended(&self) -> Result<Evidence> {
        let mut ended = self.ended.clone();
        let last = ended.wait_for(Option::is_some).await.ok().and_then(|last| last.clone());
        last.ok_or_else(panicked)?
    }

    /// The last evidence, if the attempt has ended.
    pub fn last_evidence(&self) -> Option<Evidence> {
        self.ended.borrow().clone()?.ok()
    }
}

impl Drop for SupervisorThread {
    fn drop(&mut self) {
        self.stopper.stop(Stop { grace: Some(Duration::ZERO), ..Stop::by_signal(libc::SIGKILL) });
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn supervise(
    request: RunRequest,
    HostedIo { input, sinks, listener, warnings }: HostedIo,
    stopper: Stopper,
    started: impl FnOnce(AttemptDir),
) -> Result<Evidence> {
    let prepared = prepare(RunRequest { job_stopper: stopper.clone(), ..request }, &*warnings)?;
    let (stdin, keys) = std::io::pipe().context("cannot make a pipe")?;
    let attempt_io = AttemptIo { listener, ..AttemptIo::new(stdin, stopper) };
    runtime::block_on(async {
        let running = prepared.start(attempt_io).await?;
        match input {
            Some(input) => drop(tokio::spawn(feed(input, keys))),
            None => drop(keys),
        }
        started(running.attempt().clone());
        let (evidence, recorded) = running.finish(sinks).await;
        recorded.map(|()| evidence)
    })
}

async fn feed(mut input: mpsc::Receiver<Vec<u8>>, stdin: PipeWriter) -> std::io::Result<()> {
    let mut stdin = pipe::Sender::from_owned_fd(stdin.into())?;
    while let Some(chunk) = input.recv().await {
        stdin.write_all(&chunk).await?;
    }
    Ok(())
}

fn panicked() -> Error {
    Error::new("a thread of immure's panicked")
}
