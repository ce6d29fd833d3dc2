//! Refuses commits whose files bypassed one of the user's clean filters.
//!
//! A worker's repository has no filter but Git LFS. A file that git-crypt or its like would have
//! encrypted on the host is therefore committed as plain text, which the next push would publish.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use gix::bstr::ByteSlice;

use super::config::read_file;
use super::exec_paths::GitExecPaths;
use super::scratch::Scratch;
use crate::base::{ErrorKind, Result, ResultExt, text};
use crate::workspace::manifest::RepoRecord;
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;

const WORKTREE: &str = "attributes";
const MAX_LISTED: usize = 20;

/// Fails if any of `files` has a filter, by the checkout's attributes or by those at `tip`.
pub(super) fn refuse_unfiltered(
    scratch: &Scratch,
    repo: &RepoRecord,
    workspace: &Workspace,
    tip: &str,
    files: &BTreeSet<&RelPath>,
) -> Result<()> {
    let checkout = workspace.checkout();
    let exec_paths = GitExecPaths::of(repo, checkout, &workspace.context);
    if exec_paths.clean_filters.is_empty() || files.is_empty() {
        return Ok(());
    }
    copy_attributes(scratch, &exec_paths, checkout, files)
        .context("cannot read git's attributes")?;
    let names: Vec<u8> = files.iter().flat_map(|file| [file.as_bytes(), b"\0"].concat()).collect();
    let check = |more: &[&str]| {
        let args = ["--work-tree", WORKTREE, "check-attr", "--stdin", "-z"];
        scratch.git(&[&args, more, &["filter"]].concat(), &names)
    };
    let mut answers = check(&[])?;
    for commit in repo.head.as_deref().into_iter().chain([tip]) {
        // The starting commit may have been pruned since.
        if scratch.try_git(&["read-tree", commit], b"")?.status == 0 {
            answers.extend(check(&["--cached"])?);
        }
    }
    let fields: Vec<&[u8]> = answers.split_str("\0").collect();
    let unfiltered: BTreeSet<String> = (fields.chunks_exact(3))
        .filter(|answer| exec_paths.clean_filters.contains(answer[2]))
        .map(|answer| format!("{} (filter {})", answer[0].as_bstr(), answer[2].as_bstr()))
        .collect();
    if unfiltered.is_empty() {
        return Ok(());
    }
    let listed: Vec<_> = unfiltered.iter().take(MAX_LISTED).map(text::escape).collect();
    Err(ErrorKind::Denied
        .error("the commits hold files that did not pass your git filter, perhaps secrets in plain text")
        .because(listed.join("\n"))
        .remedy("take the files with plain `immure apply`, and commit them yourself"))
}

/// Copies the attributes that the host's git would use for `files` into the scratch repository.
fn copy_attributes(
    scratch: &Scratch,
    exec_paths: &GitExecPaths,
    checkout: &Path,
    files: &BTreeSet<&RelPath>,
) -> io::Result<()> {
    let outside: Vec<_> = exec_paths.attributes.iter().filter_map(|path| read_file(path)).collect();
    scratch.dir.make(b"info")?.write(b"attributes", &outside.join(&b'\n'))?;
    let worktree = scratch.dir.make(WORKTREE.as_bytes())?;
    let folders: BTreeSet<_> = files.iter().flat_map(|file| file.ancestors()).collect();
    for folder in folders.into_iter().filter_map(RelPath::parse) {
        if let Some(text) = read_file(&folder.join(".gitattributes").under(checkout)) {
            worktree.make_all(&folder)?.write(b".gitattributes", &text)?;
        }
    }
    Ok(())
}
