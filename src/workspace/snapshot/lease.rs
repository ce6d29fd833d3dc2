//! Takes a tree from the pool, and removes from it all that the next worker is not to get.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use super::selection::{Folder, Selection};
use crate::host::process;
use crate::workspace::index::{INDEX, Index, Role};
use crate::workspace::manifest::TREE;
use crate::workspace::pool::Pool;
use crate::workspace::tree::{Dir, Stamp, remove_in, remove_tree};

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
        let mut index = Index::load(&home).ok()??;
        remove_in(&home, INDEX.as_bytes()).ok()?;
        prune(&mut index, &home.child(TREE.as_bytes()).ok()?, found).ok().map(|()| index)
    });
    let Some(mut index) = index else { return remove_tree(dir).map(|()| Index::default()) };
    // A pack that was never synced may not have outlived a power cut.
    if process::boot_id().ok() != Some(&index.boot_id) {
        index.dirs.iter_mut().flat_map(|dir| &mut dir.files).for_each(|file| file.location = None);
    }
    Ok(index)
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
        let items =
            wanted[&dir.path].items.iter().filter(|item| !item.is_link || item.role == Role::Cache);
        let names: HashSet<&[u8]> = items.map(|item| &item.name[..]).collect();
        for file in dir.files.extract_if(.., |file| !names.contains(&file.name[..])) {
            remove_in(&tree.beneath(&dir.path)?, &file.name)?;
        }
    }
    Ok(())
}
