//! Where an attempt's files are on this host.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::{Result, ResultExt};

pub const PLAN: &str = "plan.json";

pub const SPEC: &str = "spec.json";

pub const SCRATCH: &str = "scratch";

#[derive(Debug, Clone)]
pub struct AttemptPaths {
    pub id: String,
    /// The attempt's own directory, which holds its records.
    pub dir: PathBuf,
    pub workspace: PathBuf,
    /// The directory that is the worker's home.
    pub home: PathBuf,
    /// The layer that holds what the worker wrote to a writable root.
    pub root: PathBuf,
}

/// Writes `value` as the JSON file `name` in an attempt's directory.
pub fn write_json(dir: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(value).with_context(|| format!("cannot encode {name}"))?;
    fs::write(dir.join(name), bytes).with_context(|| format!("cannot write {name}"))
}
