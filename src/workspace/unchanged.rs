//! Finds which of the copied files and directories a worker has not touched.
//!
//! Any change to a file's content, mode, links or extended attributes moves its ctime, which no
//! process can set. The same holds for a directory and the names in it. Where it may not
//! hold, as on tmpfs, the index has the entry pinned.

use std::convert::Infallible;
use std::io;

use rustix::fs;

use super::contents::Contents;
use super::index::{DirRecord, FileRecord, Index, Presence, Role};
use super::manifest::ManifestEntry;
use super::path::RelPath;
use super::tree::{Content, Dir, Node, Stamp, WriteGuard, in_parallel};

/// An index, with what still holds of it.
#[derive(Default)]
pub struct Unchanged {
    pub index: Index,
    /// One for each of the index's directories.
    pub states: Vec<DirState>,
}

pub struct DirState {
    /// Whether the directory is there, and its owner can change it and all above it.
    pub is_open: bool,
    /// Whether it and all below it are unchanged.
    pub is_whole: bool,
    /// Whether each of its files is unchanged.
    pub files: Vec<bool>,
}

impl Unchanged {
    pub fn find(index: Index, tree: &Dir) -> Self {
        let parents = index.parents();
        let check = |record: &DirRecord| Ok::<_, Infallible>(check(record, tree));
        let Ok(mut states) = in_parallel(&index.dirs, index.file_count(), check);
        for (at, record) in index.dirs.iter().enumerate() {
            if parents[at].is_some_and(|parent| !states[parent].is_open) {
                states[at] = unreachable(record);
            }
        }
        for at in (0..states.len()).rev() {
            if let (Some(parent), false) = (parents[at], states[at].is_whole) {
                states[parent].is_whole = false;
            }
        }
        Self { index, states }
    }

    /// Whether `path` is an unchanged file, or a directory in which all is unchanged.
    pub fn contains(&self, path: &RelPath) -> bool {
        let as_file = || {
            let dir = self.index.position(path.ancestors().next()?)?;
            Some(self.states[dir].files[self.index.dirs[dir].position(path.name())?])
        };
        let as_dir = || Some(self.states[self.index.position(path.as_bytes())?].is_whole);
        as_file().or_else(as_dir).unwrap_or(false)
    }

    pub fn dirs(&self) -> impl Iterator<Item = (&DirRecord, &DirState)> {
        self.index.dirs.iter().zip(&self.states)
    }

    /// The starting state of the paths that are unchanged, or else of all the others.
    pub fn entries(&self, unchanged: bool) -> impl Iterator<Item = (RelPath, ManifestEntry)> {
        self.dirs().filter(|(dir, _)| dir.role != Role::Cache).flat_map(move |(dir, state)| {
            let own = (state.is_whole == unchanged && !dir.path.is_root()).then(|| {
                let ignored = dir.role == Role::Ignored;
                (dir.path.clone(), ManifestEntry { ignored, ..ManifestEntry::new(Node::Dir) })
            });
            let files = dir.files.iter().zip(&state.files).filter(move |(_, is)| **is == unchanged);
            files
                .filter_map(|(file, _)| Some((dir.path.join(&file.name), file.entry()?)))
                .chain(own)
        })
    }

    /// Adds the content of each unchanged file to `contents`. A file that changes meanwhile stops
    /// counting as unchanged only at the next [`Self::find`]. Returns whether any was new.
    pub fn store_contents(
        &mut self,
        tree: &Dir,
        contents: &Contents,
        guard: WriteGuard,
    ) -> io::Result<bool> {
        let lacks = |file: &FileRecord| {
            file.link_target.is_none() && !file.location.is_some_and(|at| contents.has(&at))
        };
        let mut tasks = Vec::new();
        for (at, (dir, state)) in self.dirs().enumerate() {
            let wanted = |file: &usize| state.files[*file] && lacks(&dir.files[*file]);
            let files: Vec<_> = (0..dir.files.len()).filter(wanted).collect();
            tasks.extend(files.chunks(512).map(|files| (at, files.to_vec())));
        }
        let store = |(at, files): &(usize, Vec<usize>)| -> io::Result<Vec<_>> {
            let record = &self.index.dirs[*at];
            let dir = tree.beneath(&record.path).ok();
            let one = |FileRecord { name, copy, .. }: &FileRecord| {
                let Some((file, stat)) = dir.as_ref().and_then(|dir| dir.file(name).ok()?) else {
                    return Ok(None);
                };
                guard(stat.st_blocks as u64 * 512)?;
                let is_intact = || dir.as_ref().is_some_and(|dir| has_stamp(dir, name, copy));
                contents
                    .add(&Content::whole(file, copy.size), &is_intact)
                    .or_else(|error| if is_intact() { Err(error) } else { Ok(None) })
            };
            files.iter().map(|file| one(&record.files[*file])).collect()
        };
        let located = in_parallel(&tasks, tasks.iter().map(|(_, files)| files.len()).sum(), store)?;
        contents.finish()?;
        for ((dir, files), locations) in tasks.iter().zip(located) {
            for (file, location) in files.iter().zip(locations) {
                self.index.dirs[*dir].files[*file].location = location;
            }
        }
        Ok(!tasks.is_empty())
    }

    /// The index of a tree without the unchanged entries, all of whose contents must be stored.
    pub fn index_as_stored(&self) -> io::Result<Index> {
        let mut index = Index { boot_id: String::new(), ..self.index.clone() };
        // Only the size and the mtime are needed again, and zeros take no room.
        let reduced = |stamp: Stamp| Stamp { inode: 0, ctime: 0, ..stamp };
        for (dir, state) in index.dirs.iter_mut().zip(&self.states) {
            if state.is_whole {
                (dir.presence, dir.copy) = (Presence::Stored, reduced(dir.copy));
            }
            for (file, _) in dir.files.iter_mut().zip(&state.files).filter(|(_, is)| **is) {
                if file.location.is_none() && file.link_target.is_none() {
                    return Err(io::Error::other(format!(
                        "cannot store {}",
                        dir.path.join(&file.name)
                    )));
                }
                (file.presence, file.copy, file.source, file.blob) =
                    (Presence::Stored, reduced(file.copy), None, None);
            }
        }
        Ok(index)
    }
}

fn has_stamp(dir: &Dir, name: &[u8], stamp: &Stamp) -> bool {
    matches!(dir.stat(name), Ok(Some(stat)) if Stamp::of(&stat) == *stamp)
}

/// The state of a directory that cannot be looked into. What is stored needs no look.
fn unreachable(record: &DirRecord) -> DirState {
    let files = record.files.iter().map(|file| file.presence == Presence::Stored).collect();
    DirState { is_open: false, is_whole: record.presence == Presence::Stored, files }
}

fn check(record: &DirRecord, tree: &Dir) -> DirState {
    let open = || {
        let dir = tree.beneath(&record.path).ok()?;
        fs::fstat(&dir).ok().filter(|stat| stat.st_mode & 0o700 == 0o700).map(|stat| (dir, stat))
    };
    let Some((dir, stat)) = (record.presence != Presence::Stored).then(open).flatten() else {
        return unreachable(record);
    };
    let is_unchanged = |file: &FileRecord| match file.presence {
        Presence::InTree => has_stamp(&dir, &file.name, &file.copy),
        presence => presence == Presence::Stored,
    };
    let files: Vec<_> = record.files.iter().map(is_unchanged).collect();
    let is_whole = record.presence == Presence::InTree
        && Stamp::of(&stat) == record.copy
        && files.iter().all(|is| *is);
    DirState { is_open: true, is_whole, files }
}
