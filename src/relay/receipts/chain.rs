//! One line of the log, and its link to the line before.
//!
//! A line ends in `,"hash":"H"}`, where H is the SHA-256 of all its bytes before that comma, and
//! those bytes include `prev`, the hash of the line before.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::LogEntry;
use crate::base::text::sha256_hex;

const VERSION: u32 = 1;
const SEAL: &[u8] = br#","hash":""#;
const SEAL_LENGTH: usize = SEAL.len() + 64 + 2;

#[derive(Serialize, Deserialize)]
struct Line<E> {
    version: u32,
    seq: u64,
    at: Timestamp,
    #[serde(flatten)]
    entry: E,
    prev: Option<String>,
}

/// The end of a chain.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Chain {
    pub lines: u64,
    pub bytes: u64,
    pub head: Option<String>,
}

impl Chain {
    /// Encodes the next line, and returns it with the chain that ends in it.
    pub fn seal(&self, at: Timestamp, entry: &LogEntry) -> serde_json::Result<(Vec<u8>, Self)> {
        let line =
            Line { version: VERSION, seq: self.lines + 1, at, entry, prev: self.head.clone() };
        let mut bytes = serde_json::to_vec(&line)?;
        bytes.pop();
        let hash = sha256_hex(&bytes);
        bytes.extend([SEAL, hash.as_bytes(), b"\"}\n"].concat());
        let next = self.after(bytes.len(), hash);
        Ok((bytes, next))
    }

    /// Checks that `line`, without its newline, is the next one.
    pub fn accept(&mut self, line: &[u8]) -> Result<(Timestamp, LogEntry), String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let malformed = |error: serde_json::Error| format!("it is malformed ({error})");
        let Versioned { version } = serde_json::from_slice(line).map_err(malformed)?;
        if version != VERSION {
            return Err(format!("it has version {version}, and this immure reads {VERSION}"));
        }
        let (body, seal) = line.split_at(line.len().saturating_sub(SEAL_LENGTH));
        let hash = sha256_hex(body);
        if seal != [SEAL, hash.as_bytes(), b"\"}"].concat() {
            return Err("it does not match its hash, so it was edited".into());
        }
        let parsed: Line<LogEntry> = serde_json::from_slice(line).map_err(malformed)?;
        if parsed.seq != self.lines + 1 || parsed.prev != self.head {
            return Err("it does not follow the line before: one was dropped or moved".into());
        }
        *self = self.after(line.len() + 1, hash);
        Ok((parsed.at, parsed.entry))
    }

    fn after(&self, length: usize, hash: String) -> Self {
        Self { lines: self.lines + 1, bytes: self.bytes + length as u64, head: Some(hash) }
    }
}
