//! Working out what each change means for the checkout as it is now. Nothing is changed here.

use std::collections::{BTreeMap, HashSet};
use std::io;

use gix::bstr::ByteSlice;

use super::commit::Proceed;
use super::journal::{Saved, Shape, Step};
use super::merge::{Merge, merge, merge_git_config};
use super::report::{Action, Conflict, Effect};
use crate::base::{Result, ResultExt};
use crate::host::umask;
use crate::workspace::manifest::{Base, ManifestEntry};
use crate::workspace::path::RelPath;
use crate::workspace::review::change::below;
use crate::workspace::review::{Baseline, Change, ChangeSet, Status};
use crate::workspace::tree::{Content, Dir, Node, Pack};

#[derive(Default)]
pub struct Plan {
    pub steps: BTreeMap<RelPath, Step>,
    pub taken: BTreeMap<RelPath, Option<ManifestEntry>>,
    pub effects: Vec<Effect>,
    pub conflicts: Vec<Conflict>,
}

pub struct Planner<'a> {
    baseline: &'a Baseline<'a>,
    checkout: &'a Dir,
    /// Where contents are saved, with the number that this apply will have. Not in a dry run.
    pack: Option<(&'a Pack, u32)>,
    umask: u32,
    /// The paths to be deleted, in lower case.
    deleted: HashSet<Vec<u8>>,
    plan: Plan,
}

/// The changes to apply: those asked for, less those held, with the directories that they need.
pub fn select<'a>(review: &'a ChangeSet) -> Vec<&'a Change> {
    let all = &review.all;
    let goes =
        |change: &Change| !change.implied && !change.waits && review.is_selected(&change.path);
    let inside = |dir: &Change| all[below(all, &dir.path)].iter();
    let wanted = |change: &&Change| match change.new {
        Some(Node::Dir) => goes(change) || (!change.waits && inside(change).any(goes)),
        _ if change.implied => {
            review.is_selected(&change.path)
                && inside(change).any(goes)
                && !inside(change).any(|below| below.waits)
        }
        _ => goes(change),
    };
    all.iter().filter(wanted).collect()
}

impl<'a> Planner<'a> {
    pub fn new(baseline: &'a Baseline, checkout: &'a Dir, pack: Option<(&'a Pack, u32)>) -> Self {
        Self {
            baseline,
            checkout,
            pack,
            umask: umask(),
            deleted: HashSet::new(),
            plan: Plan::default(),
        }
    }

    pub fn plan(mut self, changes: &[&Change], proceed: Proceed) -> Result<Plan> {
        let deleted = changes.iter().filter(|change| change.new.is_none());
        self.deleted = deleted.map(|change| change.path.as_bytes().to_lowercase()).collect();
        // A directory can go only once the fate of all that it holds is known.
        let (emptied, others): (Vec<&Change>, Vec<&Change>) = changes
            .iter()
            .partition(|change| change.old.as_ref().is_some_and(|old| old.node.is_dir()));
        for change in others.into_iter().chain(emptied.into_iter().rev()) {
            proceed()?;
            self.change(change).with_context(|| format!("cannot prepare {}", change.path))?;
        }
        self.plan.effects.sort_by(|a, b| a.path.cmp(&b.path));
        self.plan.conflicts.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(self.plan)
    }

    fn change(&mut self, change: &Change) -> io::Result<()> {
        let path = &change.path;
        if let Some(reason) = self.git_directory_elsewhere(path)? {
            self.conflict(path, reason, false);
            return Ok(());
        }
        let ours = self.checkout.node_at(path)?;
        let theirs = match change.new {
            Some(Node::File { .. }) => Some(Content::at(&self.baseline.workspace.tree, path)?),
            _ => None,
        };
        let outcome = match (&ours, &change.new, &theirs) {
            (Some(_), Some(_), _) if self.is_alias(path)? => Resolution::Conflict(
                "the worker changed the case of its name, which this file system ignores",
            ),
            (Some(Node::File { mode, .. }), Some(new), Some(theirs)) => {
                self.two_files(change, *mode, new, theirs)?
            }
            _ if ours == change.new => Resolution::Nothing,
            _ => self.replacement(change, ours.as_ref())?,
        };
        let blocked = match outcome {
            Resolution::Conflict(reason) => Some(reason.to_owned()),
            Resolution::Take if change.new.is_some() => self.make_parents(path)?,
            _ => None,
        };
        if let Some(reason) = blocked {
            self.conflict(path, reason, false);
            return Ok(());
        }
        let (action, written) = match outcome {
            Resolution::Nothing | Resolution::Conflict(_) => (None, None),
            Resolution::Take => (Some(Action::Taken(change.status())), None),
            Resolution::Write { action, mode, merged } => (Some(action), Some((mode, merged))),
        };
        if action == Some(Action::Marked) {
            self.conflict(path, "both changed the same lines".into(), true);
        }
        let start = theirs.as_ref().map(|theirs| self.save(theirs)).transpose()?;
        let base = start.zip(self.pack).map(|(start, (_, number))| Base::Applied(number, start));
        let ignored = change.ignored;
        let entry = change.new.clone().map(|node| ManifestEntry {
            base,
            ignored,
            ..ManifestEntry::new(node)
        });
        self.plan.taken.insert(path.clone(), entry);
        let Some(action) = action else { return Ok(()) };

        let before = self.save_ours(path, ours)?;
        let mut after = change.new.as_ref().map(|new| self.fresh(path, new, start)).transpose()?;
        if let (Some(after), Some(before), Some((mode, merged))) = (&mut after, &before, written) {
            (after.mode, after.owner) = (mode, before.owner);
            if let Some(merged) = merged {
                after.shape = Shape::File { start: self.save(&merged)?, len: merged.len() };
            }
        }
        self.plan.steps.insert(path.clone(), Step { path: path.clone(), before, after });
        if !change.implied {
            self.plan.effects.push(Effect { path: path.clone(), action });
        }
        Ok(())
    }

    /// Explains why `path` cannot be applied if it lies in a `.git` that is only a pointer file in
    /// the checkout, as in a linked worktree or a submodule.
    fn git_directory_elsewhere(&self, path: &RelPath) -> io::Result<Option<String>> {
        let git = path.ancestors().find(|dir| dir.rsplit_str("/").next() == Some(b".git"));
        let Some(git) = git.and_then(RelPath::parse) else { return Ok(None) };
        let pointer = self.checkout.node_at(&git)?.filter(|node| !node.is_dir());
        Ok(pointer.filter(|_| !self.plan.steps.contains_key(&git)).map(|node| {
            format!(
                "{git} is a {} that leads to a git directory elsewhere; make this change yourself",
                node.noun()
            )
        }))
    }

    /// Resolves a path at which both the user and the worker have a regular file.
    fn two_files(
        &self,
        change: &Change,
        our_mode: u32,
        new: &Node,
        theirs: &Content,
    ) -> io::Result<Resolution> {
        let ours = Content::at(self.checkout, &change.path)?;
        let old = change.old.as_ref().filter(|old| matches!(old.node, Node::File { .. }));
        let is_executable = match old {
            Some(old) if old.node.is_executable() == new.is_executable() => our_mode & 0o100 != 0,
            _ => new.is_executable(),
        };
        let mode = match is_executable {
            _ if is_executable == (our_mode & 0o100 != 0) => our_mode & 0o777,
            true => our_mode & 0o777 | (our_mode & 0o044) >> 2 | 0o100,
            false => our_mode & 0o666,
        };
        let write = |action, merged| Ok(Resolution::Write { action, mode, merged });
        if ours.same_as(theirs)? {
            return if mode == our_mode & 0o777 {
                Ok(Resolution::Nothing)
            } else {
                write(Action::Taken(Status::Modified), None)
            };
        }
        let base = old.map_or(Some(Content::Bytes(Vec::new())), |old| {
            self.baseline.content(&change.path, old)
        });
        if base.as_ref().map_or(Ok(false), |base| base.same_as(&ours))? {
            return write(Action::Taken(Status::Modified), None);
        }
        let is_git_config = change.path.as_path().ends_with(".git/config");
        let merge = if is_git_config { merge_git_config } else { merge };
        match merge(base.as_ref(), &ours, theirs)? {
            Merge::Clean(merged) => write(Action::Merged, Some(merged)),
            Merge::Marked(merged) => write(Action::Marked, Some(merged)),
            Merge::Impossible(reason) => Ok(Resolution::Conflict(reason)),
        }
    }

    /// Resolves any other change, which can be taken only whole, and only if the user left the path
    /// alone.
    fn replacement(&self, change: &Change, ours: Option<&Node>) -> io::Result<Resolution> {
        let (path, old) = (&change.path, change.old.as_ref());
        let was_dir = old.is_some_and(|old| old.node.is_dir());
        let is_untouched = match (ours, old) {
            (None, _) => change.status() != Status::Modified,
            (Some(Node::Dir), _) => was_dir && self.will_be_empty(path)?,
            (
                Some(ours @ Node::File { .. }),
                Some(old @ ManifestEntry { node: Node::File { .. }, .. }),
            ) => {
                let same = |base: Content| base.same_as(&Content::at(self.checkout, path)?);
                ours.is_executable() == old.node.is_executable()
                    && self.baseline.content(path, old).map_or(Ok(false), same)?
            }
            (Some(ours), old) => old.is_some_and(|old| old.node == *ours),
        };
        Ok(match (ours, &change.new) {
            _ if is_untouched => Resolution::Take,
            (_, None) if was_dir => Resolution::Nothing,
            (_, None) => Resolution::Conflict("you changed it, and the worker deleted it"),
            (None, _) => Resolution::Conflict("you deleted it, and the worker changed it"),
            (Some(Node::Dir), _) => {
                Resolution::Conflict("it is a directory with files of yours in it")
            }
            _ => Resolution::Conflict("you and the worker each put something else there"),
        })
    }

    /// Whether what we found at `path` is really a deleted path, spelled in another case.
    fn is_alias(&self, path: &RelPath) -> io::Result<bool> {
        Ok(self.deleted.contains(&path.as_bytes().to_lowercase())
            && !self
                .checkout
                .parent_of(path)?
                .list()?
                .iter()
                .any(|entry| entry.name == path.name()))
    }

    fn will_be_empty(&self, dir: &RelPath) -> io::Result<bool> {
        let listing = self.checkout.descend(dir)?.map_or(Ok(Vec::new()), |dir| dir.list())?;
        let goes =
            |name| self.plan.steps.get(&dir.join(name)).is_some_and(|step| step.after.is_none());
        Ok(listing.iter().all(|entry| goes(&entry.name)))
    }

    /// Plans the directories above `path` that the user removed. Returns what is in the way.
    fn make_parents(&mut self, path: &RelPath) -> io::Result<Option<String>> {
        let parent = path.parent();
        if parent.is_root() || self.plan.steps.contains_key(&parent) {
            return Ok(None);
        }
        match self.checkout.node_at(&parent)? {
            Some(Node::Dir) => return Ok(None),
            Some(other) => {
                return Ok(Some(format!("{parent} is a {} in the checkout", other.noun())));
            }
            None => {}
        }
        let blocked = self.make_parents(&parent)?;
        if blocked.is_none() {
            let after = Some(self.fresh(&parent, &Node::Dir, None)?);
            self.plan.steps.insert(parent.clone(), Step { path: parent, before: None, after });
        }
        Ok(blocked)
    }

    /// The worker's `node` as the user would have made it. Of its mode, only the executable bit
    /// counts, and whether it was private.
    fn fresh(&self, path: &RelPath, node: &Node, start: Option<u64>) -> io::Result<Saved> {
        let mode = match node {
            Node::Dir | Node::Link(_) => 0o777,
            Node::File { mode, .. } => {
                (if node.is_executable() { 0o777 } else { 0o666 })
                    & if mode & 0o044 == 0 { 0o700 } else { 0o777 }
            }
            _ => 0o666,
        };
        let nearest = |above| self.checkout.descend(&RelPath::parse(above)?).ok()?;
        let parent =
            rustix::fs::fstat(path.ancestors().find_map(nearest).ok_or(io::ErrorKind::NotFound)?)?;
        let inherited = if node.is_dir() { parent.st_mode & 0o2000 } else { 0 };
        let (shape, owner) = (shape(node, start.unwrap_or(0))?, (parent.st_uid, parent.st_gid));
        Ok(Saved { shape, mode: mode & !self.umask | inherited, owner })
    }

    fn save_ours(&self, path: &RelPath, ours: Option<Node>) -> io::Result<Option<Saved>> {
        let Some(node) = ours else { return Ok(None) };
        let stat =
            self.checkout.parent_of(path)?.stat(path.name())?.ok_or(io::ErrorKind::NotFound)?;
        let start = match node {
            Node::File { .. } => self.save(&Content::at(self.checkout, path)?)?,
            _ => 0,
        };
        // Had the user saved it since it was compared, that edit would be overwritten unmerged.
        if self.checkout.node_at(path)?.as_ref() != Some(&node) {
            return Err(super::commit::changed_meanwhile());
        }
        Ok(Some(Saved {
            shape: shape(&node, start)?,
            mode: stat.st_mode & 0o7777,
            owner: (stat.st_uid, stat.st_gid),
        }))
    }

    fn save(&self, content: &Content) -> io::Result<u64> {
        self.pack.map_or(Ok(0), |(pack, _)| pack.add(content))
    }

    fn conflict(&mut self, path: &RelPath, reason: String, can_be_marked: bool) {
        self.plan.conflicts.push(Conflict { path: path.clone(), reason, can_be_marked });
    }
}

enum Resolution {
    /// The checkout has it already.
    Nothing,
    Take,
    /// Over the user's file: the worker's bytes, or else `merged`.
    Write {
        action: Action,
        mode: u32,
        merged: Option<Content>,
    },
    Conflict(&'static str),
}

fn shape(node: &Node, start: u64) -> io::Result<Shape> {
    Ok(match node {
        Node::Dir => Shape::Dir,
        Node::File { stamp, .. } => Shape::File { start, len: stamp.size },
        Node::Link(target) => Shape::Link(target.clone()),
        Node::Fifo => Shape::Fifo,
        Node::Special => return Err(io::Error::other("it is a socket or a device")),
    })
}
