//! Makes a new workspace that holds what another holds.

use std::io;
use std::path::Path;

use super::contents::{self, Contents};
use super::manifest::{KEPT, MANIFEST, MANIFEST_BACKUP, TREE};
use super::mounts::{self, Placement};
use super::open::Workspace;
use super::pool::Pool;
use super::recycle::leave_room;
use super::review::ORIGINALS;
use super::tree::{Dir, Listing, Mirror};
use super::uv;
use crate::base::{Error, Result, dirs};

fn failed(cause: io::Error) -> Error {
    Error::new("cannot copy the attempt's files")
        .because(cause)
        .remedy("if the disk is full, make room with `immure gc`")
}

impl Workspace {
    /// Copies the workspace to `dir`, for a worker who starts in `cwd`. No worker may be running in
    /// this tree. The copy has no checkpoints, and none of its work counts as taken.
    pub fn fork(mut self, dir: &Path, pool: &Pool, placement: Placement, cwd: &Path) -> Result<()> {
        dirs::create_private(dir)?;
        self.copy_to(dir, pool).map_err(failed)?;
        self.check_not_removed()?;
        let mut fork =
            Self::open(dir, &self.context)?.ok_or_else(|| Self::without_manifest(dir))?;
        fork.reopen(placement, cwd)?;
        uv::carry_over(&self.manifest, &self.tree, &fork.tree);
        Ok(())
    }

    fn copy_to(&mut self, dir: &Path, pool: &Pool) -> io::Result<()> {
        let (to, guard) = (Dir::open(dir)?, leave_room(dir));
        contents::link_packs(&self.home, &to, &|_| true)?;
        let contents = Contents::new(&to, Some(pool.contents_of(self.checkout())));
        self.unchanged.store_contents(&self.tree, &contents, &guard)?;
        self.unchanged.index_as_stored()?.store(&to, false)?;
        Mirror::copy(
            &self.tree,
            Listing::of(&self.tree, &|path| self.unchanged.contains(path))?,
            to.make(TREE.as_bytes())?,
            &guard,
        )?;
        (0..self.manifest.overlays.len())
            .try_for_each(|number| mounts::make_overlay(&to, number))?;
        // The offsets come before the pack that they point into, since a live attempt adds to both.
        for name in [ORIGINALS, KEPT, MANIFEST_BACKUP, MANIFEST] {
            match std::fs::copy(self.dir.join(name), dir.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                copied => drop(copied?),
            }
        }
        Ok(())
    }

    /// Copies a worker's home or root layer, if there is one, to the new directory `to`.
    pub fn fork_layer(from: &Path, to: &Path) -> Result<()> {
        let copy = |from: Dir| {
            dirs::create_private(to).map_err(io::Error::other)?;
            let from = from.unlocking();
            Mirror::copy(&from, Listing::of_layer(&from)?, Dir::open(to)?, &leave_room(to))
        };
        match Dir::open(from) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            opened => opened.and_then(copy).map_err(failed),
        }
    }
}
