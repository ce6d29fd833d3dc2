//! Counts what a worker changed, and finds the work that the user has not taken yet.
//!
//! `rm`, `gc` and settlement delete a workspace only if nothing here is found. So every doubt,
//! and every error in reading the worker's repositories, counts as work.

use std::collections::BTreeSet;
use std::{fmt, io};

use gix::ObjectId;
use gix::bstr::ByteSlice;

use super::apply::journal::Journals;
use super::git::{self, Refs, Taken};
use super::manifest::{self, Base, MANIFEST_BACKUP, MAX_KEPT, RepoRecord};
use super::open::Workspace;
use super::path::RelPath;
use super::review::{Baseline, ChangeSet};
use super::snapshot::is_cache_name;
use super::tree::{Dir, Node, find_repositories};
use crate::base::Result;
use crate::base::text::count;
use crate::record::evidence::Changes;

/// The first kind of work found that exists only in the workspace.
#[derive(Debug, Clone, PartialEq)]
pub enum Untaken {
    InterruptedApply,
    Files(usize),
    Commits,
    /// Objects that no new ref leads to, such as staged changes and abandoned commits.
    GitObjects(usize),
    /// A repository or worktree that the worker made.
    Repository(RelPath),
    /// A git directory that cannot be read, with the cause.
    Unreadable(RelPath, String),
}

impl fmt::Display for Untaken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InterruptedApply => f.write_str("an apply was interrupted"),
            Self::Files(files) => write!(f, "{} not applied", count(*files, "changed path")),
            Self::Commits => f.write_str("commits that are on no branch of yours"),
            Self::GitObjects(objects) => write!(
                f,
                "{} of staged changes or abandoned commits",
                count(*objects, "git object")
            ),
            Self::Repository(path) => write!(f, "a repository or worktree at {path}"),
            Self::Unreadable(path, cause) => write!(f, "{path} cannot be read: {cause}"),
        }
    }
}

impl Workspace {
    /// Counts the changes at settlement. If there are any, it also copies in all that `diff` and
    /// `apply` would otherwise need from the checkout.
    pub fn settle(&self) -> Result<Changes> {
        let review = self.review(&[])?;
        let changes =
            Changes {
                files: review.changes().count() as u64,
                held: review.changes().filter(|change| change.waits).count() as u64,
                ignored: review.ignored,
                commits: self.manifest.repos.iter().any(|repo| {
                    self.refs(repo).is_ok_and(|refs| !refs.tips().is_subset(&repo.tips))
                }),
                unapplied: self.find_untaken(&review)?.is_some(),
            };
        if !changes.is_empty() {
            // A full disk must not cost the settlement. `diff` fails if it later lacks a version.
            let _ = review.keep_originals();
            if matches!(self.home.stat(MANIFEST_BACKUP.as_bytes()), Ok(None)) {
                let _ = std::fs::copy(
                    self.dir.join(manifest::MANIFEST),
                    self.dir.join(MANIFEST_BACKUP),
                );
            }
        }
        Ok(changes)
    }

    pub fn untaken(&self) -> Result<Option<Untaken>> {
        self.find_untaken(&self.review(&[])?)
    }

    /// Whether `apply` or `apply --branch` has taken any of the work.
    pub fn was_applied(&self) -> Result<bool> {
        Ok(!Journals::of(self).numbers()?.is_empty() || !Taken::load(self)?.tips.is_empty())
    }

    /// Whether the worker's HEAD or one of its branches is on a commit that has not been brought.
    pub fn has_commits_to_bring(&self) -> Result<bool> {
        let Some(repo) = self.manifest.repos.first().filter(|repo| repo.path.is_root()) else {
            return Ok(false);
        };
        let (refs, taken) = (self.refs(repo).unwrap_or_default(), Taken::load(self)?);
        let mut tips = refs.below("refs/heads").map(|(_, tip)| tip.to_owned()).chain(refs.head());
        Ok(tips.any(|tip| !repo.tips.contains(&tip) && !taken.tips.contains(&tip)))
    }

    /// The refs of a repository in the worker's tree.
    pub(super) fn refs(&self, repo: &RepoRecord) -> io::Result<Refs> {
        let git = self.tree.descend(&repo.path.join(".git"))?;
        git.map_or(Ok(Refs::default()), |git| Refs::read(&git, &git))
    }

    fn find_untaken(&self, from_start: &ChangeSet) -> Result<Option<Untaken>> {
        if Journals::of(self).is_interrupted() {
            return Ok(Some(Untaken::InterruptedApply));
        }
        let (baseline, branched) = (Baseline::after_applies(self)?, Taken::load(self)?);
        let since_applies =
            (!baseline.is_start()).then(|| ChangeSet::new(baseline, &[])).transpose()?;
        let left = since_applies.as_ref().unwrap_or(from_start);
        // Ordinary use of git edits its configuration. The user has been told of that once any
        // of the work was taken.
        let was_told = self.was_applied()?;
        let files = left.changes().filter(|change| {
            branched.files.get(&change.path) != Some(&change.new)
                && !(was_told && change.path.as_path().ends_with(".git/config"))
        });
        if let files @ 1.. = files.count() {
            return Ok(Some(Untaken::Files(files)));
        }

        let or_unreadable = |path: &RelPath, found: io::Result<Option<Untaken>>| {
            found.unwrap_or_else(|cause| Some(Untaken::Unreadable(path.clone(), cause.to_string())))
        };
        let in_given = self.manifest.repos.iter().filter_map(|repo| {
            let found = self.untaken_in_repository(repo, &left.baseline, &branched);
            or_unreadable(&repo.path.join(".git"), found)
        });
        let unreviewed = &from_start.unreviewed;
        let in_new = unreviewed.new_git_dirs.iter();
        let in_new = in_new.filter_map(|git| or_unreadable(git, self.new_repository(git)));
        let in_ignored =
            unreviewed.new_ignored_dirs.iter().filter(|dir| !is_cache_name(dir.name()));
        let in_ignored =
            in_ignored.filter_map(|dir| or_unreadable(dir, self.repository_below(dir)));
        Ok(in_given.chain(in_new).chain(in_ignored).next())
    }

    fn untaken_in_repository(
        &self,
        repo: &RepoRecord,
        applied: &Baseline,
        branched: &Taken,
    ) -> io::Result<Option<Untaken>> {
        let Some(git) = self.tree.descend(&repo.path.join(".git"))? else { return Ok(None) };
        let is_taken = |id: &String| repo.tips.contains(id) || branched.tips.contains(id);
        if !Refs::read(&git, &git)?.tips().iter().all(is_taken) {
            return Ok(Some(Untaken::Commits));
        }
        if let Some(worktree) = self.linked_worktree(&git)? {
            return Ok(Some(Untaken::Repository(worktree)));
        }
        let mut objects = git::missing_from_checkout(&git, repo)?;
        objects.retain(|id| {
            let id = id.to_string();
            !repo.synthetic.contains(&id) && !branched.replayed.contains(&id)
        });
        forget_known_blobs(&mut objects, repo, applied);
        Ok((!objects.is_empty()).then_some(Untaken::GitObjects(objects.len())))
    }

    /// A worktree of the repository `git` that lies in the tree. It may be in an ignored directory.
    fn linked_worktree(&self, git: &Dir) -> io::Result<Option<RelPath>> {
        let Some(worktrees) = git.try_child(b"worktrees")? else { return Ok(None) };
        for entry in worktrees.list()? {
            let Some(dir) = worktrees.try_child(&entry.name)? else { continue };
            let pointer = dir.read(b"gitdir", 8192)?.unwrap_or_default();
            let dot_git = pointer.trim_ascii().to_path_lossy();
            if let Some(dot_git) = RelPath::default().resolve(&dot_git, self.checkout())
                && self.tree.node_at(&dot_git)?.is_some()
            {
                return Ok(Some(dot_git.parent()));
            }
        }
        Ok(None)
    }

    /// Whether a repository that the worker made holds anything. Neither `apply` nor `--branch`
    /// brings its objects.
    fn new_repository(&self, dot_git: &RelPath) -> io::Result<Option<Untaken>> {
        let Some(git) = self.tree.descend(dot_git)? else { return Ok(None) };
        let is_empty = git.stat(b"reftable")?.is_none()
            && Refs::read(&git, &git)?.tips().is_empty()
            && git::own_objects(&git, gix::hash::Kind::Sha1)?.is_empty();
        Ok((!is_empty).then(|| Untaken::Repository(dot_git.parent())))
    }

    fn repository_below(&self, dir: &RelPath) -> io::Result<Option<Untaken>> {
        let found = find_repositories(&self.tree.parent_of(dir)?, dir, is_cache_name)?;
        Ok(found.into_iter().next().map(Untaken::Repository))
    }
}

/// Removes from `objects` the blobs of files that the user had at the start or has applied since.
fn forget_known_blobs(objects: &mut BTreeSet<ObjectId>, repo: &RepoRecord, applied: &Baseline) {
    let reviewed = applied.entries.iter().map(|(path, entry)| (path.clone(), entry.clone()));
    for (path, entry) in reviewed.chain(applied.workspace.unchanged.entries(true)) {
        if objects.is_empty() {
            return;
        }
        let bytes = match (&entry.node, &entry.base) {
            (Node::Link(target), _) => Some(target.0.clone()),
            (node, Some(Base::Kept(_) | Base::Applied(..) | Base::Stored(_)))
                if node.size() <= MAX_KEPT =>
            {
                applied
                    .content(&path, &entry)
                    .and_then(|file| Some(file.bytes().ok()?.into_owned()))
            }
            _ => None,
        };
        let hash = |bytes: Vec<u8>| {
            gix::objs::compute_hash(repo.format.hash(), gix::objs::Kind::Blob, &bytes).ok()
        };
        bytes.and_then(hash).map(|id| objects.remove(&id));
    }
}
