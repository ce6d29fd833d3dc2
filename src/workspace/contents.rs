//! Holds each content of a checkout's files once, for all the workspaces that need it.
//!
//! Contents lie in packs, which never change. A workspace has a hard link to each pack that it
//! needs, so it is whole by itself, and a pack's space comes back with its last link. One more link,
//! in a directory for the checkout, lets other workspaces find it. A pack ends in a table of hashes
//! and the table's length.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::fs::{self, AtFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::tree::{Content, Dir, Pack, disk_usage};
use crate::base::dirs;

pub const CONTENTS: &str = "contents";
/// Larger files are stored as they are, so that they can share blocks and keep their holes.
const MAX_COMPRESSED: u64 = 1 << 20;
const TABLE_VERSION: u32 = 1;

/// Where a content is. It is compressed if `len` is not the file's size.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub pack: u64,
    offset: u64,
    len: u64,
}

type Hash = [u8; 32];

/// The packs of one workspace.
pub struct Contents<'a> {
    workspace: &'a Dir,
    /// The directory with the links for the whole checkout.
    shared: Option<PathBuf>,
    /// Each pack that was looked for, if the workspace has it.
    opened: Mutex<HashMap<u64, Option<Arc<File>>>>,
    known: OnceLock<Mutex<HashMap<Hash, Location>>>,
    new: Mutex<Option<(u64, Arc<Pack>)>>,
}

pub fn pack_name(pack: u64) -> String {
    format!("{pack:016x}")
}

impl<'a> Contents<'a> {
    pub fn new(workspace: &'a Dir, shared: Option<PathBuf>) -> Self {
        Self {
            workspace,
            shared,
            opened: Mutex::default(),
            known: OnceLock::new(),
            new: Mutex::default(),
        }
    }

    /// Opens a pack, after linking it into the workspace if only the checkout had it.
    fn pack(&self, pack: u64) -> Option<Arc<File>> {
        let open = || {
            let (dir, name) = (self.workspace.make(CONTENTS.as_bytes()).ok()?, pack_name(pack));
            if let Some(shared) = &self.shared {
                let _ = fs::linkat(fs::CWD, shared.join(&name), &dir, &name, AtFlags::empty());
            }
            Some(Arc::new(dir.file(name.as_bytes()).ok()??.0))
        };
        let mut opened = self.opened.lock().ok()?;
        // A limit on open files must not make a pack look missing.
        if opened.len() >= 128 {
            opened.clear();
        }
        opened.entry(pack).or_insert_with(open).clone()
    }

    pub fn has(&self, location: &Location) -> bool {
        self.pack(location.pack).is_some()
    }

    /// The content at `location`, of a file of `size` bytes.
    pub fn get(&self, location: &Location, size: u64) -> io::Result<Content> {
        let file = self
            .pack(location.pack)
            .ok_or_else(|| io::Error::other("a pack of contents is missing"))?;
        let span = Content::Span { file, start: location.offset, len: location.len };
        if location.len == size {
            return Ok(span);
        }
        let is_possible = size <= MAX_COMPRESSED && location.len < size;
        let packed = is_possible.then(|| span.bytes()).transpose()?;
        let bytes =
            packed.and_then(|packed| lz4_flex::block::decompress(&packed, size as usize).ok());
        let whole = bytes.filter(|bytes| bytes.len() as u64 == size);
        whole.map(Content::Bytes).ok_or_else(|| io::Error::other("a pack of contents is damaged"))
    }

    /// Stores `content` unless it is there already. `is_intact` is asked once it has been read.
    pub fn add(
        &self,
        content: &Content,
        is_intact: &dyn Fn() -> bool,
    ) -> io::Result<Option<Location>> {
        let small = (content.len() <= MAX_COMPRESSED).then(|| content.bytes()).transpose()?;
        let hash = small
            .as_ref()
            .map_or_else(|| hash_of(content), |bytes| Ok(Sha256::digest(bytes).into()))?;
        let known = self.known.get_or_init(|| Mutex::new(self.read_tables()));
        let found = known.lock().map_err(poisoned)?.get(&hash).copied();
        if let Some(location) = found.filter(|location| self.has(location)) {
            return Ok(is_intact().then_some(location));
        }
        let stored = small.map(|bytes| {
            let packed = lz4_flex::block::compress(&bytes);
            Content::Bytes(if packed.len() < bytes.len() { packed } else { bytes.into_owned() })
        });
        let (stored, (number, pack)) = (stored.as_ref().unwrap_or(content), self.new_pack()?);
        let location = Location { pack: number, offset: pack.add(stored)?, len: stored.len() };
        if !is_intact() {
            return Ok(None);
        }
        known.lock().map_err(poisoned)?.insert(hash, location);
        Ok(Some(location))
    }

    fn new_pack(&self) -> io::Result<(u64, Arc<Pack>)> {
        let mut new = self.new.lock().map_err(poisoned)?;
        if let Some(pack) = &*new {
            return Ok(pack.clone());
        }
        let name = dirs::random_hex(8);
        let file = self.workspace.make(CONTENTS.as_bytes())?.create(name.as_bytes(), 0o600)?;
        let number = u64::from_str_radix(&name, 16).map_err(io::Error::other)?;
        Ok(new.insert((number, Arc::new(Pack::new(file)))).clone())
    }

    /// Ends the new pack, if anything was added. Without this it is removed.
    pub fn finish(&self) -> io::Result<()> {
        let mut new = self.new.lock().map_err(poisoned)?;
        let (Some((number, pack)), Some(known)) = (&*new, self.known.get()) else { return Ok(()) };
        let known = known.lock().map_err(poisoned)?;
        let table: Vec<_> = known.iter().filter(|(_, location)| location.pack == *number).collect();
        let mut bytes = postcard::to_stdvec(&(TABLE_VERSION, table)).map_err(io::Error::other)?;
        bytes.extend((bytes.len() as u64).to_le_bytes());
        pack.add_last(bytes)?;
        *new = None;
        Ok(())
    }

    /// Puts the workspace's packs on disk, and offers them to the checkout's other workspaces.
    pub fn publish(&self) -> io::Result<()> {
        let Some((shared, own)) =
            self.shared.as_ref().zip(self.workspace.try_child(CONTENTS.as_bytes())?)
        else {
            return Ok(());
        };
        dirs::create_private(shared).map_err(io::Error::other)?;
        let shared = Dir::open(shared)?;
        for entry in own.list()? {
            if let (None, Some((file, _))) = (shared.stat(&entry.name)?, own.file(&entry.name)?) {
                file.sync_data()?;
                let _ = fs::linkat(&own, &entry.name, &shared, &entry.name, AtFlags::empty());
            }
        }
        Ok(())
    }

    /// The contents of the checkout's published packs. One that cannot be read is passed over.
    fn read_tables(&self) -> HashMap<Hash, Location> {
        let Some(dir) = self.shared.as_ref().and_then(|shared| Dir::open(shared).ok()) else {
            return HashMap::new();
        };
        let table = |name: &[u8]| {
            let (file, stat) = dir.file(name).ok()??;
            let (pack, end) =
                (Content::whole(file, stat.st_size as u64), (stat.st_size as u64).checked_sub(8)?);
            let len = u64::from_le_bytes(*pack.read(end..end + 8).ok()?.first_chunk()?);
            let bytes = pack.read(end.checked_sub(len).filter(|_| len < 1 << 30)?..end).ok()?;
            let (version, table): (u32, Vec<(Hash, Location)>) =
                postcard::from_bytes(&bytes).ok()?;
            (version == TABLE_VERSION).then_some(table)
        };
        dir.list()
            .unwrap_or_default()
            .iter()
            .filter_map(|entry| table(&entry.name))
            .flatten()
            .collect()
    }
}

impl Drop for Contents<'_> {
    fn drop(&mut self) {
        if let Ok(Some((number, _))) = self.new.get_mut() {
            let path = format!("{CONTENTS}/{}", pack_name(*number));
            let _ = fs::unlinkat(self.workspace, path, AtFlags::empty());
        }
    }
}

/// Gives the workspace `to` a link to each of the named packs of the workspace `from`.
pub fn link_packs(from: &Dir, to: &Dir, wanted: &dyn Fn(&[u8]) -> bool) -> io::Result<u64> {
    let Some(from) = from.try_child(CONTENTS.as_bytes())? else { return Ok(0) };
    let (to, mut bytes) = (to.make(CONTENTS.as_bytes())?, 0);
    for entry in from.list()?.iter().filter(|entry| wanted(&entry.name)) {
        fs::linkat(&from, &entry.name, &to, &entry.name, AtFlags::empty())?;
        bytes += to.stat(&entry.name)?.map_or(0, |stat| stat.st_blocks as u64 * 512);
    }
    Ok(bytes)
}

/// Hashes a large file without reading its holes.
fn hash_of(content: &Content) -> io::Result<Hash> {
    let (mut hasher, mut at) = (Sha256::new_with_prefix(content.len().to_le_bytes()), 0);
    while let Some(data) = content.data_from(at) {
        at = data.end.min(data.start + MAX_COMPRESSED);
        hasher.update([data.start, at].map(u64::to_le_bytes).as_flattened());
        hasher.update(content.read(data.start..at)?);
    }
    // Inverted, so that no small file can be made to have the same hash.
    Ok(<Hash>::from(hasher.finalize()).map(|byte| !byte))
}

fn poisoned<T>(_: T) -> io::Error {
    io::Error::other("another thread failed")
}

/// The bytes that the workspace in `dir` takes on disk, without its packs, which are shared.
pub fn own_disk_usage(dir: &Path) -> u64 {
    disk_usage(dir).saturating_sub(disk_usage(&dir.join(CONTENTS)))
}
