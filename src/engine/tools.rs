//! The pinned tools of one run, and the mounts that they need in the launcher's namespace.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::{Context, ErrorKind, Result};
use crate::host;
use crate::plan::stage::{Kept, Stage};
use crate::plan::{Plan, User};
use crate::record::{Pinned, Tool};
use crate::toolroot::Toolroot;

#[derive(Debug, Clone, Default)]
pub struct Tools {
    toolroot: PathBuf,
    pub pinned: Vec<Pinned>,
}

impl Tools {
    /// Checks each pin, after setting the toolroot up if this is the first run.
    pub fn check(tools: &[Tool], context: &Context) -> Result<Self> {
        if tools.is_empty() {
            return Ok(Self::default());
        }
        let toolroot = Toolroot::ensure(tools, context)?;
        let pinned = tools.iter().map(|tool| toolroot.tool(*tool)).collect::<Result<_>>()?;
        Ok(Self { toolroot: host::resolve(toolroot.dir()), pinned })
    }

    pub fn path(&self, tool: Tool) -> Result<&Path> {
        let found = self.pinned.iter().find(|pinned| pinned.tool == tool);
        found
            .map(|pinned| pinned.path.as_path())
            .ok_or_else(|| ErrorKind::NotFound.error(format!("{tool} is not pinned")))
    }

    /// The directories that hold the tools and their own libraries.
    pub fn homes(&self) -> impl Iterator<Item = &Path> {
        self.pinned.iter().map(|Pinned { path, .. }| match path.starts_with(&self.toolroot) {
            true => &self.toolroot,
            false => path.parent().unwrap_or(path),
        })
    }

    /// Starts a stage that keeps the tools at their own paths, which their libraries have built in.
    pub fn stage(&self, user: &User) -> Stage {
        let mut kept: Vec<Kept> = Vec::new();
        for home in self.homes() {
            let behind =
                closed_ancestor(home).filter(|_| user.stands_in && !home.starts_with("/run"));
            // One that is read-only spares crun a second start, and one that is hidden must be kept.
            let is_kept = behind.is_some()
                || ["/run".as_ref(), "/usr".as_ref(), self.toolroot.as_path()]
                    .iter()
                    .any(|place| home.starts_with(place));
            if is_kept && !kept.iter().any(|dir| dir.path == home) {
                kept.push(Kept { path: home.to_owned(), behind });
            }
        }
        Stage::new(user.stands_in.then_some(user.uid), &kept)
    }

    /// The steps that stage `plan`, for an engine to add its own to.
    pub fn staged(&self, plan: &Plan) -> Vec<crate::init::wire::Step> {
        let mut stage = self.stage(&plan.user);
        stage.add_plan(plan);
        stage.steps()
    }
}

/// Finds the topmost ancestor of `path`, itself included, that other users cannot enter.
pub fn closed_ancestor(path: &Path) -> Option<PathBuf> {
    let closed = |step: &&Path| step.metadata().is_ok_and(|found| found.mode() & 0o001 == 0);
    path.ancestors().filter(closed).last().map(Path::to_owned)
}
