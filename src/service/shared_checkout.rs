//! One copy of the checkout, of which each attempt of a batch gets a fork.
//!
//! So the checkout is read once, and an edit to it during the batch reaches no task.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::base::{ErrorKind, Result, ResultExt, lock};
use crate::remote::snapshots;
use crate::sandbox::WorkspaceCopy;
use crate::sandbox::spec::PackedTree;
use crate::store::Store;
use crate::workspace::{self, Mounts, Options, Placement, RelPath, Workspace};

pub struct SharedCheckout {
    dir: PathBuf,
    /// By what was included, since an agent's tasks also get its instruction files.
    copies: Mutex<HashMap<Vec<String>, (PathBuf, Findings)>>,
}

/// What a scan of the checkout has to tell each attempt.
#[derive(Clone, Default)]
pub struct Findings {
    pub notes: Vec<String>,
    pub gaps: Vec<String>,
    pub secrets: Vec<RelPath>,
    pub packed: Option<PackedTree>,
}

impl SharedCheckout {
    /// Takes the directory `dir`, and removes what a killed batch left there.
    #[cfg(feature = "cli")]
    pub fn new(dir: PathBuf) -> Result<Self> {
        workspace::remove_tree(&dir).map(|()| Self { dir, copies: Mutex::default() })
    }

    /// Plans a workspace at `to`, for a worker who starts in `cwd`. The first call has `copy_to`
    /// copy the checkout to the directory that it is given.
    pub fn fork(
        &self,
        (to, cwd): (&Path, &Path),
        options: &Options,
        store: &Store,
        copy_to: impl FnOnce(&Path) -> Result<(Mounts, WorkspaceCopy, Findings)>,
    ) -> Result<(Mounts, WorkspaceCopy, Findings)> {
        let (placement, pool) = (options.placement, store.pool());
        let open = |dir: &Path| {
            let removed =
                || ErrorKind::NotFound.error("the batch's copy of the checkout was removed");
            Workspace::open(dir, store.context())?.ok_or_else(removed)
        };
        let mut copies = lock(&self.copies);
        if !copies.contains_key(&options.include) {
            let dir = self.dir.join(copies.len().to_string());
            let (first, packed) = (dir.with_extension("first"), dir.with_extension("packed"));
            [&dir, &first].into_iter().try_for_each(|left| workspace::remove_tree(left))?;
            let (_, mut copy, mut findings) = copy_to(&first)?;
            copy.begin().and_then(|()| copy.finish())?;
            // A fork has its contents in packs, which each further fork shares by hard links.
            open(&first)?.fork(&dir, &pool, placement, cwd)?;
            workspace::remove_tree(&first)?;
            if placement == Placement::Portable {
                let file = File::create(&packed).context("cannot pack the checkout")?;
                let sha256 = snapshots::pack(&dir.join("tree"), &file)?;
                findings.packed = Some(PackedTree { path: packed, sha256 });
            }
            copies.insert(options.include.clone(), (dir, findings));
        }
        let (dir, findings) = copies[&options.include].clone();
        drop(copies);
        let (origin, to, cwd) = (open(&dir)?, to.to_owned(), cwd.to_owned());
        let mounts = origin.mounts(&to, placement);
        let copy = WorkspaceCopy::default().after(move || origin.fork(&to, &pool, placement, &cwd));
        Ok((mounts, copy, findings))
    }
}

impl Drop for SharedCheckout {
    fn drop(&mut self) {
        let _ = workspace::remove_tree(&self.dir);
    }
}
