//! Lists the objects in a git directory that a worker may have shaped.
//!
//! Only file names and pack indexes are read, so no object of the worker's is ever parsed here.

use std::collections::BTreeSet;
use std::io;

use gix::ObjectId;
use gix::objs::Exists;

use super::objects;
use crate::workspace::manifest::RepoRecord;
use crate::workspace::tree::Dir;

const MAX_INDEX: u64 = 512 << 20;
const INDEX_V2: &[u8] = b"\xfftOc\0\0\0\x02";
const FANOUT_BYTES: usize = 256 * 4;

/// The objects that the git directory holds itself, as opposed to borrowing them.
pub fn own_objects(git: &Dir, hash: gix::hash::Kind) -> io::Result<BTreeSet<ObjectId>> {
    let mut ids = BTreeSet::new();
    let Some(store) = git.try_child(b"objects")? else { return Ok(ids) };
    for folder in store.list()? {
        let Some(dir) = store.try_child(&folder.name)? else { continue };
        for file in dir.list()? {
            match file.name.strip_suffix(b".pack").filter(|_| folder.name == b"pack") {
                Some(stem) => ids.extend(packed(&dir, &[stem, b".idx"].concat(), hash)?),
                None => ids.extend(ObjectId::from_hex(&[&folder.name[..], &file.name].concat())),
            }
        }
    }
    Ok(ids)
}

/// The own objects of `git` that the checkout's repository lacks. If that is gone, all of them.
pub fn missing_from_checkout(git: &Dir, repo: &RepoRecord) -> io::Result<BTreeSet<ObjectId>> {
    let mut ids = own_objects(git, repo.format.hash())?;
    ids.retain(|id| !id.is_empty_blob() && !id.is_empty_tree());
    if !ids.is_empty()
        && let Some(store) = objects::open(repo)
    {
        ids.retain(|id| !store.exists(id));
    }
    Ok(ids)
}

/// The ids in a pack index of version 2: a header, 256 running counts, then the sorted ids.
fn packed(dir: &Dir, index: &[u8], hash: gix::hash::Kind) -> io::Result<Vec<ObjectId>> {
    let bytes = dir.read(index, MAX_INDEX)?.unwrap_or_default();
    let ids = || {
        let (fanout, rest) = bytes.strip_prefix(INDEX_V2)?.split_at_checked(FANOUT_BYTES)?;
        let count = u32::from_be_bytes(*fanout.last_chunk()?) as usize;
        let ids = rest.get(..count * hash.len_in_bytes())?.chunks(hash.len_in_bytes());
        ids.map(|id| ObjectId::try_from(id).ok()).collect::<Option<Vec<_>>>()
    };
    ids().ok_or_else(|| io::Error::other("a pack has no valid index"))
}
