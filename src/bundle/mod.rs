//! Evidence that travels: a plain tar of an attempt's records, tied by a manifest of hashes.
//!
//! A bundle comes from someone else, so the reader unpacks nothing and bounds what it keeps.

mod pack;
mod read;
mod signature;
#[cfg(test)]
mod tests;
mod verify;

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sha2::Digest as _;

pub use pack::export;
pub use signature::{Signature, Trust};
pub use verify::{Verification, verify};

const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const SIGNATURE: &str = "manifest.json.sig";
const EVIDENCE: &str = "evidence.json";
const RECEIPTS: &str = "receipts.jsonl";
const PATCH: &str = "changes.patch";

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    immure: String,
    pub attempt: String,
    exported_at: jiff::Timestamp,
    pub files: BTreeMap<String, Digest>,
    /// What the bundle leaves out.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    size: u64,
    sha256: String,
}

impl Digest {
    fn of(mut content: impl Read) -> io::Result<Self> {
        let (mut hasher, mut block, mut size) = (sha2::Sha256::new(), [0; 1 << 14], 0);
        loop {
            match content.read(&mut block)? {
                0 => return Ok(Self { size, sha256: crate::text::hex(&hasher.finalize()) }),
                length => {
                    hasher.update(&block[..length]);
                    size += length as u64;
                }
            }
        }
    }
}
