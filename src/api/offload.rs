//! Work on threads of immure's own, so that a caller's executor is neither needed nor blocked.

use tokio::sync::oneshot;

use crate::base::{Error, ErrorKind, Result, ResultExt, runtime};

/// Runs `work` to its end, even if the caller stops waiting.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    on_thread(|done| drop(done.send(work()))).await
}

/// Runs `work` on an event loop, and abandons it if the caller stops waiting.
pub async fn cancellable<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    on_thread(|mut done| {
        let result = runtime::block_on(async {
            tokio::select! {
                result = work() => result,
                () = done.closed() => Err(cancelled()),
            }
        });
        let _ = done.send(result);
    })
    .await
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce(oneshot::Sender<Result<T>>) + Send + 'static,
) -> Result<T> {
    let (done, result) = oneshot::channel();
    spawn(|| work(done))?;
    answer(result).await
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name("immure".into()).spawn(work).context("cannot start a thread")
}

pub async fn answer<T>(result: oneshot::Receiver<Result<T>>) -> Result<T> {
    result.await.unwrap_or_else(|_| Err(panicked()))
}

pub fn panicked() -> Error {
    Error::new("a thread of immure's panicked")
}

pub fn cancelled() -> Error {
    ErrorKind::Interrupted.error("the caller left")
}
