//! The paths that git on the host would obey or run, by a repository's configuration.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::config::{Config, expand, global_files, read_file};
use super::repo::git_dir;
use crate::workspace::manifest::RepoRecord;

/// Every condition of an include is taken to hold, and a value counts even if another overrides
/// it: either can change with the next `git switch`.
pub struct Obeyed {
    pub included: Vec<PathBuf>,
    /// Directories of hooks, and programs.
    pub hooks: Vec<PathBuf>,
}

impl Obeyed {
    /// `root` is the checkout's.
    pub fn of(repo: &RepoRecord, root: &Path) -> Self {
        let (worktree, common) = (repo.path.under(root), repo.common.as_path());
        let mut obeyed = Self { included: Vec::new(), hooks: vec![common.join("hooks")] };
        let mut pending = global_files();
        pending.push(common.join("config"));
        pending.extend(git_dir(&worktree).map(|own| own.join("config.worktree")));
        let mut seen = HashSet::new();
        while let Some(file) = pending.pop() {
            let base = file.parent().and_then(|dir| dir.canonicalize().ok());
            let name = file.file_name().unwrap_or_default();
            let Some(base) = base.filter(|base| seen.insert(base.join(name))) else { continue };
            let Some(Ok(config)) = read_file(&file).map(|text| Config::parse(&text)) else {
                continue;
            };
            for path in config.all("include", "path").chain(config.all("includeif", "path")) {
                let path = expand(path, &base);
                obeyed.included.push(path.clone());
                pending.push(path);
            }
            let run = config.all("core", "hookspath").chain(config.all("core", "fsmonitor"));
            obeyed.hooks.extend(run.map(|path| expand(path, &worktree)));
        }
        obeyed
    }
}
