//! Signs checked commits on the host, with the user's own git and key.
//!
//! `git commit-tree` runs no hook and reads no file of the working tree.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use gix::objs::FindExt;

use super::config::Config;
use super::refs::object_id;
use crate::base::{Error, ErrorKind, Result, ResultExt};
use crate::host;
use crate::workspace::open::Workspace;
use crate::workspace::tree::Dir;

/// Whether the user's configuration signs every commit.
pub(super) fn is_usual(workspace: &Workspace) -> bool {
    workspace.manifest.repos.first().is_some_and(|repo| {
        let mut config = Config::global(repo.common.as_path(), &workspace.context);
        let _ = Dir::open(repo.common.as_path()).map(|git| config.read(&git, "config"));
        config.is_on("commit", "gpgsign")
    })
}

/// Makes a signed twin of each of `ids`, which come parents first and are in the checkout already.
/// Returns the new id for each.
pub(super) fn commits<'a>(
    workspace: &Workspace,
    store: &gix::odb::Handle,
    ids: impl Iterator<Item = &'a [u8]>,
) -> Result<BTreeMap<String, String>> {
    let (context, checkout) = (&workspace.context, workspace.checkout());
    let git = host::program_outside(context, Some(checkout), "git").ok_or_else(|| {
        ErrorKind::Unsupported.error("git is not on PATH").remedy("install it, or leave --sign out")
    })?;
    let (mut signed, mut buffer) = (BTreeMap::<String, String>::new(), Vec::new());
    for id in ids {
        let unreadable = || Error::new("cannot read a commit");
        let id = gix::ObjectId::from_hex(id).map_err(|_| unreadable())?;
        let commit = store.find_commit(&id, &mut buffer).map_err(|_| unreadable())?;
        let mut command = Command::new(&git);
        command
            .env_clear()
            .envs(context.variables())
            .current_dir(checkout)
            .arg("--no-replace-objects");
        command.args(["commit-tree", "-S", &commit.tree().to_string()]);
        for parent in commit.parents().map(|parent| parent.to_string()) {
            command.arg("-p").arg(signed.get(&parent).unwrap_or(&parent));
        }
        // The committer is the signer, since hosts check the signature against that address.
        let author = commit.author().map_err(|_| unreadable())?;
        command.env("GIT_AUTHOR_NAME", OsStr::from_bytes(author.name));
        command.env("GIT_AUTHOR_EMAIL", OsStr::from_bytes(author.email));
        command.env("GIT_AUTHOR_DATE", format!("@{}", author.time));
        let run = |mut message: std::fs::File| {
            message.write_all(commit.message).and_then(|()| message.rewind())?;
            command.stdin(message).stdout(Stdio::piped()).output()
        };
        let output = tempfile::tempfile().and_then(run).context("cannot run git")?;
        let new =
            object_id(&output.stdout).filter(|_| output.status.success()).ok_or_else(|| {
                Error::new("git could not sign")
                    .because(String::from_utf8_lossy(&output.stderr).trim())
                    .remedy("make `git commit -S` work in the checkout, or leave --sign out")
            })?;
        signed.insert(id.to_string(), new);
    }
    Ok(signed)
}
