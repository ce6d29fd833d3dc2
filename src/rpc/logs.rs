//! `logs`: the end of what a worker has printed.

use std::collections::VecDeque;
use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Serialize;

use super::call::{Call, Target};
use super::message::Bytes;
use crate::base::{Result, ResultExt};
use crate::store::{AttemptDir, logs};

/// How much of the end of each log is given.
const LOG_TAIL: usize = 16 << 20;

#[derive(Serialize, JsonSchema)]
pub struct Logs {
    stdout: Bytes,
    stderr: Bytes,
    /// Whether the start of either is missing.
    truncated: bool,
}

pub async fn logs(call: Call, Target { sandbox }: Target) -> Result<Logs> {
    let read = |attempt: &AttemptDir| {
        let mut truncated = false;
        let [stdout, stderr] = logs::NAMES.map(|name| {
            let (path, mut tail) = (attempt.dir().join(name), Tail::default());
            let read = logs::Reader::new(path.clone()).drain(&mut tail);
            truncated |= tail.is_cut || logs::is_cut(&path);
            read.context("cannot read the log").map(|()| Bytes(tail.bytes.into()))
        });
        Ok(Logs { stdout: stdout?, stderr: stderr?, truncated })
    };
    call.blocking(&sandbox, read).await
}

/// Keeps the last bytes that are written to it.
#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    is_cut: bool,
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend(bytes);
        let excess = self.bytes.len().saturating_sub(LOG_TAIL);
        self.bytes.drain(..excess);
        self.is_cut |= excess > 0;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
