//! Copies the checkout on a thread, while the sandbox starts.

use std::path::PathBuf;
use std::thread::JoinHandle;

use crate::base::{Error, Result, ResultExt};
use crate::workspace::{CheckoutScan, Confined, additions};

/// The part of a copy that can run beside the engine's start.
type Fill = Box<dyn FnOnce() -> Result<()> + Send>;

/// A copy that is planned or under way. The default copies nothing, for a workspace that exists
/// already.
#[derive(Default)]
pub struct WorkspaceCopy {
    pending: Option<Box<dyn FnOnce() -> Result<Option<Fill>> + Send>>,
    running: Option<JoinHandle<Result<()>>>,
}

impl WorkspaceCopy {
    /// `additions` are what setup commands left for the workspace.
    pub fn new(
        mut scan: CheckoutScan,
        to: PathBuf,
        git: impl Confined + Send + 'static,
        additions: Option<PathBuf>,
    ) -> Self {
        let scaffold = move || -> Result<Option<Fill>> {
            scan.scaffold(&to)?;
            Ok(Some(Box::new(move || {
                scan.populate(&to, &git)?;
                additions.map_or(Ok(()), |from| additions::restore(&from, &to))
            })))
        };
        Self { pending: Some(Box::new(scaffold)), running: None }
    }

    /// Has `step` run first, and to its end before the engine starts.
    pub fn after(self, step: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        let both = move || step().and_then(|()| self.pending.map_or(Ok(None), |rest| rest()));
        Self { pending: Some(Box::new(both)), running: None }
    }

    /// Makes the directories that the mounts need, and starts to fill them.
    pub fn begin(&mut self) -> Result<()> {
        if let Some(fill) = self.pending.take().map_or(Ok(None), |scaffold| scaffold())? {
            let thread = std::thread::Builder::new().spawn(fill);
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
