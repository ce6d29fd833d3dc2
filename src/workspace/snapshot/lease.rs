//! Takes a tree from the pool, and removes from it all that the next worker is not to get.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::selection::{Folder, Selection};
use crate::host::process;
use crate::workspace::index::{FileRecord, INDEX, Index, Role};
use crate::workspace::manifest::TREE;
use crate::workspace::pool::Pool;
use crate::workspace::tree::{Dir, Stamp, remove_in, remove_tree};
use crate::workspace::unchanged::Unchanged;

/// Makes `dir` a workspace with a recycled tree, if the pool has a sound one, and returns the index
/// of what is left in that tree. Otherwise `dir` does not exist afterwards.
pub(super) fn lease(
    pool: &Pool,
    checkout: &Path,
    found: &Selection,
    dir: &Path,
) -> crate::base::Result<Index> {
    if !pool.is_usable() || !pool.lease(checkout, dir) {
        return Ok(Index::default());
    }
    let index = Dir::open(dir).ok().and_then(|home| {
        let (mut index, tree) = (Index::load(&home).ok()??, home.child(TREE.as_bytes()).ok()?);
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
