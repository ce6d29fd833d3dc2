//! The copy of the checkout, and taking its changes back.
//!
//! A workspace is a directory, of which the worker sees only `tree`:
//!
//! | name | holds |
//! |---|---|
//! | `tree/` | the copy, with its private git directories |
//! | `overlays/` | what the worker wrote to caches |
//! | `manifest.json` | every path of the copy as it was at the start |
//! | `manifest.backup.json` | a copy of it, made at settlement |
//! | `kept` | the starting bytes of changed files, and of those that git could not give back |
//! | `originals.json` | where in `kept` the bytes are that were added at settlement |
//! | `applies/` | a journal for each apply |
//! | `branched.json` | the work that has left on a branch |
//!
//! None of these records the directory's own path, so it can be moved.

mod apply;
mod confined;
mod git;
pub mod hidden;
mod manifest;
mod path;
mod review;
mod rules;
mod snapshot;
#[cfg(test)]
mod tests;
mod tree;
mod untaken;

use std::io;
use std::path::{Path, PathBuf};

use self::manifest::{MANIFEST, MANIFEST_BACKUP, Manifest, TREE};
use self::tree::Dir;
pub use self::{
    apply::{Applied, Effect, Request, Undone, has_open_journal, has_staging_directory},
    confined::{Confined, Job, Output, Settlement},
    git::Branched,
    path::RelPath,
    review::{Change, FilePatch, HeldBack, Omission, Review},
    snapshot::{Mounts, Options, Placement, Survey},
    tree::{disk_usage, disk_usage_since, receive_tree, remove_tree, send_tree, survey_home},
    untaken::{Changes, Untaken},
};
use crate::error::{Context, Error, ErrorKind, Result};
pub use crate::host::checkout::Checkout;

/// How the directory begins in which an apply prepares files, at the top of the checkout.
const STAGING: &str = ".immure-apply-";

/// A workspace that was filled.
pub struct Workspace {
    dir: PathBuf,
    home: Dir,
    tree: Dir,
    manifest: Manifest,
}

impl Workspace {
    /// `None` if there is none: it was discarded, or its copy never ended.
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let failed = || format!("cannot open the workspace {}", dir.display());
        let home = match Dir::open(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(failed)?.unlocking(),
        };
        let first = manifest::load(&home, MANIFEST);
        let manifest = match manifest::ignore_damage(first)? {
            Some(manifest) => manifest,
            None => match manifest::ignore_damage(manifest::load(&home, MANIFEST_BACKUP))? {
                Some(backup) => backup,
                None if dir.join(MANIFEST).exists() => return Err(Self::without_manifest(dir)),
                None => return Ok(None),
            },
        };
        let tree = home.child(TREE.as_bytes()).with_context(failed)?;
        Ok(Some(Self { dir: dir.to_owned(), home, tree, manifest }))
    }

    /// The error for a filled workspace whose manifest is lost.
    pub fn without_manifest(dir: &Path) -> Error {
        ErrorKind::Damaged
            .error("cannot tell what the worker changed")
            .because("the workspace's manifest is damaged or missing")
            .remedy(format!("copy the worker's files from {}", dir.join(TREE).display()))
    }

    /// Fails if the workspace was removed since it was opened. What was read may then be partial.
    pub fn check_not_removed(&self) -> Result<()> {
        match self.dir.join(TREE).exists() {
            true => Ok(()),
            false => Err(ErrorKind::NotFound.error("the workspace was removed while it was read")),
        }
    }

    /// The root of the checkout that this is a copy of.
    pub fn checkout(&self) -> &Path {
        self.manifest.checkout.as_path()
    }

    fn open_checkout(&self) -> Result<Dir> {
        Dir::open(self.checkout()).map_err(|cause| {
            Error::new(format!("cannot open the checkout {}", self.checkout().display()))
                .because(cause)
                .remedy("move it back, or take the work as a patch from `immure diff`")
        })
    }

    /// The mounts for another attempt, which starts in `cwd`. The last worker may have put a link
    /// on the way to a mount point, and the engine would follow it, so that overlay is dropped.
    pub fn mounts(&self, placement: Placement, cwd: &Path) -> Result<Mounts> {
        let checkout = Dir::open(self.checkout()).ok();
        let is_dir = |root: &Dir, path| matches!(root.descend(path), Ok(Some(_)));
        let overlays = self.manifest.overlays.iter().enumerate().filter(|(_, path)| {
            is_dir(&self.tree, path) && checkout.as_ref().is_some_and(|root| is_dir(root, path))
        });
        // A worker that locked its own repository finds it as it left it.
        let _ = git::point_at_stores(&self.tree, &self.manifest.repos, placement);
        if let Some(cwd) = RelPath::default().resolve(cwd, self.checkout()) {
            // If something else stands there now, starting the worker in it fails and says so.
            let _ = self.tree.make_all(&cwd);
        }
        let repos = self.manifest.repos.iter();
        let mut mounts = Mounts::new(&self.dir, self.checkout(), placement, overlays, repos);
        mounts
            .borrowed
            .retain(|store| store.source.canonicalize().is_ok_and(|now| now == store.source));
        Ok(mounts)
    }
}
