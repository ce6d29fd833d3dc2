//! Removes what no listed attempt uses: the remains of a crash, and the inits of other versions.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::attempt::{AttemptDir, EVIDENCE, REMOVED};
use super::root::{ATTEMPTS, HOMES, Marker, ROOTS, Store, WORKSPACES};
use crate::base::Result;
use crate::base::dirs::entries;
use crate::record::Evidence;
use crate::workspace::remove_tree;

/// A younger directory may belong to an attempt that is about to be listed.
const MIN_ORPHAN_AGE: Duration = Duration::from_secs(60);

/// Removes them. Returns the directories that it kept because they may hold a worker's files.
/// With `force` there are none.
pub fn sweep(store: &Store, force: bool) -> Result<Vec<PathBuf>> {
    // Listed before the attempts: a workspace is made only after its attempt's marker.
    let files = [WORKSPACES, HOMES, ROOTS].map(|kind| entries(&store.root().join(kind))).concat();
    let all = store.all()?;
    let listed: HashSet<_> = all.iter().map(AttemptDir::dir).collect();
    let mut used: HashSet<_> =
        all.iter().map(|attempt| attempt.marker().workspace.clone()).collect();
    let mut kept = Vec::new();
    for dir in entries(&store.root().join(ATTEMPTS)) {
        let is_free = || File::open(&dir).is_ok_and(|dir| dir.try_lock().is_ok());
        if listed.contains(&dir) || !is_old(&dir) || !is_free() {
            continue;
        }
        let unlisted = read_unlisted(store, &dir).filter(|_| !force);
        match unlisted.filter(|attempt| !used.contains(&attempt.marker().workspace)) {
            // Its marker was lost.
            Some(attempt) if attempt.files().iter().any(|part| part.exists()) => {
                store.list_as_live(attempt.marker())?;
                used.insert(attempt.marker().workspace.clone());
            }
            // Release 0.1 kept the worker's files here.
            _ if !force && dir.join("workspace").exists() => kept.push(dir),
            _ => remove_tree(&dir)?,
        }
    }
    for dir in files {
        if dir.file_name().and_then(OsStr::to_str).is_some_and(|id| used.contains(id)) {
            continue;
        } else if force || dir.extension() == Some(REMOVED.as_ref()) {
            remove_tree(&dir)?;
        } else if dir.exists() {
            kept.push(dir);
        }
    }
    all.iter().filter(|attempt| !attempt.exists()).try_for_each(|attempt| attempt.erase(&[]))?;
    let own = crate::init::path(store.root());
    if let (Some(inits), true) = (own.parent(), store.unsettled()?.is_empty()) {
        let others = entries(inits).into_iter().filter(|init| *init != own && is_old(init));
        others.into_iter().try_for_each(|init| remove_tree(&init))?;
    }
    Ok(kept)
}

fn read_unlisted(store: &Store, dir: &Path) -> Option<AttemptDir> {
    let evidence: Evidence = serde_json::from_slice(&fs::read(dir.join(EVIDENCE)).ok()?).ok()?;
    evidence.resumed_by.is_none().then(|| AttemptDir::new(store.clone(), Marker::of(&evidence)))
}

fn is_old(path: &Path) -> bool {
    let age = || path.symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
    age() > Some(MIN_ORPHAN_AGE)
}
