//! A repository of the checkout, opened for reading.

use std::ops::Range;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;
use gix::index::entry::Flags;

use super::config::expand;
use super::config::{Config, MAX_TEXT};
use super::exec_paths::GitExecPaths;
use super::history;
use super::location::{git_dir, pointer};
use super::refs::Refs;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt};
use crate::host;
use crate::workspace::manifest::{Format, RepoRecord};
use crate::workspace::path::{Raw, RelPath};
use crate::workspace::rules::Globs;
use crate::workspace::tree::{Dir, Stamp};

/// Git's own limit on alternates of alternates.
const MAX_ALTERNATE_DEPTH: usize = 5;

pub struct Repo {
    pub record: RepoRecord,
    /// The git directory of this worktree.
    pub(super) own: PathBuf,
    pub(super) config: Config,
    pub(super) refs: Refs,
    pub(super) index: gix::index::State,
    index_mtime: i64,
    /// The rules of `core.excludesFile`, then those of `info/exclude`.
    pub excludes: Vec<u8>,
    /// The same for the worker. The checkout's own configuration could name any file of the
    /// user's, so only the one that the user's names is passed on.
    pub(super) shown_excludes: Vec<u8>,
    /// The user's own attributes, and those of `info/attributes`.
    pub(super) attributes: [Vec<u8>; 2],
    /// The directory of hooks, if it lies in the working tree.
    pub hooks_in_tree: Option<RelPath>,
    /// The directory of hooks, if it does not.
    hooks_outside: Option<PathBuf>,
    worktree: PathBuf,
    pub(super) has_lfs_program: bool,
    /// Whether a filter may make a clean file differ from its blob in a way that we cannot redo.
    converts: bool,
    pub(super) uses_lfs: bool,
    /// Whether the worker gets one commit in the place of the history.
    pub flattened: bool,
}

impl Repo {
    /// The repository whose working tree is at `path` of the checkout at `root`.
    pub fn open(root: &Path, path: &RelPath, context: &Context) -> Result<Self> {
        let worktree = path.under(root);
        let own = git_dir(&worktree)?;
        let own_dir = Dir::open(&own).context("cannot open the git directory")?;
        let common = pointer(&own_dir, "commondir", &own).unwrap_or_else(|| own.clone());
        let common_dir = Dir::open(&common).context("cannot open the git directory")?;
        let mut config = Config::global(&own, context);
        let global_excludes = config.excludes(&worktree, context);
        let global_attributes =
            config.user_rules("attributesfile", "attributes", &worktree, context);
        config.read(&common_dir, "config")?;
        if config.is_on("extensions", "worktreeconfig") {
            config.read(&own_dir, "config.worktree")?;
        }
        vouch(root, &worktree, (&own, &own_dir), &common, &config)?;

        let format = Format {
            sha256: config.get("extensions", "objectformat") == Some(b"sha256"),
            reftable: config.get("extensions", "refstorage") == Some(b"reftable"),
        };
        let refs = Refs::read(&own_dir, &common_dir).context("cannot read git's refs")?;
        let info = common_dir.try_child(b"info").context("cannot open git's info")?;
        let info = |name: &[u8]| info.as_ref().and_then(|dir| dir.read(name, MAX_TEXT).ok()?);
        let own_excludes = info(b"exclude").unwrap_or_default();
        let [excludes, shown_excludes] = [config.excludes(&worktree, context), global_excludes]
            .map(|first| [&first[..], b"\n", &own_excludes].concat());
        let (index, index_mtime) = read_index(&own, format)?;
        let lfs = common.join("lfs/objects");
        let record = RepoRecord {
            path: path.clone(),
            common: common.as_path().into(),
            stores: stores(&common)?,
            lfs: lfs.canonicalize().is_ok_and(|real| real == lfs).then(|| lfs.as_path().into()),
            format,
            borrows: true,
            head: refs.head(),
            stand_in: None,
            tips: Default::default(),
            synthetic: Default::default(),
        };
        // An include that leads to a FIFO or a device would never end.
        let is_plain = |path: &PathBuf| {
            path.metadata().ok().is_none_or(|file| file.is_file() && file.len() <= MAX_TEXT)
        };
        if !config.has_includes()
            || GitExecPaths::of(&record, root, context).included.iter().all(is_plain)
        {
            let per_worktree =
                config.is_on("extensions", "worktreeconfig").then(|| own.join("config.worktree"));
            let local: Vec<_> =
                std::iter::once(common.join("config")).chain(per_worktree).collect();
            config.resolve_identity(&own, &local, refs.current_branch(), context);
        }
        let hooks = config
            .get("core", "hookspath")
            .map_or(common.join("hooks"), |path| expand(path, &worktree, context));
        let hooks_in_tree = RelPath::default()
            .resolve(&hooks, root)
            .filter(|hooks| hooks.is_within(path) && hooks.names().all(|name| name != b".git"));
        let (converts, uses_lfs, flattened) = (false, false, false);
        let mut repo = Self {
            record,
            own,
            config,
            refs,
            index,
            index_mtime,
            excludes,
            shown_excludes,
            attributes: [global_attributes, info(b"attributes").unwrap_or_default()],
            hooks_outside: hooks_in_tree.is_none().then_some(hooks),
            hooks_in_tree,
            worktree,
            has_lfs_program: host::system_program("git-lfs")
                .or_else(|| host::program_outside(context, Some(root), "git-lfs"))
                .is_some(),
            converts,
            uses_lfs,
            flattened,
        };
        repo.note_attributes(&repo.attributes.join(&b'\n'));
        Ok(repo)
    }

    /// The executable hooks that lie outside the working tree, by their names. A symlink counts
    /// only if it leads to a file beside it or in the working tree.
    pub fn hooks(&self) -> Vec<(Vec<u8>, PathBuf)> {
        let Some(dir) = self.hooks_outside.as_ref().and_then(|dir| dir.canonicalize().ok()) else {
            return Vec::new();
        };
        let hook = |name: Vec<u8>| {
            let path = (!name.ends_with(b".sample"))
                .then(|| dir.join(name.to_path_lossy()))?
                .canonicalize()
                .ok()?;
            let is_near = path.starts_with(&dir) || path.starts_with(&self.worktree);
            (is_near && host::is_executable(&path)).then_some((name, path))
        };
        let listing = Dir::open(&dir).and_then(|dir| dir.list()).unwrap_or_default();
        listing.into_iter().filter_map(|entry| hook(entry.name)).collect()
    }

    pub fn note_attributes(&mut self, text: &[u8]) {
        for word in text.fields() {
            self.uses_lfs |= word == b"filter=lfs";
            self.converts |= word == b"ident"
                || word.starts_with(b"working-tree-encoding=")
                || (word.starts_with(b"filter=") && word != b"filter=lfs");
        }
    }

    fn inner<'a>(&self, path: &'a RelPath) -> &'a [u8] {
        path.below(self.record.path.as_bytes()).unwrap_or_default()
    }

    /// The place of `path` in the index.
    pub fn tracked(&self, path: &RelPath) -> Option<usize> {
        self.index.entry_index_by_path(self.inner(path).into()).ok()
    }

    /// The places in the index of all that lies below `dir`.
    pub fn range_below(&self, dir: &RelPath) -> Range<usize> {
        match self.inner(dir) {
            b"" => 0..self.index.entries().len(),
            inner => self
                .index
                .prefixed_entries_range([inner, b"/"].concat().as_bstr())
                .unwrap_or_default(),
        }
    }

    /// As [`Self::tracked`], for a path that can only be in `range`.
    pub fn tracked_in(&self, path: &RelPath, range: Range<usize>) -> Option<usize> {
        let (entries, inner) = (&self.index.entries()[range.clone()], self.inner(path));
        let found = entries.binary_search_by(|entry| entry.path(&self.index).as_bytes().cmp(inner));
        found.ok().map(|at| range.start + at)
    }

    pub fn tracks_below(&self, dir: &RelPath) -> bool {
        let prefix = [self.inner(dir), b"/"].concat();
        self.index.prefixed_entries(prefix.as_bstr()).is_some()
    }

    /// Whether the file with this stamp is the one that git hashed for the entry.
    pub fn is_clean(&self, entry: usize, stamp: &Stamp) -> bool {
        let entry = self.index.entry(entry);
        let (seen, now) = (entry.stat, index_stat(stamp, (0, 0)));
        (seen.mtime, seen.ctime, seen.ino, seen.size) == (now.mtime, now.ctime, now.ino, now.size)
            && stamp.mtime < self.index_mtime
            && !entry.flags.intersects(Flags::STAGE_MASK | Flags::INTENT_TO_ADD)
    }

    /// The blob from which a clean file can be had again.
    pub fn blob(&self, entry: usize) -> Option<Vec<u8>> {
        (!self.converts).then(|| self.index.entry(entry).id.as_bytes().to_vec())
    }

    /// Whether `hide` covers a path in the index or in any commit. `None` if that cannot be told.
    pub fn tracks_any(&self, hide: &Globs) -> Option<bool> {
        if hide.is_empty() {
            return Some(false);
        }
        let mut staged = self.index.entries().iter().map(|entry| entry.path(&self.index));
        match staged.any(|path| self.is_hidden(hide, path)) {
            true => Some(true),
            false => history::has_hidden_path(&self.record, hide),
        }
    }

    pub(super) fn is_hidden(&self, hide: &Globs, inner: &[u8]) -> bool {
        hide.covers(&self.record.path.join(inner))
    }
}

/// A stamp as the index holds it.
pub(super) fn index_stat(stamp: &Stamp, (uid, gid): (u32, u32)) -> gix::index::entry::Stat {
    let time = |nanos: i64| gix::index::entry::stat::Time {
        secs: nanos.div_euclid(1_000_000_000) as u32,
        nsecs: nanos.rem_euclid(1_000_000_000) as u32,
    };
    let (mtime, ctime) = (time(stamp.mtime), time(stamp.ctime));
    let (ino, size) = (stamp.inode as u32, stamp.size as u32);
    gix::index::entry::Stat { mtime, ctime, dev: 0, ino, uid, gid, size }
}

/// The index in `git_dir`, and when it was written.
pub(super) fn read_index(git_dir: &Path, format: Format) -> Result<(gix::index::State, i64)> {
    let path = git_dir.join("index");
    let stat = match rustix::fs::lstat(&path) {
        Ok(stat) if rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file() => stat,
        _ => return Ok((gix::index::State::new(format.hash()), 0)),
    };
    let options = gix::index::decode::Options { thread_limit: Some(1), ..Default::default() };
    let index = gix::index::File::at(&path, format.hash(), true, options).map_err(|cause| {
        Error::new(format!("cannot read {}", path.display()))
            .because(cause)
            .remedy("if `git status` fails too, remove that file and run `git reset`")
    })?;
    Ok((index.into(), Stamp::of(&stat).mtime))
}

/// Requires a git directory outside the checkout to point back at it. Otherwise an unpacked archive
/// could hold a `.git` that gives the worker another of the user's repositories.
fn vouch(
    root: &Path,
    worktree: &Path,
    own: (&Path, &Dir),
    common: &Path,
    config: &Config,
) -> Result<()> {
    let (own, own_dir) = own;
    let points_back = if common.starts_with(root) {
        true
    } else if own != common {
        own.parent() == Some(&common.join("worktrees"))
            && pointer(own_dir, "gitdir", own) == Some(worktree.join(".git"))
    } else if let Some(named) = config.get("core", "worktree") {
        own.join(named.to_path_lossy()).canonicalize().is_ok_and(|named| named == worktree)
    } else {
        // `git init --separate-git-dir` leaves no pointer, but nor does another checkout own it.
        !own.ends_with(".git") && !config.is_on("core", "bare")
    };
    match points_back {
        true => Ok(()),
        false => Err(ErrorKind::Denied
            .error(format!("{}/.git names a foreign repository", worktree.display()))
            .because(format!("{} does not name this directory as its worktree", own.display()))
            .remedy("if the worktree was moved, run `git worktree repair` in it")),
    }
}

fn stores(common: &Path) -> Result<Vec<Raw>> {
    let mut found: Vec<PathBuf> = Vec::new();
    let mut pending = vec![(common.join("objects"), 0)];
    while let Some((named, depth)) = pending.pop() {
        let store = named.canonicalize().ok();
        let Some(store) = store.filter(|store| !found.contains(store)) else { continue };
        // These are shown to the worker, and a file of the checkout names them.
        if !store.ends_with("objects") || !(depth == 0 || store.join("pack").is_dir()) {
            return Err(ErrorKind::InvalidInput
                .error(format!("{} is not a store of git objects", store.display()))
                .remedy("take it out of .git/objects/info/alternates"));
        }
        let info = Dir::open(&store.join("info")).ok();
        let list =
            info.and_then(|info| info.read(b"alternates", MAX_TEXT).ok()?).unwrap_or_default();
        let lines = list.lines().filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        if depth < MAX_ALTERNATE_DEPTH {
            pending.extend(lines.map(|line| (store.join(line.to_path_lossy()), depth + 1)));
        }
        found.push(store);
    }
    match found.is_empty() {
        true => {
            Err(ErrorKind::InvalidInput
                .error(format!("{} has no objects directory", common.display())))
        }
        false => Ok(found.iter().map(|store| store.as_path().into()).collect()),
    }
}
