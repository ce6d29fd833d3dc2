//! The list of the files that were copied into a tree, with the stamp of each copy.
//!
//! A file whose stamp is still the listed one is as the worker got it. The list is binary, since it
//! is written and read in every run and may have a million entries.

use std::io::{self, Write};
use std::os::fd::AsFd;

use serde::{Deserialize, Serialize};

use super::contents::Location;
use super::manifest::{self, Base, ManifestEntry};
use super::path::{Raw, RelPath};
use super::tree::{Dir, Node, Stamp, remove_in};
use crate::base::dirs::StagedFile;
use crate::base::{ErrorKind, Result, ResultExt};

pub const INDEX: &str = "index";
/// A copy of the index, made once no worker runs, which is read if the first is damaged.
const INDEX_BACKUP: &str = "index.backup";
/// A version byte, a byte that says whether the rest is compressed, and a CRC-32 follow this.
const MAGIC: &[u8] = b"immure index\0";
const VERSION: u8 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Index {
    /// The boot in which the tree was copied from the checkout. Empty once it has been rebuilt
    /// from stored contents, which makes it useless to the pool.
    pub boot_id: String,
    /// In the order of their paths, so the root is first.
    pub dirs: Vec<DirRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DirRecord {
    pub path: RelPath,
    pub role: Role,
    pub mode: u32,
    pub copy: Stamp,
    pub presence: Presence,
    /// Its files, and in a cache its symlinks too, in the order of their names.
    pub files: Vec<FileRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileRecord {
    pub name: Vec<u8>,
    pub role: Role,
    pub mode: u32,
    pub copy: Stamp,
    pub presence: Presence,
    /// The checkout's file that this is a copy of.
    pub source: Option<Stamp>,
    /// Whether the source was written so shortly before the copy that its stamp proves nothing.
    pub source_is_racy: bool,
    /// The repository, by its number, and the blob that has this content.
    pub blob: Option<(usize, Vec<u8>)>,
    pub location: Option<Location>,
    pub link_target: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Source,
    /// Ignored, but brought in by `include`, or for the tracked files in it.
    Ignored,
    /// Part of a cache that is copied.
    Cache,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    InTree,
    /// It stays in the tree even if unchanged. Its stamp proves nothing or must not change, or it is
    /// a directory that holds something which the index does not list.
    Pinned,
    /// It was unchanged and has left the tree. Whatever is found at its path does not count.
    Stored,
}

impl FileRecord {
    /// The file as a review needs it. A cache's files are never reviewed.
    pub fn entry(&self) -> Option<ManifestEntry> {
        let blob = || self.blob.as_ref().map(|(repo, id)| Base::Blob(*repo, hex::encode(id)));
        let node = match &self.link_target {
            Some(target) => Node::Link(Raw(target.clone())),
            None => Node::File { mode: self.mode, stamp: self.copy },
        };
        (self.role != Role::Cache).then(|| ManifestEntry {
            node,
            original: self.source,
            base: self.location.map(Base::Stored).or_else(blob),
            ignored: self.role == Role::Ignored,
            racy: self.presence == Presence::Pinned,
        })
    }
}

impl DirRecord {
    pub fn position(&self, name: &[u8]) -> Option<usize> {
        self.files.binary_search_by(|file| file.name[..].cmp(name)).ok()
    }
}

impl Index {
    pub fn position(&self, dir: &[u8]) -> Option<usize> {
        self.dirs.binary_search_by(|record| record.path.as_bytes().cmp(dir)).ok()
    }

    /// The position of the parent of each directory.
    pub fn parents(&self) -> Vec<Option<usize>> {
        self.dirs.iter().map(|dir| self.position(dir.path.ancestors().next()?)).collect()
    }

    pub fn files(&self) -> impl Iterator<Item = &FileRecord> {
        self.dirs.iter().flat_map(|dir| &dir.files)
    }

    pub fn file_count(&self) -> usize {
        self.dirs.iter().map(|dir| dir.files.len() + 1).sum()
    }

    /// Pins the nearest listed directory above `path`, which the tree has and the index lacks.
    pub fn pin_above(&mut self, path: &RelPath) {
        if let Some(at) = path.ancestors().find_map(|dir| self.position(dir)) {
            self.dirs[at].presence = Presence::Pinned;
        }
    }

    /// Pins each entry that a change at or after `clock` could leave with the same stamp.
    pub fn pin_racy(&mut self, clock: i64) {
        for dir in &mut self.dirs {
            let files = dir.files.iter_mut().map(|file| (&mut file.presence, file.copy));
            for (presence, stamp) in files.chain([(&mut dir.presence, dir.copy)]) {
                if stamp.ctime >= clock {
                    *presence = Presence::Pinned;
                }
            }
        }
    }

    /// Writes the index. With `to_keep` it is compressed, synced and backed up.
    pub fn store(&self, dir: &Dir, to_keep: bool) -> io::Result<()> {
        let mut body = postcard::to_extend(self, Vec::with_capacity(self.file_count() * 128))
            .map_err(io::Error::other)?;
        if to_keep {
            body = lz4_flex::block::compress_prepend_size(&body);
        }
        let head = [MAGIC, &[VERSION, to_keep.into()], &checksum(&body)].concat();
        let write = |name: &str, sync: bool| {
            let fill = |mut file: &std::fs::File| {
                file.write_all(&head).and_then(|()| file.write_all(&body))?;
                if sync { file.sync_data() } else { Ok(()) }
            };
            StagedFile::write(dir.as_fd(), name.as_ref(), 0o600, fill)?.commit()
        };
        // An outdated backup would make stored files look deleted.
        remove_in(dir, INDEX_BACKUP.as_bytes())?;
        write(INDEX, to_keep)?;
        if to_keep {
            let _ = write(INDEX_BACKUP, false);
        }
        Ok(())
    }

    /// Reads the index in `dir`. `None` if it and its backup are damaged or missing.
    pub fn load(dir: &Dir) -> Result<Option<Self>> {
        match manifest::ignore_damage(Self::read(dir, INDEX))? {
            None => manifest::ignore_damage(Self::read(dir, INDEX_BACKUP)),
            index => Ok(index),
        }
    }

    fn read(dir: &Dir, name: &str) -> Result<Option<Self>> {
        let unreadable = "cannot read the workspace's index";
        let bytes = dir.read(name.as_bytes(), u64::MAX).context(unreadable)?.unwrap_or_default();
        let parts = || bytes.strip_prefix(MAGIC)?.split_first_chunk::<6>();
        let Some(([version, is_compressed, hash @ ..], body)) = parts() else { return Ok(None) };
        if *version > VERSION {
            return Err(ErrorKind::NewerVersion
                .error(unreadable)
                .remedy("use the newer immure that wrote it"));
        }
        Ok(match is_compressed {
            _ if checksum(body) != *hash => None,
            0 => postcard::from_bytes(body).ok(),
            _ => lz4_flex::block::decompress_size_prepended(body)
                .ok()
                .and_then(|body| postcard::from_bytes(&body).ok()),
        })
    }
}

/// The time before which a ctime in the workspace `dir` proves that a file is unchanged. Any other
/// file is compared by its content.
pub fn trusted_before(dir: &Dir) -> io::Result<i64> {
    if dir.misses_mapped_writes() { Ok(i64::MIN) } else { dir.clock() }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}
