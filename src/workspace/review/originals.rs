//! Copies the first version of each changed file into the workspace, at settlement.
//!
//! Until then the first version of a committed file is only in the checkout's repository, which
//! the user may later move, delete or prune.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::workspace::manifest;
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::tree::Stamp;

pub const ORIGINALS: &str = "originals.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Originals {
    pub(super) version: u32,
    /// Where in the workspace's pack each first version starts.
    pub offsets: BTreeMap<RelPath, u64>,
    /// Files that had their first content under this stamp, and so need no copy.
    pub touched: BTreeMap<RelPath, Stamp>,
}

impl Originals {
    pub fn load(workspace: &Workspace) -> Result<Self> {
        let loaded = manifest::ignore_damage(manifest::load(&workspace.home, ORIGINALS))?;
        Ok(loaded.unwrap_or_default())
    }
}
