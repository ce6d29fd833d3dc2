//! The methods for checkpoints, and for reading and taking a worker's changes.
//!
//! Paths start at the top of the checkout. The worker chose them, and bytes that are not UTF-8 are
//! replaced.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{Call, Target};
use super::message::Bytes;
use crate::base::Result;
use crate::service::changes::{self, ChangedPath};
use crate::service::review;
use crate::store::AttemptDir;
use crate::workspace::{ApplyRequest, Checkpoint, HeldBack, RelPath};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AtCheckpoint {
    sandbox: String,
    /// The default is the files as they are now.
    checkpoint: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    sandbox: String,
    /// If the attempt is live, the default is a new one.
    checkpoint: Option<u32>,
    /// Only the changes at or below these. Naming a held-back path exactly releases it.
    paths: Option<Vec<PathBuf>>,
    /// Goes on despite conflicts, and marks them in the files. Otherwise a conflict is an error.
    #[serde(default)]
    conflict_markers: bool,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Branch {
    sandbox: String,
    /// If the attempt is live, the default is a new one.
    checkpoint: Option<u32>,
    name: String,
    /// Signs the commits on the host.
    #[serde(default)]
    sign: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct CheckpointInfo {
    number: u32,
    created: Timestamp,
    automatic: bool,
    /// How many paths differ from the start.
    files: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Change {
    path: String,
    /// `added`, `modified`, `deleted` or `replaced`.
    status: &'static str,
    /// In git's format. Null for what a patch cannot carry, and beyond 256 MiB in all.
    patch: Option<Bytes>,
    /// Why `apply` leaves it out unless it is named.
    held_back: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Applied {
    changed: Vec<String>,
    held_back: Vec<String>,
    conflicts: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Undone {
    restored: Vec<String>,
    /// Paths that were edited after an interrupted apply, and stay as they are.
    left: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Branched {
    tip: String,
    /// Paths in the commits that `apply` would hold back.
    held_back: Vec<String>,
    /// Changes that the branch does not have.
    uncommitted: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Fetched {
    /// The commit of each ref, by its name in the checkout.
    refs: std::collections::BTreeMap<String, String>,
    /// Paths in the commits that `apply` would hold back.
    held_back: Vec<String>,
}

pub async fn checkpoint(call: Call, Target { sandbox }: Target) -> Result<CheckpointInfo> {
    call.find(&sandbox)?.checkpoint().await.map(Into::into)
}

pub async fn checkpoints(call: Call, Target { sandbox }: Target) -> Result<Vec<CheckpointInfo>> {
    let list = |attempt: &AttemptDir| {
        attempt.refuse_if_resumed().and_then(|()| Checkpoint::list(&attempt.workspace_dir()))
    };
    Ok(call.blocking(&sandbox, list).await?.into_iter().map(Into::into).collect())
}

pub async fn diff(call: Call, params: AtCheckpoint) -> Result<Vec<Change>> {
    let found = call.blocking(&params.sandbox, move |it| changes::diff(it, params.checkpoint));
    let change = |ChangedPath { path, status, patch, held_back }| Change {
        path: path.to_string_lossy().into(),
        status,
        patch: patch.map(Bytes),
        held_back,
    };
    Ok(found.await?.into_iter().map(change).collect())
}

pub async fn apply(call: Call, params: Apply) -> Result<Applied> {
    let Apply { sandbox, checkpoint, paths, conflict_markers: markers, dry_run } = params;
    let checkpoint = freeze(&call, &sandbox, checkpoint).await?;
    let how = ApplyRequest { markers, dry_run, ..ApplyRequest::default() };
    let applied =
        call.blocking(&sandbox, move |it| changes::apply(it, checkpoint, paths.as_deref(), how));
    let applied = applied.await?;
    Ok(Applied {
        changed: applied.effects.iter().map(|effect| path_text(&effect.path)).collect(),
        held_back: held(&applied.held),
        conflicts: applied.conflicts.iter().map(|conflict| path_text(&conflict.path)).collect(),
    })
}

pub async fn undo(call: Call, Target { sandbox }: Target) -> Result<Undone> {
    let undone = call.blocking(&sandbox, changes::undo).await?;
    let [restored, left] =
        [undone.restored, undone.left].map(|paths| paths.iter().map(path_text).collect());
    Ok(Undone { restored, left })
}

pub async fn branch(call: Call, params: Branch) -> Result<Branched> {
    let Branch { sandbox, checkpoint, name, sign } = params;
    let checkpoint = freeze(&call, &sandbox, checkpoint).await?;
    let made = call.blocking(&sandbox, move |it| changes::branch(it, checkpoint, &name, sign));
    let made = made.await?;
    let uncommitted = made.uncommitted.iter().map(path_text).collect();
    Ok(Branched { tip: made.tip, held_back: held(&made.held), uncommitted })
}

pub async fn fetch(call: Call, params: AtCheckpoint) -> Result<Fetched> {
    let fetched = call.blocking(&params.sandbox, move |it| review::fetch(it, params.checkpoint));
    let fetched = fetched.await?;
    let refs = fetched.refs.into_iter().map(|one| (one.name, one.id)).collect();
    Ok(Fetched { refs, held_back: held(&fetched.held) })
}

pub fn path_text(path: &RelPath) -> String {
    path.as_path().to_string_lossy().into()
}

/// Takes a checkpoint if none is named and the attempt is live.
async fn freeze(call: &Call, sandbox: &str, named: Option<u32>) -> Result<Option<u32>> {
    match call.find(sandbox)? {
        attempt if named.is_none() && attempt.is_live() => {
            Ok(Some(attempt.checkpoint().await?.number))
        }
        _ => Ok(named),
    }
}

fn held(paths: &[HeldBack]) -> Vec<String> {
    paths.iter().map(|held| path_text(&held.path)).collect()
}

impl From<Checkpoint> for CheckpointInfo {
    fn from(Checkpoint { number, created, automatic, files, .. }: Checkpoint) -> Self {
        Self { number, created, automatic, files }
    }
}
