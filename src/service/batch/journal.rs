//! What a batch has done so far, for its next run. The last line about a task holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::result::{TaskResult, VERSION};
use crate::base::{ErrorKind, Result, ResultExt, dirs, lock};

const FILE: &str = "journal.jsonl";

#[derive(Serialize, Deserialize)]
struct Line {
    /// Stands for the task's name, its work and the repetition.
    key: String,
    #[serde(flatten)]
    result: TaskResult,
}

/// The open journal. Its lock keeps a second run of the batch out.
pub struct Journal(Mutex<File>);

impl Journal {
    /// Opens the journal in `dir`, and returns its results by their keys. `anew` forgets them.
    pub fn open(dir: &Path, anew: bool) -> Result<(Self, BTreeMap<String, TaskResult>)> {
        let path = dir.join(FILE);
        let failed = || format!("cannot use {}", path.display());
        dirs::create_private(dir)?;
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)
            .with_context(failed)?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {
                return Err(ErrorKind::Conflict
                    .error("this batch is running already")
                    .remedy("wait for it, or stop it with Ctrl-C"));
            }
            locked => locked.with_context(failed)?,
        }
        let mut bytes = Vec::new();
        if !anew {
            file.read_to_end(&mut bytes).with_context(failed)?;
        }
        // A crash can tear only the last line, and nothing was done on the strength of that.
        bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1));
        file.set_len(bytes.len() as u64).with_context(failed)?;

        let mut results = BTreeMap::new();
        for (number, line) in (1..).zip(bytes.split_inclusive(|byte| *byte == b'\n')) {
            let any: serde_json::Value = serde_json::from_slice(line).unwrap_or_default();
            if any["version"].as_u64() > Some(VERSION.into()) {
                return Err(ErrorKind::NewerVersion
                    .error("a later immure ran this batch")
                    .remedy("upgrade immure"));
            }
            let Line { key, result } = serde_json::from_value(any).map_err(|cause| {
                ErrorKind::Damaged
                    .error("cannot tell which tasks have run")
                    .because(format!("line {number} of {} is damaged: {cause}", path.display()))
                    .remedy("remove that line, or run all tasks again with --again")
            })?;
            results.insert(key, result);
        }
        Ok((Self(file.into()), results))
    }

    /// Adds a line, and returns once it is on disk.
    pub fn write(&self, key: &str, result: &TaskResult) -> Result<()> {
        let failed = "cannot write the batch's journal";
        let mut line = serde_json::to_vec(&Line { key: key.into(), result: result.clone() })
            .context(failed)?;
        line.push(b'\n');
        let mut file = lock(&self.0);
        let end = file.metadata().context(failed)?.len();
        let written = file.write_all(&line).and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(file.set_len(end))).context(failed)
    }
}
