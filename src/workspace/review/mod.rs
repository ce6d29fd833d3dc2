//! What the worker changed.

mod baseline;
mod compare;
mod held;
mod links;
mod patch;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Range;

pub(super) use baseline::Baseline;
pub(super) use held::Judge;
pub use patch::FilePatch;
pub(super) use patch::{is_binary, line_changes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Workspace;
use super::apply::journal::Journals;
use super::git::{Refs, Taken};
use super::manifest::{Entry, RepoRecord};
use super::path::RelPath;
use super::tree::{Dir, Node};
use crate::error::{Context, Result};
use crate::text::count;

/// How much a worker changed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// Paths that differ from the start.
    pub files: u64,
    /// Those of them that `apply` holds back.
    pub held: u64,
    /// Changed paths that the checkout ignores. A new directory counts once.
    pub ignored: u64,
    /// Whether the worker made commits.
    pub commits: bool,
    /// Whether any of the work has yet to reach the checkout.
    pub unapplied: bool,
}

impl Changes {
    /// Whether removing the workspace would lose nothing but caches.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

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
    named: &'a [RelPath],
    pub ignored: u64,
    new_git_dirs: Vec<RelPath>,
    budget: patch::Budget,
}

impl<'a> Review<'a> {
    pub(super) fn new(baseline: Baseline<'a>, named: &'a [RelPath]) -> Result<Self> {
        let compare::Compared { changes: mut all, ignored, new_git_dirs } =
            compare::compare(&baseline, named)?;
        if !all.is_empty() {
            Judge::new(baseline.workspace).judge(&mut all, named);
        }
        Ok(Self { baseline, all, named, ignored, new_git_dirs, budget: patch::Budget::default() })
    }

    pub(super) fn is_selected(&self, path: &RelPath) -> bool {
        self.named.is_empty() || self.named.iter().any(|name| path.is_within(name))
    }

    /// Those at or below the named paths, in order.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().filter(|change| !change.implied && self.is_selected(&change.path))
    }
}

impl Workspace {
    /// Compares with the start. With no `paths`, all of the tree. The attempt may be live.
    pub fn review<'a>(&'a self, paths: &'a [RelPath]) -> Result<Review<'a>> {
        Review::new(Baseline::at_start(self), paths)
    }

    pub fn changes(&self) -> Result<Changes> {
        let review = self.review(&[])?;
        let mut tips = self.new_tips();
        let mut changes = Changes {
            files: review.changes().count() as u64,
            held: review.changes().filter(|change| change.waits).count() as u64,
            ignored: review.ignored,
            commits: !tips.is_empty(),
            // Neither `apply` nor `--branch` brings the commits of a repository that the worker made.
            unapplied: Journals::of(self).is_interrupted()
                || review.new_git_dirs.iter().any(|git| self.may_hold_commits(git)),
        };
        let baseline = Baseline::after_applies(self)?;
        let branched = Taken::load(self)?;
        // Ordinary use of git edits its configuration. The user has been told of that once any
        // of the work was taken.
        let told = !baseline.is_start() || !branched.tips.is_empty();
        tips.retain(|tip| !baseline.tips.contains(tip) && !branched.tips.contains(tip));
        let left = if baseline.is_start() { review } else { Review::new(baseline, &[])? };
        changes.unapplied |= !tips.is_empty()
            || left.changes().any(|change| {
                branched.files.get(&change.path) != Some(&change.new)
                    && !(told && change.path.as_path().ends_with(".git/config"))
            });
        Ok(changes)
    }

    fn may_hold_commits(&self, git: &RelPath) -> bool {
        let is_empty = |git: Dir| {
            matches!(git.stat(b"reftable"), Ok(None))
                && Refs::read(&git, &git).is_ok_and(|refs| refs.tips().is_empty())
        };
        !self.tree.descend(git).is_ok_and(|git| git.is_none_or(is_empty))
    }

    /// The refs of a repository in the worker's tree. What cannot be read is no commit.
    pub(super) fn refs(&self, repo: &RepoRecord) -> Refs {
        let git = self.tree.descend(&repo.path.join(".git")).ok().flatten();
        git.and_then(|git| Refs::read(&git, &git).ok()).unwrap_or_default()
    }

    /// Whether the worker's HEAD is on a commit of its own that no branch has brought yet.
    pub fn has_commits_to_bring(&self) -> Result<bool> {
        let Some(repo) = self.manifest.repos.first().filter(|repo| repo.path.is_root()) else {
            return Ok(false);
        };
        let head = self.refs(repo).head().filter(|head| !repo.tips.contains(head));
        head.map_or(Ok(false), |head| Ok(!Taken::load(self)?.tips.contains(&head)))
    }

    /// Where the worker's refs point that none did at the start.
    fn new_tips(&self) -> BTreeSet<String> {
        let moved = |repo: &RepoRecord| &self.refs(repo).tips() - &repo.tips;
        self.manifest.repos.iter().flat_map(moved).collect()
    }

    /// Writes the whole patch, and returns a line on each kind of change that is not in it.
    pub fn write_patch(&self, out: &mut dyn Write) -> Result<Vec<String>> {
        let review = self.review(&[])?;
        let mut omitted: BTreeMap<&str, usize> = BTreeMap::new();
        for change in review.changes() {
            let patch = review.patch(change, true);
            match patch.omitted {
                Some(reason) => *omitted.entry(reason).or_default() += 1,
                None => out.write_all(&patch.text).context("cannot write the patch")?,
            }
        }
        omitted.extend(
            (review.ignored > 0).then_some(("the checkout ignores it", review.ignored as usize)),
        );
        Ok(omitted
            .iter()
            .map(|(reason, n)| format!("{} left out: {reason}", count(*n, "path")))
            .collect())
    }
}
