//! Decides which changes are held back until the user names them.

use std::ops::Bound;

use super::change::{self, Change, Hold};
use super::configured::Configured;
use super::links;
use super::listed::{self, leads_to_listed};
use super::named::NamedPaths;
use crate::workspace::manifest::STAGING;
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Dir, Node};

const MAX_UNASKED: u64 = 1 << 30;

/// The rules for one workspace.
pub struct HoldBackRules<'a> {
    workspace: &'a Workspace,
    checkout: Option<Dir>,
    configured: Configured,
}

impl<'a> HoldBackRules<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        let checkout = Dir::open(workspace.checkout()).ok();
        Self { workspace, checkout, configured: Configured::of(workspace) }
    }

    pub fn by_path(&self, path: &RelPath) -> Option<Hold> {
        let Configured { trees, programs } = &self.configured;
        let adopted = |at| trees.get_key_value(at).map(|(key, reason)| Hold::new(reason, key));
        let withheld = |at| {
            let key = self.workspace.manifest.withheld.get(at)?;
            Some(Hold::new("the checkout's own was kept from the worker", key))
        };
        (listed::find(path).map(|(key, group)| Hold::new(&group.reason, &key)))
            .or_else(|| path.lineage().find_map(|at| adopted(at).or_else(|| withheld(at))))
            .or_else(|| programs.get(path).map(|reason| Hold::new(reason, path)))
    }

    /// Why a link at `path` to `target` is held, if it is.
    pub fn link(&self, path: &RelPath, target: &[u8]) -> Option<&'static str> {
        let trees = std::iter::once(&self.workspace.tree).chain(&self.checkout).collect::<Vec<_>>();
        match links::follow(path, target, self.workspace.checkout(), &trees) {
            None => Some("a link that may leave the tree"),
            Some(end)
                if listed::find(&end).is_some()
                    || leads_to_listed(path)
                    || self.leads_to_configured(path) =>
            {
                Some("a link to or from a held-back path")
            }
            Some(_) => None,
        }
    }

    /// Whether a configured path lies below `dir`, so that a link there would redirect it.
    fn leads_to_configured(&self, dir: &RelPath) -> bool {
        let prefix = [dir.as_bytes(), b"/"].concat();
        [&self.configured.trees, &self.configured.programs].iter().any(|paths| {
            let mut after =
                paths.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
            after.next().is_some_and(|(path, _)| path.is_within(dir))
        })
    }

    fn hold(&self, change: &Change) -> Option<Hold> {
        let path = &change.path;
        if path.as_bytes().starts_with(STAGING.as_bytes()) {
            return Some(Hold::for_ever("immure uses this name"));
        }
        let reason = match &change.new {
            Some(Node::Special) => return Some(Hold::for_ever("a socket or a device")),
            Some(Node::Fifo) => Some("a FIFO"),
            Some(Node::Link(target)) => self.link(path, &target.0),
            Some(Node::File { mode, .. }) if mode & 0o6000 != 0 => {
                Some("setuid or setgid, which is dropped")
            }
            Some(Node::File { stamp, .. }) if stamp.size > MAX_UNASKED => Some("larger than 1 GiB"),
            _ => None,
        };
        let exists = |at: &RelPath| {
            self.workspace.manifest.landmarks.contains(at)
                || matches!(self.workspace.tree.node_at(at), Ok(Some(_)))
        };
        let bare = || Self::bare_repository(path, exists);
        self.by_path(path).or_else(|| reason.or_else(bare).map(|reason| Hold::new(reason, path)))
    }

    /// Why `path` is held if it is part of a bare repository, in a tree where `exists` holds. Git
    /// finds one by `HEAD` and `refs`, whatever the directory is called.
    pub fn bare_repository(
        path: &RelPath,
        exists: impl Fn(&RelPath) -> bool,
    ) -> Option<&'static str> {
        let is_repository = |dir: &RelPath| {
            let has = |name| exists(&dir.join(name));
            has("HEAD") && (has("refs") || has("commondir"))
        };
        let exec_paths =
            |at: &RelPath| matches!(at.name(), b"HEAD" | b"config" | b"commondir" | b"hooks");
        [path.clone(), path.parent()]
            .iter()
            .any(|at| exec_paths(at) && is_repository(&at.parent()))
            .then_some("git would take its directory for a repository")
    }

    /// Sets `hold` and `waits` on each of the sorted `changes`.
    pub(super) fn mark_held(&self, changes: &mut [Change], named: &NamedPaths) {
        for change in changes.iter_mut().filter(|change| !change.implied) {
            change.hold = change.hold.take().or_else(|| self.hold(change));
            change.waits = change.hold.as_ref().is_some_and(|hold| {
                let releases = |key: &RelPath| {
                    named.covering(&change.path).any(|name| name.len() >= key.as_bytes().len())
                        && change.path.is_within(key)
                };
                !hold.key.as_ref().is_some_and(releases)
            });
        }
        // A directory and the file that takes its place go in together or not at all.
        let swaps: Vec<usize> =
            (0..changes.len()).filter(|at| changes[*at].swaps_directory()).collect();
        for at in swaps {
            let below = change::below(changes, &changes[at].path);
            let mut group = std::iter::once(at).chain(below.clone());
            let blocker = match changes[at].new {
                Some(Node::Dir) => changes[at].waits.then_some(at),
                _ => group.clone().find(|member| changes[*member].waits),
            };
            let Some(blocker) = blocker else { continue };
            let hold = Hold::new(
                format!("it goes with {}", changes[blocker].path),
                &changes[blocker].path,
            );
            for member in &mut group {
                if !std::mem::replace(&mut changes[member].waits, true) {
                    changes[member].hold = Some(hold.clone());
                }
            }
        }
    }
}
