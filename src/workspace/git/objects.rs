//! Getting a file back from the checkout's object store.

use std::cell::OnceCell;

use gix::bstr::ByteSlice;
use gix::objs::{FindExt, FindHeader};

use crate::base::text::is_hex;
use crate::workspace::manifest::RepoRecord;
use crate::workspace::tree::{Content, Dir};

/// The largest blob that is read, since it is inflated in memory.
const MAX_BLOB: u64 = 256 << 20;

pub(super) fn open(repo: &RepoRecord) -> Option<gix::odb::Handle> {
    gix::odb::at(repo.stores.first()?.as_path(), repo.format.hash()).ok()
}

pub(super) fn blob(store: &gix::odb::Handle, id: &gix::oid, limit: u64) -> Option<Vec<u8>> {
    store.try_header(id).ok()?.filter(|header| header.size <= limit)?;
    Some(store.find_blob(id, &mut Vec::new()).ok()?.data.to_vec())
}

/// The files of a commit, as an index.
pub(super) fn files_of(store: &gix::odb::Handle, commit: &str) -> Option<gix::index::State> {
    let commit = gix::ObjectId::from_hex(commit.as_bytes()).ok()?;
    let tree = store.find_commit(&commit, &mut Vec::new()).ok()?.tree();
    let any_name = gix::validate::path::component::Options {
        protect_windows: false,
        protect_hfs: false,
        protect_ntfs: false,
    };
    gix::index::State::from_tree(&tree, store, any_name).ok()
}

/// A store that is opened when it is first needed.
#[derive(Default)]
pub struct Objects(OnceCell<Option<gix::odb::Handle>>);

impl Objects {
    /// The file of `size` bytes that git would check out from the blob `id`.
    pub fn file(&self, repo: &RepoRecord, id: &str, size: u64) -> Option<Content> {
        let objects = self.0.get_or_init(|| open(repo)).as_ref()?;
        let id = gix::ObjectId::from_hex(id.as_bytes()).ok()?;
        let blob = blob(objects, &id, MAX_BLOB)?;
        let content = match lfs_id(&blob) {
            _ if blob.len() as u64 == size => Content::Bytes(blob),
            Some(id) => {
                let folder = repo.lfs.as_ref()?.as_path().join(&id[..2]).join(&id[2..4]);
                let (file, stat) = Dir::open(&folder).ok()?.file(id.as_bytes()).ok()??;
                Content::whole(file, stat.st_size as u64)
            }
            None => Content::Bytes(blob.replace("\n", "\r\n")),
        };
        (content.len() == size).then_some(content)
    }
}

/// The object that a Git LFS pointer stands for.
pub(super) fn lfs_id(blob: &[u8]) -> Option<&str> {
    let lines = blob.strip_prefix(b"version https://git-lfs")?.lines();
    let id = lines.take(8).find_map(|line| line.strip_prefix(b"oid sha256:"))?;
    id.to_str().ok().filter(|id| is_hex(id, 64))
}
