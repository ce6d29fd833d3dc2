//! The paths that the user named on the command line, indexed for lookups by ancestor.

use std::collections::HashSet;

use crate::workspace::path::RelPath;

/// Each lookup costs the depth of the path, however many were named.
pub struct NamedPaths<'a> {
    paths: HashSet<&'a [u8]>,
    /// The named paths and all directories above them.
    lineages: HashSet<&'a [u8]>,
}

impl<'a> NamedPaths<'a> {
    pub fn new(paths: &'a [RelPath]) -> Self {
        Self {
            paths: paths.iter().map(RelPath::as_bytes).collect(),
            lineages: paths.iter().flat_map(RelPath::lineage).collect(),
        }
    }

    pub fn contains(&self, path: &RelPath) -> bool {
        self.paths.contains(path.as_bytes())
    }

    /// The named paths that are `path` or lie above it.
    pub fn covering<'p>(&self, path: &'p RelPath) -> impl Iterator<Item = &'p [u8]> {
        path.lineage().filter(|above| self.paths.contains(above))
    }

    /// Whether a named path is `dir` or lies below it.
    pub fn any_within(&self, dir: &RelPath) -> bool {
        self.lineages.contains(dir.as_bytes())
    }

    /// Whether `path` is asked for. Naming nothing asks for everything.
    pub fn selects(&self, path: &RelPath) -> bool {
        self.paths.is_empty() || self.covering(path).next().is_some()
    }
}
