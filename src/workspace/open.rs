//! Opens an existing workspace.

use std::io;
use std::path::{Path, PathBuf};

use super::git;
use super::manifest::{self, MANIFEST, MANIFEST_BACKUP, Manifest, TREE};
use super::mounts::{Mounts, Placement};
use super::path::RelPath;
use super::tree::Dir;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt};

/// A workspace that was filled.
pub struct Workspace {
    pub(super) context: Context,
    pub dir: PathBuf,
    pub home: Dir,
    pub tree: Dir,
    pub manifest: Manifest,
}

impl Workspace {
    /// Opens the workspace in `dir`. `None` if it was discarded, or its copy never ended.
    pub fn open(dir: &Path, context: &Context) -> Result<Option<Self>> {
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
        Ok(Some(Self { context: context.clone(), dir: dir.to_owned(), home, tree, manifest }))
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

    pub(super) fn open_checkout(&self) -> Result<Dir> {
        Dir::open(self.checkout()).map_err(|cause| {
            ErrorKind::NotFound
                .error(format!("cannot open the checkout {}", self.checkout().display()))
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
