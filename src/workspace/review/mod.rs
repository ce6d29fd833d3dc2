//! What the worker changed.

mod baseline;
mod compare;
mod configured;
mod held;
mod links;
mod listed;
mod named;
mod originals;
mod patch;
mod programs;

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

pub(super) use baseline::Baseline;
pub(super) use held::Judge;
pub use patch::{FilePatch, Omission};
pub(super) use patch::{is_binary, line_changes};

use self::named::NamedPaths;
use super::Workspace;
use super::manifest::Entry;
use super::path::RelPath;
use super::tree::Node;
use crate::error::{Context, Result};
use crate::text::count;

#[derive(Debug, Clone)]
pub struct Change {
    pub path: RelPath,
    pub(super) old: Option<Entry>,
    pub(super) new: Option<Node>,
    /// A directory that comes or goes only with what it holds.
    pub(super) implied: bool,
    /// The checkout ignores it, and it is here because the user named it or something in it.
    pub(super) ignored: bool,
    hold: Option<held::Hold>,
    /// Held, and not released by being named.
    pub(super) waits: bool,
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
    fn new(path: RelPath, old: Option<Entry>, new: Option<Node>) -> Self {
        Self { path, old, new, implied: false, ignored: false, hold: None, waits: false }
    }

    fn old_node(&self) -> Option<&Node> {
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

    fn swaps_directory(&self) -> bool {
        self.old_node()
            .zip(self.new.as_ref())
            .is_some_and(|(old, new)| old.is_dir() != new.is_dir())
    }

    pub(super) fn is_in_git_directory(&self) -> bool {
        self.path.names().any(|name| name == b".git")
    }
}

/// The places of those sorted `changes` that lie below `dir`.
pub(super) fn below(changes: &[Change], dir: &RelPath) -> Range<usize> {
    let first = |bound: &[u8]| {
        let bound = [dir.as_bytes(), bound].concat();
        changes.partition_point(|change| change.path.as_bytes() < &bound[..])
    };
    // `0` is the byte after `/`.
    first(b"/")..first(b"0")
}

/// The differences between a baseline and the worker's tree.
pub struct Review<'a> {
    pub(super) baseline: Baseline<'a>,
    pub(super) all: Vec<Change>,
    named: NamedPaths<'a>,
    pub ignored: u64,
    pub(super) asides: compare::Asides,
    budget: patch::Budget,
}

impl<'a> Review<'a> {
    pub(super) fn new(baseline: Baseline<'a>, named: &'a [RelPath]) -> Result<Self> {
        let named = NamedPaths::new(named);
        let compare::Compared { changes: mut all, ignored, asides } =
            compare::compare(&baseline, &named)?;
        if !all.is_empty() {
            Judge::new(baseline.workspace).judge(&mut all, &named);
        }
        Ok(Self { baseline, all, named, ignored, asides, budget: patch::Budget::default() })
    }

    pub(super) fn is_selected(&self, path: &RelPath) -> bool {
        self.named.selects(path)
    }

    /// Those at or below the named paths, in order.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().filter(|change| !change.implied && self.is_selected(&change.path))
    }
}

impl Workspace {
    /// Compares with the start. With no `paths`, all of the tree. The attempt may be live.
    pub fn review<'a>(&'a self, paths: &'a [RelPath]) -> Result<Review<'a>> {
        Review::new(Baseline::at_start(self)?, paths)
    }

    /// Writes the whole patch. Returns a line on each kind of change that is not in it, and
    /// whether it has every change that a patch is expected to carry.
    pub fn write_patch(&self, out: &mut dyn Write) -> Result<(Vec<String>, bool)> {
        let review = self.review(&[])?;
        let mut omitted: BTreeMap<&str, usize> = BTreeMap::new();
        let mut is_complete = true;
        for change in review.changes() {
            let patch = review.patch(change, true);
            match patch.omitted {
                Some(omission) => {
                    *omitted.entry(omission.reason).or_default() += 1;
                    is_complete &= !omission.loses_content;
                }
                None => out.write_all(&patch.text).context("cannot write the patch")?,
            }
        }
        omitted.extend(
            (review.ignored > 0).then_some(("the checkout ignores it", review.ignored as usize)),
        );
        let line = |(reason, paths)| format!("{} left out: {reason}", count(paths, "path"));
        Ok((omitted.into_iter().map(line).collect(), is_complete))
    }
}
