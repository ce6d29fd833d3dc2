//! Copies the first version of each changed file into the workspace, at settlement.
//!
//! Until then the first version of a committed file is only in the checkout's repository, which
//! the user may later move, delete or prune.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::Review;
use crate::error::Result;
use crate::workspace::Workspace;
use crate::workspace::manifest::{self, Base, KEPT, MAX_KEPT, VERSION};
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Node, Pack, Stamp};

const ORIGINALS: &str = "originals.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Originals {
    version: u32,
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

impl Review<'_> {
    /// Keeps the first versions that the workspace lacks. This must be a review from the start.
    pub(in crate::workspace) fn keep_originals(&self) -> io::Result<()> {
        let (baseline, home) = (&self.baseline, &self.baseline.workspace.home);
        let mut originals = baseline.originals.clone();
        let pack = Pack::appending(home, KEPT.as_bytes())?;
        for change in &self.all {
            let Some(old) = &change.old else { continue };
            let is_kept = matches!(old.base, Some(Base::Kept(_)))
                || originals.offsets.contains_key(&change.path);
            if is_kept || !matches!(old.node, Node::File { stamp, .. } if stamp.size <= MAX_KEPT) {
                continue;
            }
            if let Some(content) = baseline.content(&change.path, old) {
                originals.offsets.insert(change.path.clone(), pack.add(&content)?);
            }
        }
        pack.finish()?;
        originals.touched.extend(self.asides.touched.iter().cloned());
        if originals == baseline.originals {
            return Ok(());
        }
        manifest::store(home, ORIGINALS, &Originals { version: VERSION, ..originals }, false)
    }
}
