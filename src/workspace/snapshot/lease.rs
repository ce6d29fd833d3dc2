//! Takes a tree from the pool, and removes from it all that the next worker is not to get.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::path::Path;

use super::selection::{Folder, Selection};
use crate::host::process;
use crate::workspace::index::{DirRecord, FileRecord, INDEX, Index, Role};
use crate::workspace::manifest::TREE;
use crate::workspace::pool::{Pool, Slot};
use crate::workspace::tree::{Dir, Stamp, in_parallel, remove_in, remove_tree};
use crate::workspace::unchanged::Unchanged;

/// How often another tree is tried when a concurrent attempt has taken the one that was surveyed.
const TRIES: usize = 4;

/// A tree in the pool, and its index unless that is damaged.
pub(super) struct Survey {
    slot: Slot,
    index: Option<Index>,
}

impl Survey {
    /// Compares the newest tree of `checkout` with it. That changes nothing, so it can run beside
    /// the walk. Only the files that are still copies keep their `source`.
    pub fn take(pool: &Pool, checkout: &Path) -> Option<Self> {
        let slot = pool.newest(checkout)?;
        let compared = || {
            let (mut index, root) =
                (Index::load(&slot.open().ok()?).ok()??, Dir::open(checkout).ok()?);
            let outdated = |record: &DirRecord| {
                let dir = root.descend(&record.path).ok().flatten();
                let now = |name: &[u8]| Some(Stamp::of(&dir.as_ref()?.stat(name).ok()??));
                let is_outdated =
                    |file: &FileRecord| file.source_is_racy || now(&file.name) != file.source;
                let places = record.files.iter().enumerate().filter(|(_, file)| is_outdated(file));
                Ok::<Vec<_>, Infallible>(places.map(|(at, _)| at).collect())
            };
            let Ok(outdated) = in_parallel(&index.dirs, index.file_count(), outdated);
            for (dir, places) in index.dirs.iter_mut().zip(outdated) {
                places.into_iter().for_each(|at| dir.files[at].source = None);
            }
            Some(index)
        };
        Some(Self { index: compared(), slot })
    }
}

/// Makes `dir` a workspace with a recycled tree, if the pool has a sound one, and returns the index
/// of what is left in that tree. Otherwise `dir` does not exist afterwards.
pub(super) fn lease(
    first: Option<Survey>,
    pool: &Pool,
    checkout: &Path,
    found: &Selection,
    dir: &Path,
) -> crate::base::Result<Index> {
    let mut surveys =
        first.into_iter().chain(std::iter::from_fn(|| Survey::take(pool, checkout))).take(TRIES);
    let Some(Survey { index, .. }) = surveys.find(|survey| survey.slot.lease(dir)) else {
        return Ok(Index::default());
    };
    let index = index.zip(Dir::open(dir).ok()).and_then(|(mut index, home)| {
        let tree = home.child(TREE.as_bytes()).ok()?;
        remove_in(&home, INDEX.as_bytes()).ok()?;
        if process::boot_id().ok() != Some(&index.boot_id) {
            index = after_reboot(index, &tree);
        }
        prune(&mut index, &tree, found).ok().map(|()| index)
    });
    index.map_or_else(|| remove_tree(dir).map(|()| Index::default()), Ok)
}

/// Forgets what may not have outlived a power cut: a file whose stamp differs, and every place in a
/// pack. Otherwise the files are not looked at again, since that was done when they were returned.
fn after_reboot(index: Index, tree: &Dir) -> Index {
    let Unchanged { mut index, states } = Unchanged::find(index, tree);
    for (dir, state) in index.dirs.iter_mut().zip(states) {
        for (file, is_unchanged) in dir.files.iter_mut().zip(state.files) {
            (file.source, file.location) = (file.source.filter(|_| is_unchanged), None);
        }
    }
    index
}

fn prune(index: &mut Index, tree: &Dir, found: &Selection) -> io::Result<()> {
    // With each directory as it was returned, the tree has no name that the index lacks.
    for dir in &index.dirs {
        if tree.stat(dir.path.or_dot())?.map(|stat| Stamp::of(&stat)) != Some(dir.copy) {
            return Err(io::Error::other("the tree was changed in the pool"));
        }
    }
    let wanted: HashMap<_, &Folder> =
        found.folders.iter().map(|folder| (&folder.path, folder)).collect();
    for dir in index.dirs.extract_if(.., |dir| !wanted.contains_key(&dir.path)) {
        if wanted.contains_key(&dir.path.parent()) {
            remove_in(&tree.beneath(&dir.path.parent())?, dir.path.name())?;
        }
    }
    for dir in &mut index.dirs {
        // Outside caches the index lists no symlink, so those are always made anew.
        let items = wanted[&dir.path].items.iter();
        let mut items = items.filter(|item| !item.is_link || item.role == Role::Cache).peekable();
        let is_unwanted = |file: &mut FileRecord| {
            while items.next_if(|item| item.name < file.name).is_some() {}
            items.next_if(|item| item.name == file.name).is_none()
        };
        for file in dir.files.extract_if(.., is_unwanted) {
            remove_in(&tree.beneath(&dir.path)?, &file.name)?;
        }
    }
    Ok(())
}
