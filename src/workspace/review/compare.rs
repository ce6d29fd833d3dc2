//! Walking the worker's tree to find what differs from a baseline.

use std::collections::HashSet;
use std::io;
use std::ops::Bound;

use super::baseline::Baseline;
use super::change::{Change, Hold};
use super::named::NamedPaths;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::workspace::manifest::ManifestEntry;
use crate::workspace::path::RelPath;
use crate::workspace::rules::Ignores;
use crate::workspace::tree::{Content, Dir, MAX_DEPTH, MAX_PATH, Node, Stamp};

/// Bounds the memory of a review, by the number of changes and by the length of their paths.
const MAX_CHANGES: usize = 1_000_000;
const MAX_PATH_BYTES: usize = 128 << 20;

pub const TOO_DEEP: &str = "nested too deeply to be read";

/// How the entries of a directory are treated.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Source,
    Ignored,
    /// Ignored, but the user named it.
    Named,
    /// A git directory, of which only the configuration and the hooks are looked at.
    Git,
    Hooks,
}

struct Walk<'a> {
    baseline: &'a Baseline<'a>,
    named: &'a NamedPaths<'a>,
    ignores: Ignores,
    seen: HashSet<&'a RelPath>,
    changes: Vec<Change>,
    path_bytes: usize,
    ignored: u64,
    unreviewed: UnreviewedPaths,
}

/// What the walk saw that is not a change.
#[derive(Default)]
pub struct UnreviewedPaths {
    /// `.git` directories that the worker made.
    pub new_git_dirs: Vec<RelPath>,
    /// Ignored directories that the worker made, which were not entered.
    pub new_ignored_dirs: Vec<RelPath>,
    /// Files that were touched and still have their first content, with their new stamps.
    pub touched: Vec<(RelPath, Stamp)>,
}

pub struct Compared {
    /// In the order of their paths.
    pub changes: Vec<Change>,
    pub ignored: u64,
    pub unreviewed: UnreviewedPaths,
}

/// Lists what differs. An ignored path that is `named` counts as a change.
pub fn compare(baseline: &Baseline, named: &NamedPaths) -> Result<Compared> {
    let workspace = baseline.workspace;
    let mut walk = Walk {
        baseline,
        named,
        ignores: Ignores::new(&workspace.manifest.ignores),
        seen: HashSet::with_capacity(baseline.entries.len()),
        changes: Vec::new(),
        path_bytes: 0,
        ignored: 0,
        unreviewed: UnreviewedPaths::default(),
    };
    walk.folder(&workspace.tree, &RelPath::default(), Scope::Source, 0)?;
    if walk.seen.len() < baseline.entries.len() {
        walk.deletions();
    }
    let mut changes = walk.changes;
    changes.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(Compared { changes, ignored: walk.ignored, unreviewed: walk.unreviewed })
}

impl<'a> Walk<'a> {
    /// Compares one directory, and returns whether it is empty.
    fn folder(&mut self, dir: &Dir, path: &RelPath, scope: Scope, depth: usize) -> Result<bool> {
        let listing = match dir.list() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.with_context(|| format!("cannot read the worker's {path}"))?,
        };
        for entry in &listing {
            let wanted = match scope {
                Scope::Git => matches!(&entry.name[..], b"config" | b"hooks"),
                Scope::Hooks => !entry.name.ends_with(b".sample"),
                _ => true,
            };
            if !wanted {
                continue;
            }
            let child = path.join(&entry.name);
            if self.baseline.workspace.unchanged.contains(&child) {
                continue;
            }
            let node =
                if entry.kind.is_dir() { Ok(Some(Node::Dir)) } else { dir.node(&entry.name) };
            if let Some(node) = node.with_context(|| format!("cannot read the worker's {child}"))? {
                self.entry(dir, child, node, scope, depth)?;
            }
        }
        Ok(listing.is_empty())
    }

    fn entry(
        &mut self,
        dir: &Dir,
        path: RelPath,
        node: Node,
        above: Scope,
        depth: usize,
    ) -> Result<()> {
        let known = self.baseline.entries.get_key_value(&path);
        self.seen.extend(known.map(|(path, _)| path));
        let old = known.map(|(_, entry)| entry);
        if self.baseline.workspace.manifest.caches.contains(&path) {
            self.ignored += u64::from(!node.is_dir());
            return Ok(());
        }
        if !node.is_dir() && old.is_some_and(|old| self.is_unchanged(dir, &path, old, &node)) {
            return Ok(());
        }
        let scope = self.scope(&path, old, &node, above);
        let is_left_out = match old {
            Some(old) => old.ignored && !old.node.is_dir() && scope == Scope::Ignored,
            None => scope == Scope::Ignored && !self.named.any_within(&path),
        };
        if is_left_out {
            self.ignored += 1;
            self.unreviewed.new_ignored_dirs.extend(node.is_dir().then_some(path));
            return Ok(());
        }
        if old.is_none()
            && node.is_dir()
            && !self.named.any_within(&path)
            && is_worktree(dir, &path)
        {
            self.ignored += 1;
            self.unreviewed.new_ignored_dirs.push(path);
            return Ok(());
        }
        if scope == Scope::Git && old.is_none() {
            self.unreviewed.new_git_dirs.push(path.clone());
        }
        let mut change = Change::new(path, old.cloned(), Some(node));
        change.ignored = matches!(scope, Scope::Ignored | Scope::Named);
        if change.new == Some(Node::Dir) {
            let path = &change.path;
            if depth + 1 >= MAX_DEPTH || path.as_bytes().len() > MAX_PATH - 256 {
                change.hold = Some(Hold::for_ever(TOO_DEEP));
                return self.push(change);
            }
            let before = self.changes.len();
            let opened = dir
                .try_child(path.name())
                .with_context(|| format!("cannot open the worker's {path}"))?;
            let is_empty =
                opened.map_or(Ok(true), |child| self.folder(&child, path, scope, depth + 1))?;
            change.implied =
                old.is_none() && (!is_empty || matches!(scope, Scope::Git | Scope::Hooks));
            if old.is_some_and(|old| old.node.is_dir())
                || (change.implied && self.changes.len() == before)
            {
                return Ok(());
            }
        }
        self.push(change)
    }

    fn scope(
        &self,
        path: &RelPath,
        old: Option<&ManifestEntry>,
        node: &Node,
        above: Scope,
    ) -> Scope {
        let is_ignored = || match old {
            Some(old) if old.node.is_dir() == node.is_dir() => old.ignored,
            _ => above == Scope::Ignored || self.ignores.ignores(path, node.is_dir()),
        };
        match above {
            Scope::Git | Scope::Hooks => Scope::Hooks,
            _ if node.is_dir() && path.name() == b".git" => Scope::Git,
            Scope::Named => Scope::Named,
            _ if !is_ignored() => Scope::Source,
            _ if self.named.contains(path) => Scope::Named,
            _ => Scope::Ignored,
        }
    }

    fn is_unchanged(&mut self, dir: &Dir, path: &RelPath, old: &ManifestEntry, new: &Node) -> bool {
        let (Node::File { mode: old_mode, stamp: was }, Node::File { mode, stamp }) =
            (&old.node, new)
        else {
            return old.node == *new;
        };
        if was == stamp && !old.racy {
            return true;
        }
        if (old_mode ^ mode) & 0o6100 != 0 || was.size != stamp.size {
            return false;
        }
        let Some(base) = self.baseline.content(path, old) else {
            return was == stamp || self.baseline.originals.touched.get(path) == Some(stamp);
        };
        let Ok(Some((file, stat))) = dir.file(path.name()) else { return false };
        let is_same = base.same_as(&Content::whole(file, stat.st_size as u64)).unwrap_or(false);
        if is_same && was != stamp {
            self.unreviewed.touched.push((path.clone(), *stamp));
        }
        is_same
    }

    fn deletions(&mut self) {
        let entries = &self.baseline.entries;
        for (path, old) in entries.iter().filter(|(path, _)| !self.seen.contains(path)) {
            // The worker's git directory is its own to remove.
            if path.names().any(|name| name == b".git") {
                continue;
            }
            let is_ignored = |name| entries.get::<[u8]>(name).is_some_and(|at| at.ignored);
            if old.ignored && !old.node.is_dir() && !self.named.covering(path).any(is_ignored) {
                self.ignored += 1;
                continue;
            }
            let inside = [path.as_bytes(), b"/"].concat();
            let mut after =
                entries.range::<[u8], _>((Bound::Included(&inside[..]), Bound::Unbounded));
            let has_children = after.next().is_some_and(|(next, _)| next.is_within(path));
            let implied = old.node.is_dir() && (has_children || old.ignored);
            self.changes
                .push(Change { implied, ..Change::new(path.clone(), Some(old.clone()), None) });
        }
    }

    fn push(&mut self, change: Change) -> Result<()> {
        self.path_bytes += change.path.as_bytes().len();
        self.changes.push(change);
        if self.changes.len() > MAX_CHANGES || self.path_bytes > MAX_PATH_BYTES {
            return Err(ErrorKind::LimitExceeded
                .error("the worker changed too many paths to review")
                .because("the limit is 1,000,000 paths, with 128 MiB of names")
                .remedy("remove what is not wanted with `immure resume`"));
        }
        Ok(())
    }
}

/// Whether `path`, an entry of `parent`, is a linked worktree. Its files are a branch's, not changes.
fn is_worktree(parent: &Dir, path: &RelPath) -> bool {
    let pointer = || parent.try_child(path.name()).ok()??.read(b".git", 8192).ok()?;
    pointer().is_some_and(|text| {
        text.starts_with(b"gitdir: ") && memchr::memmem::find(&text, b".git/worktrees/").is_some()
    })
}
