//! The processes that an attempt started, written down so that `reconcile` can find them.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::base::{ErrorKind, Result, ResultExt, lock};
use crate::host::process::Identity;

const FILE: &str = "processes.jsonl";
const VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessRole {
    /// The launcher, which becomes the engine, or a helper that the engine left.
    Engine,
    Init,
    /// The keeper of one of the relay's host commands.
    Command,
    /// The subreaper above init, where there is no PID namespace.
    Holder,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessEntry {
    version: u32,
    pub part: ProcessRole,
    #[serde(flatten)]
    pub identity: Identity,
}

#[derive(Default)]
pub struct ProcessRegistry {
    /// Where the entries are written. A helper's sandbox keeps them in memory alone.
    file: Option<PathBuf>,
    entries: Mutex<Vec<ProcessEntry>>,
}

impl ProcessRegistry {
    pub fn in_directory(dir: &Path) -> Self {
        Self { file: Some(dir.join(FILE)), ..Self::default() }
    }

    /// Records a process. `None` if it is gone already.
    pub fn add(&self, part: ProcessRole, pid: i32) -> Result<Option<Identity>> {
        let Some(identity) = Identity::of(pid).context("cannot identify a process")? else {
            return Ok(None);
        };
        let entry = ProcessEntry { version: VERSION, part, identity: identity.clone() };
        let mut line = serde_json::to_vec(&entry).context("cannot encode a process")?;
        line.push(b'\n');
        let mut entries = lock(&self.entries);
        entries.retain(|old| {
            old.part != ProcessRole::Command || !matches!(old.identity.open(), Ok(None))
        });
        entries.push(entry);
        if let Some(file) = &self.file {
            (OpenOptions::new().create(true).append(true).open(file))
                .and_then(|mut file| file.write_all(&line))
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(Some(identity))
    }

    pub fn entries(&self) -> Vec<ProcessEntry> {
        lock(&self.entries).clone()
    }
}

/// Reads the recorded processes. A torn line is skipped, since its process never got to start
/// anything.
pub fn read(dir: &Path) -> Result<Vec<ProcessEntry>> {
    let bytes = match fs::read(dir.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.context("cannot read the attempt's processes")?,
    };
    let lines = bytes.split(|byte| *byte == b'\n');
    let whole = lines.filter_map(|line| serde_json::from_slice::<serde_json::Value>(line).ok());
    // One that is skipped for any other reason would be a process that no scan looks for.
    let entry = |line: serde_json::Value| match line["version"].as_u64() > Some(VERSION.into()) {
        true => Err(ErrorKind::NewerVersion
            .error("a later immure recorded its processes")
            .remedy("upgrade immure")),
        false => serde_json::from_value(line).context("cannot read the attempt's processes"),
    };
    whole.map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_is_passed_over_and_one_of_a_later_version_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        ProcessRegistry::in_directory(dir.path())
            .add(ProcessRole::Init, std::process::id() as i32)
            .unwrap();
        let line = fs::read_to_string(dir.path().join(FILE)).unwrap();
        let with = |more: &str| {
            fs::write(dir.path().join(FILE), format!("{line}{more}")).unwrap();
            read(dir.path())
        };
        assert_eq!(with(&line[..20]).unwrap().len(), 1);
        let later = with(r#"{"version":2,"part":"new"}"#).unwrap_err();
        assert!(later.to_string().contains("upgrade immure"), "{later}");
    }
}
