//! The log of a live attempt's further commands, which becomes part of its evidence.
//!
//! A line is appended when a command starts and another when it ends, so that a command costs the
//! same however many came before.

use super::root::Store;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::{Result, ResultExt, lock};
use crate::record::AttemptOutcome;
use crate::record::evidence::Exec;

pub const EXECS: &str = "execs.jsonl";
const VERSION: u32 = 1;
const MAX_COMMAND: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    number: u64,
    exec: Exec,
}

pub struct ExecLog {
    store: Store,
    path: PathBuf,
    /// The file, once there is one, and how many commands have started.
    state: Mutex<(Option<File>, u64)>,
}

/// A command whose start is recorded.
pub struct OpenExec(Line);

impl ExecLog {
    pub fn new(store: Store, dir: &Path) -> Self {
        Self { store, path: dir.join(EXECS), state: Mutex::default() }
    }

    /// Records a command before it starts, on a full disk too: it may be the one that makes room.
    pub fn start(&self, argv: &[OsString], user: Option<String>) -> Result<OpenExec> {
        let (command, started) = (shorten(argv), Timestamp::now());
        let number = {
            let count = &mut lock(&self.state).1;
            *count += 1;
            *count
        };
        let exec = Exec { command, user, started, ended: None, outcome: None };
        let line = Line { version: VERSION, number, exec };
        let again =
            |full| self.store.trim_ballast().and_then(|()| self.append(&line)).or(Err(full));
        self.append(&line)
            .or_else(again)
            .context("cannot record the command")
            .map(|()| OpenExec(line))
    }

    /// Records its end. If the disk is full, the command stays without an outcome.
    pub fn end(&self, OpenExec(mut line): OpenExec, outcome: AttemptOutcome) {
        (line.exec.ended, line.exec.outcome) = (Some(Timestamp::now()), Some(outcome));
        let _ = self.append(&line);
    }

    fn append(&self, line: &Line) -> std::io::Result<()> {
        let file = &mut lock(&self.state).0;
        let file = match file {
            Some(file) => file,
            None => file.insert(File::options().create(true).append(true).open(&self.path)?),
        };
        // The line break comes first, so that a torn line spoils no other.
        file.write_all(&[&b"\n"[..], &serde_json::to_vec(line)?].concat())
    }
}

/// The commands in the log in `dir`, if it has one.
pub fn read(dir: &Path) -> Option<Vec<Exec>> {
    let bytes = fs::read(dir.join(EXECS)).ok()?;
    let lines = bytes.split(|byte| *byte == b'\n');
    let lines = lines.filter_map(|line| serde_json::from_slice::<Line>(line).ok());
    let latest: BTreeMap<_, _> = lines.map(|line| (line.number, line.exec)).collect();
    Some(latest.into_values().collect())
}

fn shorten(argv: &[OsString]) -> Vec<String> {
    let (mut words, mut room) = (Vec::new(), MAX_COMMAND);
    for word in argv.iter().map(|word| word.to_string_lossy()) {
        if word.len() >= room {
            words.push(format!("{}...", &word[..word.floor_char_boundary(room)]));
            break;
        }
        room -= word.len() + 1;
        words.push(word.into());
    }
    words
}
