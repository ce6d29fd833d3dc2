//! Copies the checkout on a thread, while the sandbox starts.

use std::path::PathBuf;
use std::thread::JoinHandle;

use crate::base::{Error, Result, ResultExt};
use crate::workspace::{CheckoutScan, Confined};

/// A copy that is planned or under way. The default copies nothing, for a workspace that exists
/// already.
#[derive(Default)]
pub struct WorkspaceCopy {
    pending: Option<(CheckoutScan, PathBuf, Box<dyn Confined + Send>)>,
    running: Option<JoinHandle<Result<()>>>,
}

impl WorkspaceCopy {
    pub fn new(scan: CheckoutScan, to: PathBuf, git: impl Confined + Send + 'static) -> Self {
        Self { pending: Some((scan, to, Box::new(git))), running: None }
    }

    /// Makes the directories that the mounts need, and starts to fill them.
    pub fn begin(&mut self) -> Result<()> {
        if let Some((scan, dir, git)) = self.pending.take() {
            scan.scaffold(&dir)?;
            let thread = std::thread::Builder::new().spawn(move || scan.populate(&dir, &*git));
            self.running = Some(thread.context("cannot start copying the checkout")?);
        }
        Ok(())
    }

    /// Blocks until the copy has ended. If abandoned, it would write into a removed directory.
    pub fn finish(&mut self) -> Result<()> {
        let failed = |_| Err(Error::new("copying the checkout failed"));
        self.running.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(failed))
    }
}
