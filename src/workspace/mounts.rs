//! What an engine must mount to show the workspace.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::manifest::{RepoRecord, TREE};
use super::path::RelPath;
use super::tree::Dir;

/// Where borrowed stores appear inside. Their host paths lie in the private git directory.
const BORROWED: &str = "/immure/git";
const OVERLAYS: &str = "overlays";

/// How the tree reaches the worker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// Mounted at the checkout's path.
    #[default]
    Mounted,
    /// Used where it lies, by an engine that cannot mount. Caches are copied.
    InPlace,
    /// Sent to another host. It holds its own objects, and no caches unless they are to be copied.
    Portable,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mounts {
    /// To be shown writable at `target`.
    pub tree: PathBuf,
    pub target: PathBuf,
    pub caches: Vec<Cache>,
    pub borrowed: Vec<Borrowed>,
}

/// A writable overlay on a directory of the checkout.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cache {
    pub lower: PathBuf,
    pub upper: PathBuf,
    pub work: PathBuf,
    pub target: PathBuf,
}

/// A store of objects to be shown read-only.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Borrowed {
    pub source: PathBuf,
    pub target: PathBuf,
}

impl Mounts {
    /// Shows the tree at `target`, in place of the checkout's own path.
    pub fn move_to(&mut self, target: &Path) {
        for cache in &mut self.caches {
            cache.target =
                target.join(cache.target.strip_prefix(&self.target).unwrap_or(&cache.target));
        }
        self.target = target.components().collect();
    }

    pub(in crate::workspace) fn new<'a>(
        dir: &Path,
        checkout: &Path,
        placement: Placement,
        overlays: impl Iterator<Item = (usize, &'a RelPath)>,
        repos: impl Iterator<Item = &'a RepoRecord>,
    ) -> Self {
        let tree = dir.join(TREE);
        let mounted = placement == Placement::Mounted;
        let cache = |(number, path): (usize, &RelPath)| Cache {
            lower: path.under(checkout),
            upper: dir.join(OVERLAYS).join(format!("{number}.upper")),
            work: dir.join(OVERLAYS).join(format!("{number}.work")),
            target: path.under(checkout),
        };
        let mut borrowed: Vec<Borrowed> = Vec::new();
        for (number, repo) in repos.enumerate().filter(|(_, repo)| repo.borrows) {
            // Git LFS looks for its objects beside those of an alternate.
            let lfs = (repo.lfs.iter())
                .map(|lfs| borrow(lfs.as_path(), format!("{number}/lfs/objects"), placement));
            for store in borrowed_stores(number, repo, placement).into_iter().chain(lfs) {
                if !borrowed.contains(&store) {
                    borrowed.push(store);
                }
            }
        }
        Self {
            target: if mounted { checkout.to_owned() } else { tree.clone() },
            tree,
            caches: overlays.filter(|_| mounted).map(cache).collect(),
            borrowed,
        }
    }
}

/// The object stores of the repository with this number. Alternates keep their host paths, by
/// which the first store names them.
pub fn borrowed_stores(number: usize, repo: &RepoRecord, placement: Placement) -> Vec<Borrowed> {
    let mut stores = repo.stores.iter().map(|store| store.as_path());
    let first = stores.next().map(|store| borrow(store, format!("{number}/objects"), placement));
    let alternates = stores.map(|store| Borrowed { source: store.into(), target: store.into() });
    first.into_iter().chain(alternates).collect()
}

fn borrow(source: &Path, inside: String, placement: Placement) -> Borrowed {
    let target = match placement {
        Placement::Mounted => Path::new(BORROWED).join(inside),
        _ => source.to_owned(),
    };
    Borrowed { source: source.to_owned(), target }
}

pub(super) fn make_overlay(dir: &Dir, number: usize) -> io::Result<()> {
    let overlays = dir.make(OVERLAYS.as_bytes())?;
    overlays.make(format!("{number}.upper").as_bytes())?;
    overlays.make(format!("{number}.work").as_bytes()).map(drop)
}

/// The directories of the workspace at `dir` that its worker writes to.
pub fn writable_dirs(dir: &Path) -> Vec<PathBuf> {
    vec![dir.join(TREE), dir.join(OVERLAYS)]
}
