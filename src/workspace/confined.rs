//! What the workspace needs from the layers above it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::Result;

/// Runs a program with no network and no view of the host beyond its toolchain and the job's paths.
pub trait Confined: Sync {
    /// Fails only if the program could not run or broke a limit of the job.
    fn run(&self, job: &Job) -> Result<Output>;
}

#[derive(Debug, Clone)]
pub struct Job {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    /// Directories to show read-only, each at its host path.
    pub read: Vec<PathBuf>,
    /// Directories to show writable, each at its host path.
    pub write: Vec<PathBuf>,
    pub stdin: Vec<u8>,
    pub timeout: Duration,
    pub max_output: usize,
}

#[derive(Debug, Clone)]
pub struct Output {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Proof that no process can change the tree: the attempt is settled, or it is a checkpoint's.
pub trait FrozenTree {}
