//! One path that the worker changed.

use std::ops::Range;

use crate::workspace::manifest::ManifestEntry;
use crate::workspace::path::RelPath;
use crate::workspace::tree::Node;

#[derive(Debug, Clone)]
pub struct Change {
    pub path: RelPath,
    pub old: Option<ManifestEntry>,
    pub new: Option<Node>,
    /// A directory that comes or goes only with what it holds.
    pub implied: bool,
    /// The checkout ignores it, and it is here because the user named it or something in it.
    pub ignored: bool,
    pub hold: Option<Hold>,
    /// Whether it is held back and the user has not named it.
    pub waits: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Added,
    Modified,
    Deleted,
    /// A file, a link or a directory became one of the others.
    Replaced,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
            Self::Replaced => "replaced",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldBack {
    pub path: RelPath,
    pub reason: String,
    /// Whether naming it would apply it.
    pub can_be_named: bool,
}

impl Change {
    pub(super) fn new(path: RelPath, old: Option<ManifestEntry>, new: Option<Node>) -> Self {
        Self { path, old, new, implied: false, ignored: false, hold: None, waits: false }
    }

    pub(super) fn old_node(&self) -> Option<&Node> {
        self.old.as_ref().map(|old| &old.node)
    }

    pub fn status(&self) -> Status {
        match (self.old_node(), &self.new) {
            (None, _) => Status::Added,
            (_, None) => Status::Deleted,
            (Some(old), Some(new)) if old.noun() == new.noun() => Status::Modified,
            _ => Status::Replaced,
        }
    }

    /// `file`, `link`, `directory`, `fifo` or `special`: what is there now, or else what was.
    pub fn kind(&self) -> &'static str {
        self.new.as_ref().or(self.old_node()).map_or("file", Node::noun)
    }

    pub fn held(&self) -> Option<HeldBack> {
        let hold = self.hold.as_ref()?;
        Some(HeldBack {
            path: self.path.clone(),
            reason: hold.reason.clone(),
            can_be_named: hold.key.is_some(),
        })
    }

    pub(super) fn swaps_directory(&self) -> bool {
        self.old_node()
            .zip(self.new.as_ref())
            .is_some_and(|(old, new)| old.is_dir() != new.is_dir())
    }

    pub fn is_in_git_directory(&self) -> bool {
        self.path.names().any(|name| name == b".git")
    }
}

/// The places of those sorted `changes` that lie below `dir`.
pub fn below(changes: &[Change], dir: &RelPath) -> Range<usize> {
    let first = |bound: &[u8]| {
        let bound = [dir.as_bytes(), bound].concat();
        changes.partition_point(|change| change.path.as_bytes() < &bound[..])
    };
    // `0` is the byte after `/`.
    first(b"/")..first(b"0")
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    pub reason: String,
    /// Naming this path, or one below it, releases the change. Naming one above does not.
    pub key: Option<RelPath>,
}

impl Hold {
    pub(super) fn new(reason: impl Into<String>, key: &RelPath) -> Self {
        Self { reason: reason.into(), key: Some(key.clone()) }
    }

    pub fn for_ever(reason: &str) -> Self {
        Self { reason: reason.into(), key: None }
    }
}
