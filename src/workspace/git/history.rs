//! Searches a repository's history for a path that `hide` covers.
//!
//! A worker that borrows the object store can read every commit in it, also those that no ref
//! leads to. So the search starts from all commit objects, not from the refs.

use std::collections::HashSet;

use gix::objs::{FindExt, FindHeader, Kind};

use super::objects;
use crate::workspace::manifest::RepoRecord;
use crate::workspace::rules::Globs;

/// The most objects that are searched. More would delay each start by seconds.
const MAX_OBJECTS: usize = 300_000;

/// Whether any commit has a hidden path. `None` if the repository is too large or incomplete.
pub(super) fn has_hidden_path(repo: &RepoRecord, hide: &Globs) -> Option<bool> {
    let store = objects::open(repo)?;
    let ids = store.iter().ok()?.take(MAX_OBJECTS + 1).map(Result::ok);
    let ids = ids.collect::<Option<Vec<_>>>().filter(|ids| ids.len() <= MAX_OBJECTS)?;
    let (mut pending, mut buffer) = (Vec::new(), Vec::new());
    for id in ids {
        if store.try_header(&id).ok()??.kind == Kind::Commit {
            let tree = store.find_commit_iter(&id, &mut buffer).ok()?.tree_id().ok()?;
            pending.push((tree, repo.path.clone()));
        }
    }
    let mut seen = HashSet::new();
    while let Some((tree, dir)) = pending.pop() {
        for entry in store.find_tree_iter(&tree, &mut buffer).ok()? {
            let entry = entry.ok()?;
            let (path, is_dir) = (dir.join(entry.filename), entry.mode.is_tree());
            if hide.matches(&path, is_dir) {
                return Some(true);
            }
            let subtree = (entry.oid.to_owned(), path);
            if is_dir && hide.may_match_below(&subtree.1) && seen.insert(subtree.clone()) {
                pending.push(subtree);
            }
        }
        // A few trees that name each other many times have more paths than could ever be listed.
        (seen.len() <= MAX_OBJECTS).then_some(())?;
    }
    Some(false)
}
