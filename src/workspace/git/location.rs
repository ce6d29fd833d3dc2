//! Finds the git directory of a working tree.

use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

use crate::base::{ErrorKind, Result};
use crate::workspace::tree::Dir;

pub(super) fn git_dir(worktree: &Path) -> Result<PathBuf> {
    let dot_git = worktree.join(".git");
    let found = match dot_git.is_dir() {
        true => dot_git.canonicalize().ok(),
        false => Dir::open(worktree).ok().and_then(|dir| pointer(&dir, ".git", worktree)),
    };
    found.filter(|dir| dir.join("HEAD").exists()).ok_or_else(|| {
        ErrorKind::InvalidInput
            .error(format!("{} leads to no git directory", dot_git.display()))
            .remedy("run `git worktree repair` in the main checkout, or remove that file")
    })
}

/// The path that the file `name` holds, relative to `base`.
pub(super) fn pointer(dir: &Dir, name: &str, base: &Path) -> Option<PathBuf> {
    let text = dir.read(name.as_bytes(), 8192).ok()??;
    let path =
        text.strip_prefix(b"gitdir: ").unwrap_or(&text).trim_end_with(|c| c == '\n' || c == '\r');
    base.join(path.to_path().ok()?).canonicalize().ok()
}
