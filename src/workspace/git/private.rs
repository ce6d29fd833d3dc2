//! The worker's own git directory: the checkout's refs and index, with borrowed objects.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use gix::index::write::{Extensions, Options};

use super::config::MAX_TEXT;
use super::repo::{Repo, index_stat};
use super::scratch::{copy, read_reftable};
use crate::base::{Result, ResultExt};
use crate::workspace::confined::Confined;
use crate::workspace::manifest::RepoRecord;
use crate::workspace::mounts::{self, Placement};
use crate::workspace::path::RelPath;
use crate::workspace::rules::Globs;
use crate::workspace::tree::{Dir, Stamp, remove_in};

/// What lets the worker finish a merge, a rebase or a cherry-pick that the user began.
const IN_PROGRESS: [&str; 11] = [
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "ORIG_HEAD",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

/// What the copy of the working files tells the git directory.
pub struct Copied<'a> {
    /// The workspace's directory.
    pub dir: &'a Path,
    pub tree: &'a Dir,
    /// The path and the copy's stamp of each file that equals its entry in the index.
    pub clean: Vec<(&'a RelPath, Stamp)>,
    pub owner: (u32, u32),
    pub hide: &'a Globs,
    pub confined: &'a dyn Confined,
}

impl Repo {
    /// Makes `.git` in the worker's tree, all but the pointer to the borrowed objects.
    pub fn make_private(mut self, copied: &Copied) -> Result<RepoRecord> {
        let failed = "cannot make the worker's git directory";
        let git = copied.tree.make_all(&self.record.path.join(".git")).context(failed)?;
        self.populate(&git).context(failed)?;
        if self.record.format.reftable {
            self.refs = read_reftable(copied.dir, &self.record, &self.own, copied.confined)?;
            self.record.head = self.refs.head();
        }
        if self.flattened {
            self.flatten(&git, copied)?;
        } else {
            self.copy_history(&git).context(failed)?;
        }
        self.record.tips = self.refs.tips();
        self.refs.write(&git).context(failed)?;
        self.write_index(&git, copied).context(failed)
    }

    fn populate(&self, git: &Dir) -> io::Result<()> {
        git.make(b"hooks")?;
        git.make(b"refs")?.make(b"heads")?;
        git.make(b"objects")?;
        let info = git.make(b"info")?;
        info.write(b"exclude", &self.shown_excludes)?;
        if self.config.is_on("core", "sparsecheckout")
            && let Some(from) = Dir::open(&self.own)?.try_child(b"info")?
        {
            copy(&from, &info, b"sparse-checkout", 0)?;
        }
        let with_lfs = self.uses_lfs && Path::new("/usr/bin/git-lfs").exists();
        let format = self.record.format.with_ref_files();
        git.write(b"config", &self.config.private(format, !self.flattened, with_lfs)).map(drop)
    }

    fn copy_history(&self, git: &Dir) -> io::Result<()> {
        let (own, common) = (Dir::open(&self.own)?, Dir::open(self.record.common.as_path())?);
        copy(&common, git, b"shallow", 0)?;
        for entry in own.list()? {
            if IN_PROGRESS.iter().any(|name| name.as_bytes() == entry.name) {
                copy(&own, git, &entry.name, 0)?;
            }
        }
        if !self.record.borrows {
            let objects = git.child(b"objects")?;
            for store in &self.record.stores {
                let store = Dir::open(store.as_path())?;
                for entry in store.list()?.iter().filter(|entry| entry.name != b"info") {
                    copy(&store, &objects, &entry.name, 0)?;
                }
            }
        }
        Ok(())
    }

    /// Writes the index with the stat data of the copies, so that `git status` has no file to hash
    /// again.
    fn write_index(mut self, git: &Dir, copied: &Copied) -> io::Result<RepoRecord> {
        if self.index.entries().is_empty() {
            return Ok(self.record);
        }
        self.index.entries_mut().iter_mut().for_each(|entry| entry.stat = Default::default());
        for (path, stamp) in &copied.clean {
            if let Some(at) = self.tracked(path) {
                self.index.entries_mut()[at].stat = index_stat(stamp, copied.owner);
            }
        }
        let extensions = Extensions::Given {
            tree_cache: !self.flattened,
            untracked_cache: false,
            end_of_index_entry: false,
        };
        let mut out = BufWriter::with_capacity(64 << 10, git.create(b"index", 0o666)?);
        gix::index::File::from_state(self.index, "index")
            .write_to(&mut out, Options { extensions, skip_hash: false })
            .map_err(|error| io::Error::other(error.to_string()))?;
        out.flush()?;
        Ok(self.record)
    }
}

/// Tells the worker's repository where the borrowed objects are. On resume the tree is hostile,
/// and a repository that the worker took apart is left as it is.
pub fn point_at_stores(tree: &Dir, repos: &[RepoRecord], placement: Placement) -> io::Result<()> {
    for (number, repo) in repos.iter().enumerate().filter(|(_, repo)| repo.borrows) {
        let Some(objects) = tree.descend(&repo.path.join(".git").join("objects"))? else {
            continue;
        };
        let Ok(info) = objects.make(b"info") else { continue };
        let mut lines = Vec::new();
        for store in mounts::borrowed_stores(number, repo, placement) {
            lines.extend(store.target.into_os_string().into_encoded_bytes());
            lines.push(b'\n');
        }
        if info.read(b"alternates", MAX_TEXT).ok().flatten().as_ref() != Some(&lines) {
            remove_in(&info, b"alternates")?;
            info.write(b"alternates", &lines)?;
        }
    }
    Ok(())
}
