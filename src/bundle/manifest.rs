//! The names of a bundle's files, and the manifest that lists their hashes.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sha2::Digest as _;

pub const VERSION: u32 = 1;

pub const MANIFEST: &str = "manifest.json";

pub const SIGNATURE: &str = "manifest.json.sig";

pub const EVIDENCE: &str = "evidence.json";

pub const RECEIPTS: &str = "receipts.jsonl";

pub const PATCH: &str = "changes.patch";

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub(super) version: u32,
    pub(super) immure: String,
    pub attempt: String,
    pub(super) exported_at: jiff::Timestamp,
    pub files: BTreeMap<String, Digest>,
    /// What the bundle leaves out.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub size: u64,
    sha256: String,
}

impl Digest {
    pub(super) fn of(mut content: impl Read) -> io::Result<Self> {
        let (mut hasher, mut block, mut size) = (sha2::Sha256::new(), [0; 1 << 14], 0);
        loop {
            match content.read(&mut block)? {
                0 => return Ok(Self { size, sha256: hex::encode(hasher.finalize()) }),
                length => {
                    hasher.update(&block[..length]);
                    size += length as u64;
                }
            }
        }
    }
}
