//! The copy of the checkout, and taking its changes back.
//!
//! A workspace is a directory of the attempt's, of which the worker sees only `tree`:
//!
//! | name | holds |
//! |---|---|
//! | `tree/` | the copy, with its private git directories |
//! | `overlays/` | what the worker wrote to caches |
//! | `manifest.json` | every path of the copy as it was at the start |
//! | `kept` | the starting bytes of the files that git could not give back |
//! | `applies/` | a journal for each apply |
//! | `branched.json` | the work that has left on a branch |
//!
//! None of these records the directory's own path, so it can be moved to another attempt.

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

use std::io;
use std::path::{Path, PathBuf};

use self::manifest::{MANIFEST, Manifest, TREE};
use self::tree::Dir;
pub use self::{
    apply::{Applied, Effect, Request, Undone},
    confined::{Confined, Job, Output, Settlement},
    git::Branched,
    path::RelPath,
    review::{Change, Changes, FilePatch, HeldBack, Review},
    snapshot::{Mounts, Options, Placement, Survey},
    tree::{disk_usage, receive_tree, remove_tree, send_tree},
};
use crate::error::{Context, Error, Result};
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
        let Some(manifest) = manifest::load(&home, MANIFEST)? else { return Ok(None) };
        let tree = home.child(TREE.as_bytes()).with_context(failed)?;
        Ok(Some(Self { dir: dir.to_owned(), home, tree, manifest }))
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

    /// Removes the workspace. An apply that was interrupted is undone first.
    pub fn discard(self) -> Result<()> {
        self.abandon_apply()?;
        // Without its manifest, a workspace that is half removed is no workspace.
        remove_tree(&self.dir.join(MANIFEST))?;
        remove_tree(&self.dir)
    }
}
