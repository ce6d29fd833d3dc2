//! Copies a tree that a worker may have shaped, and brings that copy up to date.

use std::collections::{BTreeMap, HashMap};
use std::io;

use rustix::fs::{self, AtFlags, FileType, Mode};

use super::content::Content;
use super::dir::Dir;
use super::node::{Node, Stamp};
use super::sweep::remove_in;
use super::{MAX_DEPTH, MAX_PATH, layers};
use crate::workspace::path::RelPath;

/// Is told how many bytes are about to be written. Its error stops the work.
pub type WriteGuard<'a> = &'a (dyn Fn(u64) -> io::Result<()> + Sync);

/// The entries of a tree at one moment, the root included.
#[derive(Default)]
pub struct Listing(BTreeMap<RelPath, Entry>);

#[derive(Clone, Copy)]
struct Entry {
    mode: u32,
    stamp: Stamp,
    /// Written so recently that another write might not move its ctime.
    is_racy: bool,
    /// A whiteout or an opaque directory of an overlay.
    hides_lower: bool,
}

impl Entry {
    fn of(stat: &fs::Stat) -> Self {
        let stamp = Stamp::of(stat);
        Self {
            mode: stat.st_mode,
            stamp,
            is_racy: stamp.is_recent(),
            hides_lower: layers::is_whiteout(stat),
        }
    }

    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }
}

impl Listing {
    /// Lists `root` without the paths that `skip` names. Unless `root` unlocks, what its modes
    /// forbid is left out.
    pub fn of(root: &Dir, skip: &dyn Fn(&RelPath) -> bool) -> io::Result<Self> {
        let mut listing = Self([(RelPath::default(), Entry::of(&fs::fstat(root)?))].into());
        listing.add(root, &RelPath::default(), skip, 0).map(|()| listing)
    }

    fn add(
        &mut self,
        dir: &Dir,
        path: &RelPath,
        skip: &dyn Fn(&RelPath) -> bool,
        depth: usize,
    ) -> io::Result<()> {
        for entry in dir.list()? {
            let child = path.join(&entry.name);
            if skip(&child) {
                continue;
            }
            let Some(stat) = dir.stat(&entry.name)? else { continue };
            self.0.insert(child.clone(), Entry::of(&stat));
            if !FileType::from_raw_mode(stat.st_mode).is_dir() {
                continue;
            } else if depth >= MAX_DEPTH || child.as_bytes().len() > MAX_PATH {
                return Err(io::Error::other(format!(
                    "directories are nested over {MAX_DEPTH} deep"
                )));
            }
            let below = |dir: Option<Dir>| {
                dir.map_or(Ok(()), |dir| self.add(&dir, &child, skip, depth + 1))
            };
            match dir.try_child(&entry.name).and_then(below) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !dir.unlocks() => {
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                listed => listed?,
            }
        }
        Ok(())
    }

    /// Lists the upper directory of an overlay, with its opaque directories.
    pub fn of_layer(root: &Dir) -> io::Result<Self> {
        let mut listing = Self::of(root, &|_| false)?;
        for (path, entry) in listing.0.iter_mut().filter(|(_, entry)| entry.kind().is_dir()) {
            entry.hides_lower = root.beneath(path).is_ok_and(|dir| layers::is_opaque(&dir));
        }
        Ok(listing)
    }

    /// Has the files that `named` picks copied anew by every update, and never linked.
    pub fn never_share(mut self, named: fn(&[u8]) -> bool) -> Self {
        self.0.iter_mut().for_each(|(path, entry)| entry.is_racy |= named(path.name()));
        self
    }

    /// Whether anything changed at or after `since`, in nanoseconds of Unix time.
    pub fn has_change_since(&self, since: i64) -> bool {
        self.0.values().any(|entry| entry.stamp.ctime >= since)
    }

    /// Takes away the rights that reading the tree at `root` added.
    pub fn lock_again(&self, root: &Dir) {
        for (path, entry) in self.0.iter().rev() {
            let mode = Mode::from_raw_mode(entry.mode);
            let lock = || match entry.kind() {
                FileType::Directory if entry.mode & 0o500 != 0o500 => {
                    fs::fchmod(root.descend(path).ok()??, mode).ok()
                }
                FileType::RegularFile if entry.mode & 0o400 == 0 => {
                    fs::fchmod(root.parent_of(path).ok()?.file(path.name()).ok()??.0, mode).ok()
                }
                _ => None,
            };
            lock();
        }
    }

    fn still_has(&self, path: &RelPath, now: &Entry) -> bool {
        self.0.get(path).is_some_and(|then| match then.kind() {
            FileType::Directory => now.kind().is_dir(),
            _ => !then.is_racy && (then.mode, then.stamp) == (now.mode, now.stamp),
        })
    }
}

/// A copy, with the entries of the source that it holds.
pub struct Mirror {
    pub root: Dir,
    holds: Listing,
}

impl Mirror {
    /// Takes the empty directory `root`.
    pub fn new(root: Dir) -> Self {
        Self { root, holds: Listing::default() }
    }

    /// Copies what `listing` has of `source` into the directory `root`, which has none of its files.
    pub fn copy(source: &Dir, listing: Listing, root: Dir, guard: WriteGuard) -> io::Result<()> {
        let mut mirror = Self::new(root);
        mirror.update(source, &listing, None, guard)?;
        listing.lock_again(source);
        mirror.finish()
    }

    /// Makes the copy hold what `wanted` lists of `source`. A file that `earlier` has already is
    /// linked from there, so neither may be changed afterwards.
    pub fn update(
        &mut self,
        source: &Dir,
        wanted: &Listing,
        earlier: Option<&Self>,
        guard: WriteGuard,
    ) -> io::Result<()> {
        let is_outdated = |path: &&RelPath| {
            !wanted.0.get(*path).is_some_and(|now| self.holds.still_has(path, now))
        };
        for path in self.holds.0.keys().rev().filter(is_outdated).cloned().collect::<Vec<_>>() {
            remove_in(&self.root.parent_of(&path)?, path.name())?;
            self.holds.0.remove(&path);
        }
        // A worker's hard links stay links, so that no copy is larger than its source.
        let mut first_names: HashMap<u64, &RelPath> = HashMap::new();
        for (path, entry) in &wanted.0 {
            let first = *first_names.entry(entry.stamp.inode).or_insert(path);
            if !path.is_root() && !self.holds.0.contains_key(path) {
                let twin = self
                    .holds
                    .0
                    .get(first)
                    .filter(|twin| twin.stamp == entry.stamp)
                    .map(|_| (&self.root, first));
                let old = earlier
                    .filter(|old| old.holds.still_has(path, entry))
                    .map(|old| (&old.root, path));
                match self.add(source, path, entry, twin.or(old), guard) {
                    Err(error)
                        if error.kind() == io::ErrorKind::PermissionDenied && !source.unlocks() =>
                    {
                        continue;
                    }
                    added => {
                        if !added? {
                            continue;
                        }
                    }
                }
            }
            self.holds.0.insert(path.clone(), *entry);
        }
        Ok(())
    }

    /// Makes one entry. Returns false if it is gone from `source`, or is a socket or a device.
    fn add(
        &self,
        source: &Dir,
        path: &RelPath,
        entry: &Entry,
        same: Option<(&Dir, &RelPath)>,
        guard: WriteGuard,
    ) -> io::Result<bool> {
        guard(0)?;
        let (to, name) = (self.root.parent_of(path)?, path.name());
        let link = |(root, other): (&Dir, &RelPath)| {
            fs::linkat(root.parent_of(other).ok()?, other.name(), &to, name, AtFlags::empty()).ok()
        };
        match entry.kind() {
            FileType::Directory => return to.make(name).map(|_| true),
            FileType::RegularFile if same.and_then(link).is_some() => return Ok(true),
            FileType::RegularFile => {
                let Some(from) = source.descend(&path.parent())? else { return Ok(false) };
                let Some((file, stat)) = from.file(name)? else { return Ok(false) };
                guard(stat.st_blocks as u64 * 512)?;
                let copy = to.create(name, 0o600)?;
                match Content::whole(file, stat.st_size as u64).write_to(&copy) {
                    // It shrank meanwhile, so the next update copies it again.
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                    written => written?,
                }
                fs::fchmod(&copy, Mode::from_raw_mode(entry.mode))?;
            }
            FileType::Symlink => match source.node_at(path)? {
                Some(Node::Link(target)) => fs::symlinkat(&target.0, &to, name)?,
                _ => return Ok(false),
            },
            FileType::Fifo => {
                fs::mknodat(&to, name, FileType::Fifo, Mode::from_raw_mode(entry.mode), 0)?
            }
            _ if entry.hides_lower => return layers::make_whiteout(&to, name).map(|()| true),
            _ => return Ok(false),
        }
        fs::utimensat(&to, name, &entry.stamp.times(), AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(true)
    }

    /// Gives the directories their modes and times. No update may follow.
    pub fn finish(&self) -> io::Result<()> {
        for (path, entry) in self.holds.0.iter().rev().filter(|(_, entry)| entry.kind().is_dir()) {
            let Some(dir) = self.root.descend(path)? else { continue };
            if entry.hides_lower {
                layers::make_opaque(&dir)?;
            }
            fs::futimens(&dir, &entry.stamp.times())?;
            fs::fchmod(&dir, Mode::from_raw_mode(entry.mode))?;
        }
        Ok(())
    }
}
