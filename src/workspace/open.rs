//! Opens an existing workspace.

use std::io;
use std::path::{Path, PathBuf};

use super::git;
use super::index::{INDEX, Index};
use super::manifest::{self, MANIFEST, MANIFEST_BACKUP, Manifest, TREE};
use super::mounts::{Mounts, Placement};
use super::path::RelPath;
use super::tree::Dir;
use super::tree::Stamp;
use super::unchanged::Unchanged;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt};

/// A workspace that was filled.
pub struct Workspace {
    pub(super) context: Context,
    pub dir: PathBuf,
    pub home: Dir,
    pub tree: Dir,
    pub manifest: Manifest,
    pub(super) unchanged: Unchanged,
    /// The checkpoint whose tree this shows, in place of the worker's own.
    pub checkpoint: Option<u32>,
}

pub const CHECKPOINTS: &str = "checkpoints";

/// The directory with the tree and the index of a checkpoint, or else with the worker's own.
pub(super) fn state_dir(workspace: &Path, checkpoint: Option<u32>) -> PathBuf {
    checkpoint
        .map_or(workspace.into(), |number| workspace.join(CHECKPOINTS).join(number.to_string()))
}

/// Loads the index in `dir`, and checks `tree` against it.
fn find_unchanged(dir: &Dir, tree: &Dir) -> Result<Option<Unchanged>> {
    let version = || dir.stat(INDEX.as_bytes()).ok().flatten().map(|stat| Stamp::of(&stat));
    loop {
        let before = version();
        let found = Index::load(dir)?.map(|index| Unchanged::find(index, tree));
        // Files leave the tree only after a new index has said so.
        if version() == before {
            return Ok(found);
        }
    }
}

impl Workspace {
    /// Opens the workspace in `dir`. `None` if it was discarded, or its copy never ended.
    pub fn open(dir: &Path, context: &Context) -> Result<Option<Self>> {
        Self::open_at(dir, None, context)
    }

    /// Opens the workspace as it was at a checkpoint, or else as it is.
    pub fn open_at(dir: &Path, checkpoint: Option<u32>, context: &Context) -> Result<Option<Self>> {
        let failed = || format!("cannot open the workspace {}", dir.display());
        let home = match Dir::open(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(failed)?.unlocking(),
        };
        let first = manifest::load(&home, MANIFEST);
        let mut manifest: Manifest = match manifest::ignore_damage(first)? {
            Some(manifest) => manifest,
            None => match manifest::ignore_damage(manifest::load(&home, MANIFEST_BACKUP))? {
                Some(backup) => backup,
                None if dir.join(MANIFEST).exists() => return Err(Self::without_manifest(dir)),
                None => return Ok(None),
            },
        };
        let state = match Dir::open(&state_dir(dir, checkpoint)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(failed)?.unlocking(),
        };
        let tree = state.child(TREE.as_bytes()).with_context(failed)?;
        let unchanged = match manifest.is_indexed {
            true => find_unchanged(&state, &tree)?.ok_or_else(|| Self::without_manifest(dir))?,
            false => Unchanged::default(),
        };
        for (path, entry) in unchanged.entries(false) {
            manifest.entries.entry(path).or_insert(entry);
        }
        let (context, dir) = (context.clone(), dir.to_owned());
        Ok(Some(Self { context, dir, home, tree, manifest, unchanged, checkpoint }))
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
        match state_dir(&self.dir, self.checkpoint).join(TREE).exists() {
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

    /// Readies the tree for another worker, who starts in `cwd`.
    pub fn reopen(&mut self, placement: Placement, cwd: &Path) -> Result<()> {
        self.rebuild()?;
        // A worker that locked its own repository finds it as it left it.
        let _ = git::point_at_stores(&self.tree, &self.manifest.repos, placement);
        if let Some(cwd) = RelPath::default().resolve(cwd, self.checkout()) {
            // If something else stands there now, starting the worker in it fails and says so.
            let _ = self.tree.make_all(&cwd);
        }
        Ok(())
    }

    /// The mounts for another attempt, on this workspace or on a copy of it at `dir`. The last
    /// worker may have put a link on the way to a mount point, and the engine would follow it, so
    /// that overlay is dropped.
    pub fn mounts(&self, dir: &Path, placement: Placement) -> Mounts {
        let checkout = Dir::open(self.checkout()).ok();
        let is_dir = |root: &Dir, path| matches!(root.descend(path), Ok(Some(_)));
        let overlays = self.manifest.overlays.iter().enumerate().filter(|(_, path)| {
            is_dir(&self.tree, path) && checkout.as_ref().is_some_and(|root| is_dir(root, path))
        });
        let mut mounts =
            Mounts::new(dir, self.checkout(), placement, overlays, self.manifest.repos.iter());
        mounts
            .borrowed
            .retain(|store| store.source.canonicalize().is_ok_and(|now| now == store.source));
        mounts
    }
}
