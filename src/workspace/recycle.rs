//! Moves a settled worker's unchanged files out to the pool, and rebuilds a tree without them.
//!
//! A file counts as stored from the moment that the index says so, whether or not it is still in
//! the tree. So a crash at any step, in either direction, leaves a valid workspace.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode};

use super::contents::{self, Contents};
use super::index::{DirRecord, FileRecord, Index, Presence, trusted_before};
use super::manifest::TREE;
use super::open::Workspace;
use super::path::RelPath;
use super::pool::Pool;
use super::tree::{Dir, Stamp, WriteGuard, drop_aside, in_parallel, remove_in};
use crate::base::{Error, Result, dirs};

/// The directory of a workspace in which a slot for the pool is put together.
const OUTGOING: &str = "outgoing";
const BLOCK: u64 = 4096;

/// A guard that refuses to write into the disk's default reserve.
pub fn leave_room(dir: &Path) -> impl Fn(u64) -> io::Result<()> + Sync {
    move |bytes| match dirs::space(dir) {
        Some((free, total)) if free < bytes + dirs::default_reserve(total) => {
            Err(io::ErrorKind::StorageFull.into())
        }
        _ => Ok(()),
    }
}

impl Workspace {
    fn is_recyclable(&self, pool: &Pool) -> bool {
        self.manifest.is_recyclable && pool.is_usable()
    }

    /// Shrinks a workspace that is to be kept to what its worker changed. If that fails, as on a
    /// full disk, it stays as it is. No process of the attempt may be left.
    pub fn shrink(mut self, pool: &Pool) {
        let store = |this: &mut Self| -> io::Result<()> {
            let contents =
                Contents::new(&this.home, Some(pool.contents_of(this.manifest.checkout.as_path())));
            this.unchanged.store_contents(&this.tree, &contents, &leave_room(&this.dir))?;
            contents.publish()?;
            this.unchanged.index_as_stored()?.store(&this.home, true)
        };
        if !self.is_recyclable(pool) || store(&mut self).is_err() {
            if self.manifest.is_indexed {
                let _ = self.unchanged.index.store(&self.home, true);
            }
        } else if let Err(error) = self.move_unchanged(pool) {
            tracing::debug!(%error, "cannot recycle the tree");
        }
        let _ = remove_in(&self.home, OUTGOING.as_bytes());
    }

    /// Gives the pool the unchanged files of a workspace that has been moved to `dir` for its
    /// removal. No process of the attempt may be left.
    pub fn recycle(mut self, pool: &Pool, dir: &Path) {
        self.dir = dir.into();
        if self.is_recyclable(pool) && !self.unchanged.index.boot_id.is_empty() {
            let _ = self.move_unchanged(pool);
        }
    }

    /// Moves each unchanged entry into a new tree. A directory that the worker touched stays
    /// behind, with its mode and attributes, and a new one takes its place.
    fn move_unchanged(&mut self, pool: &Pool) -> io::Result<()> {
        remove_in(&self.home, OUTGOING.as_bytes())?;
        let slot = self.home.make(OUTGOING.as_bytes())?;
        let tree = slot.make(TREE.as_bytes())?;
        let unchanged = std::mem::take(&mut self.unchanged);
        let (parents, states, mut index) =
            (unchanged.index.parents(), unchanged.states, unchanged.index);
        let (mut moved, mut restamp, mut times) = (Vec::new(), Vec::new(), Vec::new());
        for ((mut dir, state), parent) in index.dirs.into_iter().zip(&states).zip(parents) {
            if dir.presence == Presence::Stored || !(state.is_whole || state.is_open) {
                continue;
            } else if !state.is_whole {
                let from = self.tree.beneath(&dir.path)?;
                times.push((dir.path.clone(), Stamp::of(&fs::fstat(&from)?)));
                let to = make_dir(&tree, &dir.path, dir.mode)?;
                move_files(&mut dir, &state.files, &from, &to)?;
                restamp.push(moved.len());
            } else if parent.is_some_and(|parent| !states[parent].is_whole) {
                fs::renameat(&self.tree, dir.path.as_bytes(), &tree, dir.path.as_bytes())?;
                restamp.push(moved.len());
            }
            moved.push(dir);
        }
        for (path, stamp) in times {
            fs::utimensat(&self.tree, path.or_dot(), &stamp.times(), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        for at in restamp {
            moved[at].copy = stamp_at(&tree, moved[at].path.or_dot())?;
        }
        index.dirs = moved;
        if index.boot_id.is_empty() {
            return Ok(());
        }
        let packs: HashSet<_> =
            index.files().filter_map(|file| Some(file.location?.pack)).collect();
        let packs: HashSet<_> =
            packs.into_iter().map(|pack| contents::pack_name(pack).into_bytes()).collect();
        let bytes = contents::link_packs(&self.home, &slot, &|name| packs.contains(name))?
            + index.files().map(|file| file.copy.size.next_multiple_of(BLOCK)).sum::<u64>()
            + index.dirs.len() as u64 * BLOCK;
        index.store(&slot, false)?;
        let files = index.file_count();
        drop_aside(index, files);
        pool.add(self.checkout(), &self.dir.join(OUTGOING), bytes)
    }

    /// Puts the stored files back into the tree, so that a worker can use it.
    pub fn rebuild(&mut self) -> Result<()> {
        let index = &mut self.unchanged.index;
        let is_stored = |presence| presence == Presence::Stored;
        if !index.dirs.iter().any(|dir| {
            is_stored(dir.presence) || dir.files.iter().any(|file| is_stored(file.presence))
        }) {
            return Ok(());
        }
        let contents = Contents::new(&self.home, None);
        let mut rebuilt = index.clone();
        let restore = |rebuilt: &mut Index| {
            restore(rebuilt, &self.tree, &contents, &|_| true, &|_| Ok(()))?;
            rebuilt.pin_racy(trusted_before(&self.home)?);
            rebuilt.store(&self.home, false)
        };
        restore(&mut rebuilt).map_err(|cause| {
            remove_stored(index, &self.tree);
            Error::new("cannot rebuild the worker's tree").because(cause).remedy(
                "if the disk is full, make room with `immure gc`; `diff` and `apply` still work",
            )
        })
    }
}

fn stamp_at(dir: &Dir, path: &[u8]) -> io::Result<Stamp> {
    Ok(Stamp::of(&fs::statat(dir, path, AtFlags::SYMLINK_NOFOLLOW)?))
}

/// Makes the directory at `path`, whose parent is there, unless it exists.
fn make_dir(tree: &Dir, path: &RelPath, mode: u32) -> io::Result<Dir> {
    let dir = match path.is_root() {
        true => tree.child(b".")?,
        false => tree.beneath(&path.parent())?.make(path.name())?,
    };
    fs::fchmod(&dir, Mode::from_raw_mode(mode))?;
    Ok(dir)
}

/// Moves the files of `dir` that are `unchanged`, and drops the others from its record.
fn move_files(dir: &mut DirRecord, unchanged: &[bool], from: &Dir, to: &Dir) -> io::Result<()> {
    let mut unchanged = unchanged.iter();
    dir.files.retain(|file| unchanged.next() == Some(&true) && file.presence == Presence::InTree);
    dir.files.iter_mut().try_for_each(|file| {
        fs::renameat(from, &file.name, to, &file.name)?;
        stamp_at(to, &file.name).map(|stamp| file.copy = stamp)
    })
}

/// Frees the space of a rebuild that failed.
fn remove_stored(index: &Index, tree: &Dir) {
    for record in &index.dirs {
        let Ok(dir) = tree.beneath(&record.path) else { continue };
        for file in record.files.iter().filter(|file| file.presence == Presence::Stored) {
            let _ = remove_in(&dir, &file.name);
        }
    }
}

/// Makes the stored entries of `index` that are `wanted` in `tree`, and records their stamps.
pub(super) fn restore(
    index: &mut Index,
    tree: &Dir,
    contents: &Contents,
    wanted: &(dyn Fn(&RelPath) -> bool + Sync),
    guard: WriteGuard,
) -> io::Result<()> {
    let mut times = Vec::new();
    for (at, dir) in index.dirs.iter().enumerate().filter(|(_, dir)| wanted(&dir.path)) {
        if dir.presence == Presence::Stored {
            make_dir(tree, &dir.path, dir.mode)?;
            times.push((at, dir.copy));
        } else if let Ok(present) = tree.beneath(&dir.path) {
            times.push((at, Stamp::of(&fs::fstat(present)?)));
        }
    }
    let fill = |(at, _): &(usize, Stamp)| -> io::Result<Vec<_>> {
        let record = &index.dirs[*at];
        let dir = tree.beneath(&record.path)?;
        let is_wanted = |file: &FileRecord| {
            file.presence == Presence::Stored && wanted(&record.path.join(&file.name))
        };
        let make =
            |file| is_wanted(file).then(|| restore_file(file, &dir, contents, guard)).transpose();
        record.files.iter().map(make).collect()
    };
    let stamps = in_parallel(&times, index.file_count(), fill)?;
    for ((at, time), stamps) in times.into_iter().zip(stamps) {
        let dir = &mut index.dirs[at];
        for (file, stamp) in dir.files.iter_mut().zip(stamps) {
            if let Some(stamp) = stamp {
                (file.presence, file.copy) = (Presence::InTree, stamp);
            }
        }
        fs::futimens(tree.beneath(&dir.path)?, &time.times())?;
        if dir.presence == Presence::Stored {
            (dir.presence, dir.copy) = (Presence::InTree, stamp_at(tree, dir.path.or_dot())?);
        }
    }
    Ok(())
}

fn restore_file(
    file: &FileRecord,
    dir: &Dir,
    contents: &Contents,
    guard: WriteGuard,
) -> io::Result<Stamp> {
    guard(file.copy.size)?;
    remove_in(dir, &file.name)?;
    match (&file.link_target, &file.location) {
        (Some(target), _) => fs::symlinkat(target, dir, &file.name)?,
        (None, location) => {
            let made = dir.create(&file.name, 0o600)?;
            contents
                .get(&location.ok_or(io::ErrorKind::NotFound)?, file.copy.size)?
                .write_to(&made)?;
            fs::fchmod(&made, Mode::from_raw_mode(file.mode))?;
        }
    }
    fs::utimensat(dir, &file.name, &file.copy.times(), AtFlags::SYMLINK_NOFOLLOW)?;
    stamp_at(dir, &file.name)
}
