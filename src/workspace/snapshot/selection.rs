//! The paths of the checkout that the worker gets, and the options that select them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustix::fs::Stat;

use crate::base::Context;
use crate::policy::Caches;
use crate::workspace::git::Repo;
use crate::workspace::index::Role;
use crate::workspace::mounts::Placement;
use crate::workspace::path::RelPath;
use crate::workspace::pool::Pool;
use crate::workspace::rules::IgnoreFile;

/// Shows the user a line about a slow step.
pub type Progress = Arc<dyn Fn(String) + Send + Sync>;

#[derive(Clone)]
pub struct Options {
    pub context: Context,
    pub hide: Vec<String>,
    pub include: Vec<String>,
    /// Without a choice, a cache is copied unless it is too large.
    pub caches: Option<Caches>,
    /// Whether the hooks outside the working tree are copied.
    pub hooks: bool,
    pub pool: Option<Pool>,
    pub progress: Option<Progress>,
    pub history: bool,
    pub placement: Placement,
    /// The owner and group of the files as the worker sees them.
    pub owner: (u32, u32),
    /// The work will not be applied, so no base for a merge is kept.
    pub throwaway: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            context: Context::default(),
            hide: Vec::new(),
            include: Vec::new(),
            caches: None,
            hooks: false,
            pool: None,
            progress: None,
            history: true,
            placement: Placement::default(),
            owner: (0, 0),
            throwaway: false,
        }
    }
}

#[derive(Default)]
pub struct Selection {
    /// Parents come before their children.
    pub folders: Vec<Folder>,
    pub repos: Vec<Repo>,
    pub ignores: BTreeMap<RelPath, IgnoreFile>,
    pub withheld: BTreeSet<RelPath>,
    pub secrets: Vec<RelPath>,
    pub unreadable: Vec<RelPath>,
    /// The topmost ignored paths that the worker does not get.
    pub ignored: Vec<RelPath>,
    /// The caches that are not copied because of their size.
    pub oversized: Vec<RelPath>,
    pub overlays: Vec<RelPath>,
    pub caches: BTreeSet<RelPath>,
    /// Whether a repository is known to track a hidden file.
    pub(super) hidden_history: bool,
}

pub struct Folder {
    pub(super) path: RelPath,
    pub(super) stat: Stat,
    pub(super) role: Role,
    pub(super) repo: Option<usize>,
    /// In the order of their names.
    pub items: Vec<Item>,
}

/// A file or a link.
pub struct Item {
    pub(super) name: Vec<u8>,
    pub(super) is_link: bool,
    pub(super) role: Role,
    /// Its place in the index of the folder's repository.
    pub(super) tracked: Option<usize>,
}
