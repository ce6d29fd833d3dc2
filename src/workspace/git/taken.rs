//! The record of the work that `apply --branch` and `fetch` have taken.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::workspace::manifest::{self, VERSION};
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::tree::Node;

const TAKEN: &str = "branched.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Taken {
    version: u32,
    pub tips: BTreeSet<String>,
    pub files: BTreeMap<RelPath, Option<Node>>,
    /// The worker's objects that reached the checkout under new ids.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub replayed: BTreeSet<String>,
}

impl Taken {
    pub(super) fn store(mut self, workspace: &Workspace) -> io::Result<()> {
        self.version = VERSION;
        manifest::store(&workspace.home, TAKEN, &self, false)
    }

    pub fn load(workspace: &Workspace) -> Result<Self> {
        Ok(manifest::ignore_damage(manifest::load(&workspace.home, TAKEN))?.unwrap_or_default())
    }
}
