//! Records a live worker's tree, home and root layer at one moment.
//!
//! Most is copied while the worker runs. It is paused only for a second look, and for the files
//! that have changed since the first.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::manifest::{self, TREE, VERSION};
use super::open::{CHECKPOINTS, Workspace, state_dir};
use super::pool::Pool;
use super::recycle::leave_room;
use super::tree::numbered;
use super::tree::{Dir, Listing, Mirror, WriteGuard, remove_in, remove_tree};
use super::unchanged::Unchanged;
use super::uv;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, dirs};

pub(super) const HOME: &str = "home";
const ROOT: &str = "root";
const RECORD: &str = "checkpoint.json";
/// The name of a checkpoint until it is whole, and once its removal has begun.
const PARTIAL: &str = "partial";
/// Older automatic checkpoints are removed. Those that were asked for all stay.
const MAX_AUTOMATIC: usize = 24;
/// The most that the automatic ones before the newest may have written, in all.
const MAX_AUTOMATIC_BYTES: u64 = 2 << 30;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: u32,
    pub number: u32,
    pub created: Timestamp,
    pub automatic: bool,
    /// How many paths differ from the start.
    pub files: u64,
    /// What it wrote, beside the files that it shares with the one before.
    pub bytes: u64,
    /// How long the worker was paused.
    pub paused_us: u64,
}

impl Checkpoint {
    /// The checkpoints of the workspace in `dir`, oldest first. Damaged ones are left out.
    pub fn list(dir: &Path) -> Result<Vec<Self>> {
        let load = |number| match Dir::open(&state_dir(dir, Some(number))) {
            Ok(dir) => manifest::ignore_damage(manifest::load(&dir, RECORD)).transpose(),
            Err(_) => None,
        };
        numbers(dir).into_iter().filter_map(load).collect()
    }

    /// Whether the workspace in `dir` has any.
    pub fn exists_in(dir: &Path) -> bool {
        !numbers(dir).is_empty()
    }
}

fn numbers(workspace: &Path) -> Vec<u32> {
    let names =
        Dir::open(&workspace.join(CHECKPOINTS)).and_then(|dir| dir.list()).unwrap_or_default();
    numbered(&names)
}

impl Workspace {
    /// A number that is larger for each later state of the tree. The worker's own tree comes after
    /// every checkpoint so far.
    pub(super) fn epoch(&self) -> u64 {
        match self.checkpoint {
            Some(number) => u64::from(number) * 2,
            None => numbers(&self.dir).last().map_or(0, |last| u64::from(*last) * 2 + 1),
        }
    }

    /// The worker's home as it was at this checkpoint.
    pub fn home_at_checkpoint(&self) -> Option<PathBuf> {
        self.checkpoint.map(|_| state_dir(&self.dir, self.checkpoint).join(HOME))
    }

    /// The worker's root layer as it was at this checkpoint. It is absent if the root was read-only.
    pub fn root_at_checkpoint(&self) -> Option<PathBuf> {
        self.checkpoint.map(|_| state_dir(&self.dir, self.checkpoint).join(ROOT))
    }
}

/// Takes the checkpoints of one attempt.
pub struct Checkpointer {
    context: Context,
    pool: Pool,
    workspace: PathBuf,
    home: PathBuf,
    root: PathBuf,
    /// The file system's clock when the last one was taken, or else when the worker started.
    since: Option<i64>,
    /// The directories of the last one, whose unchanged files the next one shares.
    last: Option<Vec<Mirror>>,
    /// How long the worker was paused, if its files were fetched from another host.
    pub paused_elsewhere: Option<Duration>,
}

impl Checkpointer {
    pub fn new(context: Context, pool: Pool, [workspace, home, root]: [PathBuf; 3]) -> Self {
        Self {
            context,
            pool,
            workspace,
            home,
            root,
            since: None,
            last: None,
            paused_elsewhere: None,
        }
    }

    /// Notes that the worker starts now, so that only what it does counts as a change.
    pub fn start(&mut self) {
        self.since = Dir::open(&self.workspace).and_then(|dir| dir.clock()).ok();
    }

    /// Takes a checkpoint. An `automatic` one is skipped if nothing has changed. The worker must
    /// stay paused while the result of `pause` lives, and `is_ending` makes this give up.
    pub fn take<P>(
        &mut self,
        automatic: bool,
        pause: impl FnOnce() -> io::Result<P>,
        is_ending: &(dyn Fn() -> bool + Sync),
    ) -> Result<Option<Checkpoint>> {
        if is_ending() {
            return Err(ErrorKind::WrongState.error("the attempt is ending"));
        }
        let gone = || ErrorKind::NotFound.error("the workspace was removed");
        let mut workspace = Workspace::open(&self.workspace, &self.context)?.ok_or_else(gone)?;
        let (dir, partial) =
            (self.workspace.clone(), self.workspace.join(CHECKPOINTS).join(PARTIAL));
        let (has_room, written) = (leave_room(&dir), AtomicU64::new(0));
        // The timer must not use up the space that the worker needs.
        let spared = dirs::space(&dir)
            .filter(|_| automatic)
            .map_or(0, |(_, total)| MAX_AUTOMATIC_BYTES.min(total / 20));
        let guard = |bytes| {
            written.fetch_add(bytes, Relaxed);
            if is_ending() {
                Err(io::Error::other("the attempt is ending"))
            } else {
                has_room(bytes + spared)
            }
        };
        let copied = self.copy(&mut workspace, automatic, pause, &guard).map_err(|cause| {
            let _ = remove_tree(&partial);
            match cause.kind() {
                io::ErrorKind::StorageFull => Error::new("cannot take a checkpoint")
                    .because(cause)
                    .remedy("make room with `immure gc`"),
                _ => Error::new("cannot take a checkpoint").because(cause),
            }
        })?;
        let Some(mut checkpoint) = copied else { return Ok(None) };

        let failed = "cannot record the checkpoint";
        let whole = state_dir(&dir, Some(checkpoint.number));
        std::fs::rename(&partial, &whole).context(failed)?;
        let taken =
            Workspace::open_at(&dir, Some(checkpoint.number), &self.context)?.ok_or_else(gone)?;
        let review = taken.review(&[])?;
        review.keep_originals().context(failed)?;
        (checkpoint.files, checkpoint.bytes) =
            (review.changes().count() as u64, written.into_inner());
        Dir::open(&whole)
            .and_then(|whole| manifest::store(&whole, RECORD, &checkpoint, false))
            .context(failed)?;

        let mut bytes = 0;
        let automatic = Checkpoint::list(&dir)?.into_iter().rev().filter(|one| one.automatic);
        for (age, old) in automatic.enumerate().skip(1) {
            bytes += old.bytes;
            if age < MAX_AUTOMATIC && bytes <= MAX_AUTOMATIC_BYTES {
                continue;
            }
            std::fs::rename(state_dir(&dir, Some(old.number)), &partial).context(failed)?;
            remove_tree(&partial)?;
        }
        Ok(Some(checkpoint))
    }

    fn copy<P>(
        &mut self,
        workspace: &mut Workspace,
        automatic: bool,
        pause: impl FnOnce() -> io::Result<P>,
        guard: WriteGuard,
    ) -> io::Result<Option<Checkpoint>> {
        let Workspace { home: own, tree, unchanged, manifest, .. } = workspace;
        let mut parts = vec![(TREE, self.workspace.join(TREE)), (HOME, self.home.clone())];
        parts.extend(self.root.exists().then(|| (ROOT, self.root.clone())));
        let open = || parts.iter().map(|(_, path)| Dir::open(path)).collect::<io::Result<Vec<_>>>();
        let list = |dirs: &[Dir], unchanged: &Unchanged| {
            let tree = Listing::of(&dirs[0], &|path| unchanged.contains(path));
            let tree = tree.map(|listing| listing.never_share(uv::is_per_copy));
            [tree]
                .into_iter()
                .chain(dirs[1..].iter().map(Listing::of_layer))
                .collect::<io::Result<Vec<_>>>()
        };
        let running = open()?;
        let early = list(&running, unchanged)?;
        if automatic
            && !early.iter().any(|listing| listing.has_change_since(self.since.unwrap_or(i64::MIN)))
        {
            return Ok(None);
        }

        let all = own.make(CHECKPOINTS.as_bytes())?;
        remove_in(&all, PARTIAL.as_bytes())?;
        let dir = all.make(PARTIAL.as_bytes())?;
        let mirrors = parts.iter().map(|(name, _)| dir.make(name.as_bytes()).map(Mirror::new));
        let mut mirrors = mirrors.collect::<io::Result<Vec<_>>>()?;
        let mut update = |sources: &[Dir], listings: &[Listing]| {
            let earlier = |at: usize| self.last.as_ref()?.get(at);
            (0..sources.len()).try_for_each(|at| {
                mirrors[at].update(&sources[at], &listings[at], earlier(at), guard)
            })
        };
        let contents = Contents::new(own, Some(self.pool.contents_of(manifest.checkout.as_path())));
        if unchanged.store_contents(tree, &contents, guard)? {
            contents.publish()?;
            unchanged.index.store(own, false)?;
        }
        update(&running, &early)?;

        let (began, paused) = (Instant::now(), pause()?);
        let (created, sources) =
            (Timestamp::now(), Vec::from_iter(open()?.into_iter().map(Dir::unlocking)));
        let mut unchanged = Unchanged::find(std::mem::take(&mut unchanged.index), tree);
        let listings = list(&sources, &unchanged)?;
        let updated = unchanged
            .store_contents(tree, &contents, guard)
            .and_then(|_| update(&sources, &listings));
        listings.iter().zip(&sources).for_each(|(listing, source)| listing.lock_again(source));
        // An attempt that began to end was not paused all the while.
        updated.and_then(|()| guard(0))?;
        uv::carry_over(manifest, tree, &mirrors[0].root);
        let clock = own.clock()?;
        drop(paused);
        let paused_us = self.paused_elsewhere.unwrap_or(began.elapsed()).as_micros() as u64;

        mirrors.iter().try_for_each(Mirror::finish)?;
        unchanged.index_as_stored()?.store(&dir, true)?;
        (self.since, self.last) = (Some(clock), Some(mirrors));
        let number = numbers(&self.workspace).last().map_or(1, |last| last + 1);
        Ok(Some(Checkpoint {
            version: VERSION,
            number,
            created,
            automatic,
            files: 0,
            bytes: 0,
            paused_us,
        }))
    }
}
