//! The one kind of async runtime that immure uses: a single thread's.

use crate::error::{Context, Result};

/// Runs `work` to its end on this thread, and abandons whatever it left running.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start an event loop")?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
