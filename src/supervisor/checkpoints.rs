//! Takes a live attempt's checkpoints, on request and on a timer, one at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::base::{Error, ErrorKind, Result, ResultExt};
use crate::sandbox::Sandbox;
use crate::sandbox::backend::HeldCopy;
use crate::workspace::{Checkpoint, Checkpointer};

pub struct Checkpoints {
    /// Or why this attempt can have none.
    checkpointer: Result<Arc<Mutex<Checkpointer>>>,
    is_ending: Arc<AtomicBool>,
}

/// Why an attempt can have no checkpoints, if it is so.
pub fn refusal(is_throwaway: bool) -> Option<Error> {
    let error = ErrorKind::Unsupported.error("this attempt can have no checkpoints");
    is_throwaway.then(|| error.because("--rm keeps nothing of it").remedy("run it without --rm"))
}

impl Checkpoints {
    pub fn new(checkpointer: Result<Checkpointer>) -> Self {
        Self {
            checkpointer: checkpointer.map(|one| Arc::new(Mutex::new(one))),
            is_ending: Arc::default(),
        }
    }

    pub async fn worker_starts(&self) {
        if let Ok(checkpointer) = &self.checkpointer {
            checkpointer.lock().await.start();
        }
    }

    /// Takes one. An `automatic` one is skipped if nothing has changed.
    pub async fn take(
        &self,
        sandbox: Arc<dyn Sandbox>,
        automatic: bool,
    ) -> Result<Option<Checkpoint>> {
        let (mut checkpointer, is_ending) =
            (self.checkpointer.clone()?.lock_owned().await, self.is_ending.clone());
        let (fetched, runtime) = (sandbox.fetch_for_checkpoint().await?, Handle::current());
        let take = move || {
            let is_ending = &|| is_ending.load(Ordering::Relaxed);
            match fetched {
                Some(HeldCopy { paused, hold: _hold }) => {
                    checkpointer.paused_elsewhere = Some(paused);
                    checkpointer.take(automatic, || Ok(()), is_ending)
                }
                None => checkpointer.take(automatic, || pause(&sandbox, &runtime), is_ending),
            }
        };
        tokio::task::spawn_blocking(take).await.context("cannot take a checkpoint")?
    }

    /// Takes one after each `interval`, for ever.
    pub async fn take_every(&self, sandbox: Arc<dyn Sandbox>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            if let Err(error) = self.take(sandbox.clone(), true).await {
                tracing::warn!(error = error.one_line(), "no automatic checkpoint");
            }
        }
    }

    /// Makes the one under way give up, and refuses any other.
    pub fn cancel(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
    }

    /// Waits until none is under way.
    pub async fn idle(&self) {
        if let Ok(checkpointer) = &self.checkpointer {
            drop(checkpointer.lock().await);
        }
    }
}

/// Pauses the worker for as long as the result lives. It blocks, so it is not for the event loop.
pub fn pause(sandbox: &Arc<dyn Sandbox>, runtime: &Handle) -> std::io::Result<impl Sized + use<>> {
    runtime.block_on(sandbox.allow_pause(true));
    let allowed = AllowedPause(sandbox.clone(), runtime.clone());
    sandbox.pause().map(|paused| (paused, allowed))
}

/// Tells the sandbox that the pause is over, when dropped outside the event loop.
struct AllowedPause(Arc<dyn Sandbox>, Handle);

impl Drop for AllowedPause {
    fn drop(&mut self) {
        self.1.block_on(self.0.allow_pause(false));
    }
}
