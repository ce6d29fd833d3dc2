//! The single-threaded async runtime, and helpers for its tasks.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use super::error::{Result, ResultExt};

/// Runs `work` to its end on this thread, and abandons whatever it left running.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start an event loop")?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Retries `accept` until it yields a connection. It fails mostly for want of descriptors, so each
/// retry first waits for some to be closed.
pub async fn accept<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
