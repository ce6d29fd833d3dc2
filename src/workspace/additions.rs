//! Keeps what setup commands added to a workspace, and gives it to later ones.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::manifest::TREE;
use super::path::RelPath;
use super::recycle::leave_room;
use super::snapshot::is_cache_name;
use super::tree::{Dir, Listing, MAX_DEPTH, Mirror, remove_in};
use crate::base::{Result, ResultExt, dirs};

/// Moves all that is not among the `given` paths from the workspace at `dir` to the new directory
/// `to`. No worker may be running.
pub fn take(dir: &Path, given: &BTreeSet<RelPath>, to: &Path) -> Result<()> {
    fn walk(from: &Dir, path: &RelPath, given: &BTreeSet<RelPath>, to: &Dir) -> io::Result<()> {
        for entry in from.list()?.iter().filter(|entry| entry.name != b".git") {
            let below = path.join(&entry.name);
            if !given.contains(&below) {
                from.rename_new(&entry.name, &to.make_all(path)?, &entry.name)?;
            } else if let Some(child) =
                from.try_child(&entry.name)?.filter(|_| below.names().count() < MAX_DEPTH)
            {
                walk(&child, &below, given, to)?;
            }
        }
        Ok(())
    }
    dirs::create_private(to)?;
    let moved = || {
        walk(&Dir::open(&dir.join(TREE))?.unlocking(), &RelPath::default(), given, &Dir::open(to)?)
    };
    moved().context("cannot keep what the setup added to the workspace")?;
    // Only an empty directory goes.
    let _ = std::fs::remove_dir(to);
    Ok(())
}

/// Copies what [`take`] kept into the workspace at `dir`. The checkout's own files stay, but its
/// caches were made for the host, and give way.
pub fn restore(from: &Path, dir: &Path) -> Result<()> {
    /// Collects the paths that `tree` has already, and must keep.
    fn walk(
        from: &Dir,
        tree: &Dir,
        path: &RelPath,
        taken: &mut BTreeSet<RelPath>,
    ) -> io::Result<()> {
        for entry in from.list()? {
            let (name, below) = (&entry.name, path.join(&entry.name));
            match (from.try_child(name)?, tree.try_child(name)?) {
                (Some(_), Some(_)) if is_cache_name(name) => remove_in(tree, name)?,
                (Some(from), Some(tree)) if below.names().count() < MAX_DEPTH => {
                    walk(&from, &tree, &below, taken)?
                }
                _ => taken.extend(tree.stat(name)?.map(|_| below)),
            }
        }
        Ok(())
    }
    let copy = || {
        let (from, tree, mut taken) =
            (Dir::open(from)?, Dir::open(&dir.join(TREE))?, BTreeSet::new());
        walk(&from, &tree, &RelPath::default(), &mut taken)?;
        let listing =
            Listing::of(&from, &|path| path.lineage().any(|above| taken.contains(above)))?;
        Mirror::copy(&from, listing, tree, &leave_room(dir))
    };
    copy().context("cannot give the workspace what the setup added")
}
