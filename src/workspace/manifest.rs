//! The record of the workspace as it was when the worker started.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::path::{Raw, RelPath};
use super::rules::IgnoreFile;
use super::tree::{Dir, Node, Stamp};
use crate::base::dirs::StagedFile;
use crate::base::{ErrorKind, Result, ResultExt};

/// The manifest's format version. In version 1 it listed every file, and there was no index.
pub const MANIFEST_VERSION: u32 = 2;
/// The format version of the workspace's other records.
pub const VERSION: u32 = 1;
pub const TREE: &str = "tree";
pub const MANIFEST: &str = "manifest.json";
/// A copy of the manifest, made at settlement, which is read if the first is damaged.
pub const MANIFEST_BACKUP: &str = "manifest.backup.json";
/// The pack of contents that git could not give back.
pub const KEPT: &str = "kept";
/// The largest file whose first version is kept. A larger one is neither merged nor shown.
pub const MAX_KEPT: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub checkout: Raw,
    pub repos: Vec<RepoRecord>,
    pub ignores: BTreeMap<RelPath, IgnoreFile>,
    /// Paths of the checkout that the worker was not given.
    pub withheld: BTreeSet<RelPath>,
    /// Mount points of overlays, in the order of their upper directories.
    pub overlays: Vec<RelPath>,
    /// Directories whose contents are never compared.
    pub caches: BTreeSet<RelPath>,
    /// The starting state of the paths that the index does not list. An open workspace adds those
    /// that it lists and that have changed.
    pub entries: BTreeMap<RelPath, ManifestEntry>,
    #[serde(default)]
    pub is_indexed: bool,
    /// Whether no worker could reach the tree's files but through its own mount.
    #[serde(default)]
    pub is_recyclable: bool,
    /// The indexed paths whose mere presence decides what is held back.
    #[serde(default)]
    pub landmarks: BTreeSet<RelPath>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ManifestEntry {
    /// As it stood in the worker's tree.
    pub node: Node,
    /// The checkout's file that this is a copy of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Stamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// Written so shortly before the start that an edit might not move its ctime.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub racy: bool,
}

impl ManifestEntry {
    pub fn new(node: Node) -> Self {
        Self { node, original: None, base: None, ignored: false, racy: false }
    }
}

/// Where the bytes of a file are once both the worker and the user have changed it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    /// In the repository with this index, under this id.
    Blob(usize, String),
    /// At this offset of the workspace's pack.
    Kept(u64),
    /// In the pack of the apply with this number, at this offset.
    Applied(u32, u64),
    /// Among the workspace's contents.
    Stored(super::contents::Location),
}

/// A repository of the checkout: its own, a submodule or one that is merely nested in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RepoRecord {
    pub path: RelPath,
    /// The host's git directory, or the one that it shares with other worktrees.
    pub common: Raw,
    /// The host's object directory, then its alternates.
    pub stores: Vec<Raw>,
    pub lfs: Option<Raw>,
    pub format: Format,
    /// Whether the worker's repository reads the stores, rather than holding its own objects.
    pub borrows: bool,
    /// The commit that the checkout was on.
    pub head: Option<String>,
    /// The one commit that the worker got in the place of `head` and its history.
    pub stand_in: Option<String>,
    /// Where the worker's refs pointed.
    pub tips: BTreeSet<String>,
    /// The objects that immure made for `stand_in`, which the checkout does not have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub synthetic: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Format {
    pub sha256: bool,
    pub reftable: bool,
}

impl Format {
    /// The format of the worker's repository, whose refs we must be able to read.
    pub fn with_ref_files(self) -> Self {
        Self { reftable: false, ..self }
    }

    pub fn hash(self) -> gix::hash::Kind {
        if self.sha256 { gix::hash::Kind::Sha256 } else { gix::hash::Kind::Sha1 }
    }
}

/// Writes a record so that it is whole or absent. `durable` makes that hold across a power cut.
pub fn store(dir: &Dir, name: &str, record: &impl Serialize, durable: bool) -> io::Result<()> {
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(64 << 10, file);
        serde_json::to_writer(&mut out, record)?;
        out.into_inner()?;
        if durable { file.sync_all() } else { Ok(()) }
    };
    StagedFile::write(std::os::fd::AsFd::as_fd(dir), name.as_ref(), 0o600, fill)?.commit()?;
    if durable {
        rustix::fs::fsync(dir)?;
    }
    Ok(())
}

pub fn load<T: DeserializeOwned>(dir: &Dir, name: &str) -> Result<Option<T>> {
    let unreadable = || format!("cannot read the workspace's {name}");
    let Some(bytes) = dir.read(name.as_bytes(), u64::MAX).with_context(unreadable)? else {
        return Ok(None);
    };
    // Each record starts with its version, so a large one is not parsed twice to learn it.
    let digits = bytes.strip_prefix(b"{\"version\":").unwrap_or_default();
    let version = serde_json::Deserializer::from_slice(digits).into_iter::<u32>().next();
    let known =
        if [MANIFEST, MANIFEST_BACKUP].contains(&name) { MANIFEST_VERSION } else { VERSION };
    match version {
        Some(Ok(version)) if version > known => Err(ErrorKind::NewerVersion
            .error(unreadable())
            .because(format!("it has version {version}, and this immure knows version {known}"))
            .remedy("use the newer immure that wrote it")),
        _ => serde_json::from_slice(&bytes)
            .map_err(|cause| ErrorKind::Damaged.error(unreadable()).because(cause)),
    }
}

/// Treats a damaged record as a missing one. For records whose absence can only make more of the
/// work count as not taken.
pub fn ignore_damage<T>(loaded: Result<Option<T>>) -> Result<Option<T>> {
    loaded.or_else(|error| if error.kind() == ErrorKind::Damaged { Ok(None) } else { Err(error) })
}

/// The prefix of the directory in which an apply prepares files, at the top of the checkout.
pub const STAGING: &str = ".immure-apply-";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_from_a_newer_immure_is_refused() {
        let temp = tempfile::tempdir().unwrap();
        let dir = Dir::open(temp.path()).unwrap();
        dir.write(MANIFEST.as_bytes(), br#"{"version":3,"other":[]}"#).unwrap();
        let error = load::<Manifest>(&dir, MANIFEST).unwrap_err().to_string();
        assert!(error.contains("it has version 3"), "{error}");
    }
}
