//! Removes old attempts that hold no work, and what no attempt uses.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::{attempts, location};
use crate::base::{Error, Result, Span, runtime, text};
use crate::host::Host;
use crate::image;
use crate::sandbox::local::etc_copy;
use crate::store::{AttemptDir, Store};

#[derive(Default, Serialize)]
pub struct Collected {
    pub removed: Vec<String>,
    pub kept: Vec<String>,
    /// Why each was kept, by its id.
    pub reasons: BTreeMap<String, String>,
    /// Directories with a worker's files whose attempt is gone.
    pub orphans: Vec<PathBuf>,
    /// How many trees were removed from the pool.
    pub pool_trees: usize,
    pub bytes: u64,
    #[serde(skip)]
    pub images: bool,
    #[serde(skip)]
    pub warnings: Vec<Error>,
    /// Of the attempts that could be neither removed nor kept for a reason.
    #[serde(skip)]
    pub errors: Vec<Error>,
}

pub struct GcOptions {
    pub older_than: Option<Span>,
    /// Also drop work that was not applied.
    pub force: bool,
    /// Also remove the images that no kept attempt lies on, if no attempt is live.
    pub images: bool,
    pub dry_run: bool,
}

pub fn collect(store: &Store, options: &GcOptions) -> Result<Collected> {
    let mut collected = Collected::default();
    for attempt in store.all()?.iter().filter(|attempt| !attempt.is_live()) {
        let failed = collect_attempt(attempt, options, &mut collected).err();
        collected.errors.extend(failed.filter(|_| attempt.exists()));
    }
    let spare = store.pool().spare(options.force);
    collected.pool_trees = spare.len();
    collected.bytes += spare.iter().map(|slot| slot.bytes).sum::<u64>();
    if !options.dry_run {
        collected.orphans = crate::store::sweep::sweep(store, options.force)?;
        store.pool().remove(&spare)?;
        if options.force {
            etc_copy::remove_unused(store.root());
        }
    }
    if options.images && !store.unsettled()?.iter().any(AttemptDir::is_live) {
        let kept = store
            .all()?
            .into_iter()
            .filter(|attempt| !collected.removed.iter().any(|id| id == attempt.id()));
        let needed = kept.filter_map(|attempt| {
            let evidence = attempt.evidence().ok()?;
            evidence
                .image
                .filter(|_| evidence.workspace_from.is_some() || attempt.root_dir().exists())
        });
        let freed =
            image::sweep(&Host::read(store.context())?, &needed.collect(), options.dry_run)?;
        (collected.images, collected.bytes) =
            (freed.is_some(), collected.bytes + freed.unwrap_or(0));
    }
    Ok(collected)
}

fn collect_attempt(
    attempt: &AttemptDir,
    options: &GcOptions,
    collected: &mut Collected,
) -> Result<()> {
    let evidence = attempt.evidence().ok();
    let ended = evidence.and_then(|evidence| evidence.ended).unwrap_or(attempt.created());
    if options
        .older_than
        .is_some_and(|age| Timestamp::now().duration_since(ended).unsigned_abs() < age.0)
    {
        return Ok(());
    }
    // Only `rm --force` gives up on a host that cannot be reached just now.
    let is_elsewhere = location::of(attempt).files_elsewhere(attempt.id()).is_some();
    if !options.dry_run && (!options.force || is_elsewhere) {
        runtime::block_on(attempts::reconcile(attempt))?;
    }
    if let Some(reason) = (!options.force).then(|| attempt.retention()).flatten() {
        collected.kept.push(attempt.id().into());
        collected.reasons.insert(attempt.id().into(), text::escape(reason.to_string()));
        return Ok(());
    }
    let bytes = attempt.disk_usage();
    if !options.dry_run {
        collected.warnings.extend(runtime::block_on(attempts::remove(attempt, options.force))?);
    }
    collected.removed.push(attempt.id().into());
    collected.bytes += bytes;
    Ok(())
}
