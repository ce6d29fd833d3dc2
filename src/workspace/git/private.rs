//! The worker's own git directory: the checkout's refs and index, with borrowed objects.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use gix::index::write::{Extensions, Options};

use super::config;
use super::config::MAX_TEXT;
use super::repo::{Repo, index_stat};
use super::scratch::{copy, read_reftable};
use crate::base::text::without_credentials;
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

/// Each reflog is a file to write in every run.
const MAX_REFLOGS: usize = 200;

/// What the copy of the working files tells the git directory.
pub struct Copied<'a> {
    /// The workspace's directory.
    pub dir: &'a Path,
    pub tree: &'a Dir,
    /// The place in the index, and the copy's stamp, of each file that equals its entry there.
    pub clean: Vec<(usize, Stamp)>,
    /// Whether to copy the hooks that lie outside the working tree.
    pub hooks: bool,
    pub owner: (u32, u32),
    pub hide: &'a Globs,
    pub confined: &'a dyn Confined,
}

impl Repo {
    /// Makes `.git` in the worker's tree, all but its index and the pointer to the borrowed objects.
    pub fn make_private(mut self, copied: &Copied) -> Result<(RepoRecord, Option<PendingIndex>)> {
        let failed = "cannot make the worker's git directory";
        let git = copied.tree.make_all(&self.record.path.join(".git")).context(failed)?;
        self.populate(&git, copied.hooks).context(failed)?;
        let mut clean = copied.clean.clone();
        if self.record.format.reftable {
            self.refs = read_reftable(copied.dir, &self.record, &self.own, copied.confined)?;
            self.record.head = self.refs.head();
        }
        if self.flattened {
            let path = |at: usize| self.index.entry(at).path(&self.index).to_owned();
            let paths: Vec<_> = clean.iter().map(|(at, stamp)| (path(*at), *stamp)).collect();
            self.flatten(&git, copied)?;
            let place = |(path, stamp): (gix::bstr::BString, Stamp)| {
                Some((self.index.entry_index_by_path(path.as_ref()).ok()?, stamp))
            };
            clean = paths.into_iter().filter_map(place).collect();
        } else {
            self.copy_history(&git).context(failed)?;
        }
        self.record.tips = self.refs.tips();
        self.refs.write(&git).context(failed)?;
        let Self { record, index, flattened, .. } = self;
        let file = (!index.entries().is_empty())
            .then(|| git.create(b"index", 0o666))
            .transpose()
            .context(failed)?;
        Ok((
            record,
            file.map(|file| PendingIndex { file, index, clean, flattened, owner: copied.owner }),
        ))
    }

    fn populate(&self, git: &Dir, with_hooks: bool) -> io::Result<()> {
        let hooks = git.make(b"hooks")?;
        for (name, path) in if with_hooks { self.hooks() } else { Vec::new() } {
            let text = config::read_file(&path)
                .ok_or_else(|| io::Error::other(format!("cannot read {}", path.display())))?;
            hooks.create(&name, 0o755)?.write_all(&text)?;
        }
        git.make(b"refs")?.make(b"heads")?;
        git.make(b"objects")?;
        let info = git.make(b"info")?;
        info.write(b"exclude", &self.shown_excludes)?;
        for (name, text) in ["user-attributes", "attributes"].iter().zip(&self.attributes) {
            if !text.is_empty() {
                info.write(name.as_bytes(), text)?;
            }
        }
        if self.config.is_on("core", "sparsecheckout")
            && let Some(from) = Dir::open(&self.own)?.try_child(b"info")?
        {
            copy(&from, &info, b"sparse-checkout", 0)?;
        }
        let format = self.record.format.with_ref_files();
        let mut text =
            self.config.private(format, !self.flattened, self.uses_lfs && self.has_lfs_program);
        let hooks =
            self.hooks_in_tree.as_ref().and_then(|hooks| hooks.below(self.record.path.as_bytes()));
        let paths = [
            hooks.map(|path| ("hooksPath", if path.is_empty() { b"." } else { path }.to_vec())),
            (!self.attributes[0].is_empty())
                .then(|| ("attributesFile", b".git/info/user-attributes".to_vec())),
        ];
        text.extend(config::own_paths(paths.into_iter().flatten()));
        git.write(b"config", &text).map(drop)
    }

    /// Copies the reflogs, one of which is the list of stashes.
    fn copy_reflogs(&self, own: &Dir, common: &Dir, git: &Dir) -> io::Result<()> {
        let logs = RelPath::default().join("logs");
        let named = ["refs/stash", "refs/heads", "refs/remotes"].into_iter().flat_map(|prefix| {
            let full = move |rest: &[u8]| {
                if rest.is_empty() {
                    prefix.into()
                } else {
                    [prefix.as_bytes(), b"/", rest].concat()
                }
            };
            self.refs.below(prefix).map(move |(rest, _)| (common, full(rest)))
        });
        for (from, name) in std::iter::once((own, b"HEAD".to_vec())).chain(named).take(MAX_REFLOGS)
        {
            let path = logs.join(name);
            let Some(log) =
                from.parent_of(&path).ok().and_then(|dir| dir.read(path.name(), MAX_TEXT).ok()?)
            else {
                continue;
            };
            // `git pull URL` logs its URL.
            let words = log.split_inclusive(u8::is_ascii_whitespace).flat_map(|word| {
                let bare = word.trim_ascii_end();
                [without_credentials(bare), word[bare.len()..].to_vec()]
            });
            let log = if memchr::memmem::find(&log, b"://").is_some() {
                words.flatten().collect()
            } else {
                log
            };
            git.make_all(&path.parent())?.write(path.name(), &log)?;
        }
        Ok(())
    }

    fn copy_history(&self, git: &Dir) -> io::Result<()> {
        let (own, common) = (Dir::open(&self.own)?, Dir::open(self.record.common.as_path())?);
        copy(&common, git, b"shallow", 0)?;
        self.copy_reflogs(&own, &common, git)?;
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
}

/// The index of a worker's repository, whose file is still empty.
pub struct PendingIndex {
    file: File,
    index: gix::index::State,
    clean: Vec<(usize, Stamp)>,
    flattened: bool,
    owner: (u32, u32),
}

impl PendingIndex {
    /// Writes it with the stat data of the copies, so that `git status` has no file to hash again.
    pub fn write(mut self) -> io::Result<()> {
        self.index.entries_mut().iter_mut().for_each(|entry| entry.stat = Default::default());
        for (at, stamp) in &self.clean {
            self.index.entries_mut()[*at].stat = index_stat(stamp, self.owner);
        }
        let extensions = Extensions::Given {
            tree_cache: !self.flattened,
            untracked_cache: false,
            end_of_index_entry: false,
        };
        let mut out = BufWriter::with_capacity(64 << 10, self.file);
        gix::index::File::from_state(self.index, "index")
            .write_to(&mut out, Options { extensions, skip_hash: false })
            .map_err(|error| io::Error::other(error.to_string()))?;
        out.flush()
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
