//! The state directory, and the marker files that list the attempts in it.
//!
//! Each attempt has a directory under `attempts/`, and an empty marker whose name says when, where
//! and as what it was made. The marker moves from `live/` to `done/` at settlement, so finding and
//! listing read no record that they do not show.
//!
//! The worker's files lie apart, under `workspaces/`, `homes/` and `roots/`, by the id of the first attempt
//! in a chain of resumes. The newest attempt of the chain owns them. So making the marker is the
//! one step by which a resume takes effect.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::base::dirs::checkout_key;
use crate::base::{Context, Result, ResultExt};
use crate::host;
use crate::record::Evidence;
use crate::sandbox::AttemptPaths;
use crate::workspace::Pool;

pub const ATTEMPTS: &str = "attempts";

pub const WORKSPACES: &str = "workspaces";

pub const HOMES: &str = "homes";

pub const ROOTS: &str = "roots";

pub const LIVE: &str = "live";

pub const DONE: &str = "done";

#[derive(Debug, Clone)]
pub struct Store {
    context: Context,
    root: PathBuf,
}

/// The name of a marker file, parsed. Markers sort by these fields, in this order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    /// In nanoseconds of Unix time.
    pub created: u128,
    pub id: String,
    pub workspace: String,
    pub(super) checkout: String,
    pub(super) name: String,
}

impl Marker {
    pub fn of(evidence: &Evidence) -> Self {
        Self {
            created: evidence.created.as_nanosecond().unsigned_abs(),
            id: evidence.id.clone(),
            workspace: evidence.workspace.clone().unwrap_or_else(|| evidence.id.clone()),
            checkout: checkout_key(evidence.checkout.as_ref()),
            name: evidence.name.clone().unwrap_or_default(),
        }
    }

    fn parse(file: &str) -> Option<Self> {
        let mut parts = file.splitn(4, '.');
        let created = parts.next()?.parse().ok()?;
        let ids = parts.next()?;
        let (id, workspace) = ids.split_once('+').unwrap_or((ids, ids));
        // These become paths that `rm` deletes.
        let is_id = |id: &str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let [id, workspace] = [id, workspace].map(|id| is_id(id).then(|| id.to_owned()));
        let mut next = || parts.next().map(str::to_owned);
        Some(Self { created, id: id?, workspace: workspace?, checkout: next()?, name: next()? })
    }

    pub fn name(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn file(&self) -> String {
        let Self { created, id, workspace, checkout, name } = self;
        let workspace = if workspace == id { String::new() } else { format!("+{workspace}") };
        format!("{created}.{id}{workspace}.{checkout}.{name}")
    }
}

impl Store {
    pub fn open(context: &Context) -> Result<Self> {
        Ok(Self { context: context.clone(), root: host::resolve(&context.state_dir()?) })
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Where the files of the attempt `id` go. Its workspace is that of the attempt `workspace`.
    pub fn paths(&self, id: &str, workspace: &str) -> AttemptPaths {
        let [workspace, home, root] =
            [WORKSPACES, HOMES, ROOTS].map(|kind| self.root.join(kind).join(workspace));
        AttemptPaths { id: id.into(), dir: self.dir_of(id), workspace, home, root }
    }

    pub fn pool(&self) -> Pool {
        Pool::new(&self.root)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn dir_of(&self, id: &str) -> PathBuf {
        self.root.join(ATTEMPTS).join(id)
    }

    /// The markers in the directories `places`, oldest first.
    pub(super) fn markers(&self, places: &[&str]) -> Result<Vec<Marker>> {
        let mut markers = Vec::new();
        for place in places {
            let entries = match fs::read_dir(self.root.join(place)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                entries => {
                    entries.with_context(|| format!("cannot read {}", self.root.display()))?
                }
            };
            markers.extend(
                entries.flatten().filter_map(|entry| Marker::parse(entry.file_name().to_str()?)),
            );
        }
        markers.sort_unstable();
        markers.dedup();
        Ok(markers)
    }
}
