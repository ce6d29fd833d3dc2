//! Finding the directory that an attempt works on.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::{Context, ErrorKind, Result, ResultExt};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkout {
    /// The top of the git working tree, or else the directory itself. Canonical, like `cwd`.
    pub root: PathBuf,
    pub cwd: PathBuf,
    pub is_git: bool,
}

/// Stands in for the checkout of an attempt that has none.
const NOWHERE: &str = "/nonexistent";

impl Checkout {
    /// A plain directory, whatever holds it.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self { cwd: root.clone(), root, is_git: false }
    }

    pub fn nowhere() -> Self {
        Self::at(NOWHERE)
    }

    /// The checkout of `cwd`, for an attempt that needs none. A directory that holds the home or
    /// immure's state can be no checkout.
    pub fn near(cwd: &Path, context: &Context) -> Result<Self> {
        let found = Self::discover(cwd, context)?;
        let own = [context.home().map(Path::to_owned), context.state_dir()];
        let holds =
            own.iter().flatten().any(|own| super::paths::resolve(own).starts_with(&found.root));
        Ok(if holds { Self::nowhere() } else { found })
    }

    pub fn discover(cwd: &Path, context: &Context) -> Result<Self> {
        let unknown = || format!("cannot find the directory {}", cwd.display());
        let cwd = cwd.canonicalize().with_context(unknown).map_err(|error| {
            error.with_kind(ErrorKind::NotFound).remedy("if the checkout was moved, move it back")
        })?;
        let owner = cwd.metadata().with_context(unknown)?.uid();
        let home = context.home().ok().and_then(|home| home.canonicalize().ok());
        // A repository of dotfiles in the home directory does not own every folder below it,
        // nor does one that a stranger made in /tmp.
        let root = (cwd.ancestors())
            .take_while(|dir| {
                *dir == cwd || (dir.parent().is_some() && Some(*dir) != home.as_deref())
            })
            .find(|dir| {
                let git = dir.join(".git");
                git.metadata().is_ok_and(|found| {
                    let ours = [owner, rustix::process::geteuid().as_raw()].contains(&found.uid());
                    (ours || *dir == cwd) && (found.is_file() || git.join("HEAD").exists())
                })
            });
        Ok(Self { is_git: root.is_some(), root: root.unwrap_or(&cwd).to_owned(), cwd })
    }
}
