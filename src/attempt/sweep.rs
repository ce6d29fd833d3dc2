//! Removes what no listed attempt uses: the remains of a crash, and the inits of other versions.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::store::{ATTEMPTS, HOMES, Marker, WORKSPACES};
use super::stored::{EVIDENCE, REMOVED};
use super::{Evidence, Store, Stored};
use crate::error::Result;
use crate::workspace::remove_tree;

/// Anything this young may belong to an attempt that is about to be listed.
const NEWBORN: Duration = Duration::from_secs(60);

/// Returns the directories that it kept because they may hold a worker's files. With `force`
/// there are none.
pub fn sweep(store: &Store, force: bool) -> Result<Vec<PathBuf>> {
    // Listed before the attempts: a workspace is made only after its attempt's marker.
    let files = [WORKSPACES, HOMES].map(|kind| entries(&store.root().join(kind))).concat();
    let all = store.all()?;
    let listed: HashSet<_> = all.iter().map(Stored::dir).collect();
    let mut used: HashSet<_> = all.iter().map(|stored| stored.marker().workspace.clone()).collect();
    let mut kept = Vec::new();
    for dir in entries(&store.root().join(ATTEMPTS)) {
        let is_free = || File::open(&dir).is_ok_and(|dir| dir.try_lock().is_ok());
        if listed.contains(&dir) || !is_old(&dir) || !is_free() {
            continue;
        }
        let unlisted = read_unlisted(store, &dir).filter(|_| !force);
        match unlisted.filter(|stored| !used.contains(&stored.marker().workspace)) {
            // Its marker was lost.
            Some(stored) if stored.files().iter().any(|part| part.exists()) => {
                store.list_as_live(stored.marker())?;
                used.insert(stored.marker().workspace.clone());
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
    all.iter().filter(|stored| !stored.exists()).try_for_each(|stored| stored.erase(&[]))?;
    let own = crate::init::path(store.root());
    if let (Some(inits), true) = (own.parent(), store.unsettled()?.is_empty()) {
        let others = entries(inits).into_iter().filter(|init| *init != own && is_old(init));
        others.into_iter().try_for_each(|init| remove_tree(&init))?;
    }
    Ok(kept)
}

fn read_unlisted(store: &Store, dir: &Path) -> Option<Stored> {
    let evidence: Evidence = serde_json::from_slice(&fs::read(dir.join(EVIDENCE)).ok()?).ok()?;
    evidence.resumed_by.is_none().then(|| Stored::new(store.clone(), Marker::of(&evidence)))
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn is_old(path: &Path) -> bool {
    let age = || path.symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
    age() > Some(NEWBORN)
}
