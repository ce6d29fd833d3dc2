//! Compares the trees of two workspaces, which may have started from different files.

use std::collections::{BTreeMap, BTreeSet};

use super::baseline::Baseline;
use super::change::Change;
use crate::workspace::manifest::ManifestEntry;
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Content, Node};

/// The files and symlinks that a worker's tree ended with, apart from ignored ones.
pub struct Outcome<'a> {
    baseline: Baseline<'a>,
    /// An entry has a base only if it is as at the start.
    entries: BTreeMap<RelPath, ManifestEntry>,
}

impl<'a> Outcome<'a> {
    pub fn new(baseline: Baseline<'a>, changes: Vec<Change>) -> Self {
        let mut entries = baseline.entries.clone().into_owned();
        entries.extend(baseline.workspace.unchanged.entries(true));
        for Change { path, new, .. } in changes {
            match new {
                Some(node) => entries.insert(path, ManifestEntry::new(node)),
                None => entries.remove(&path),
            };
        }
        entries.retain(|path, entry| {
            !entry.ignored && !entry.node.is_dir() && path.names().all(|name| name != b".git")
        });
        Self { baseline, entries }
    }

    pub fn content(&self, path: &RelPath) -> Option<Content> {
        let at_start = self.entries.get(path).filter(|entry| entry.base.is_some());
        (at_start.and_then(|entry| self.baseline.content(path, entry)))
            .or_else(|| Content::at(&self.baseline.workspace.tree, path).ok())
    }

    pub fn changes_to(&self, new: &Self) -> Vec<Change> {
        let paths: BTreeSet<_> = self.entries.keys().chain(new.entries.keys()).collect();
        let differs = |path: &&RelPath| match (self.entries.get(*path), new.entries.get(*path)) {
            (
                Some(ManifestEntry { node: one @ Node::File { .. }, .. }),
                Some(ManifestEntry { node: other @ Node::File { .. }, .. }),
            ) => {
                let is_same = || self.content(path)?.same_as(&new.content(path)?).ok();
                one.is_executable() != other.is_executable()
                    || one.size() != other.size()
                    || is_same() != Some(true)
            }
            (one, other) => one.map(|one| &one.node) != other.map(|other| &other.node),
        };
        let change = |path: &RelPath| {
            Change::new(
                path.clone(),
                self.entries.get(path).cloned(),
                new.entries.get(path).map(|entry| entry.node.clone()),
            )
        };
        paths.into_iter().filter(differs).map(change).collect()
    }
}
