//! The only writes to the checkout's git directory: a checked pack, and refs to it.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use rustix::fs;
use sha2::{Digest, Sha256};

use super::refs::Refs;
use super::scratch::{Scratch, read_reftable};
use crate::base::{Error, ErrorKind, Result, ResultExt};
use crate::workspace::confined::Confined;
use crate::workspace::manifest::RepoRecord;
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Content, Dir, remove_in};

const MAX_LFS: u64 = 5 << 30;
const STAGED: &[u8] = b"tmp_immure";

/// The ref of the branch `name`, and its commit if it exists. Fails if another ref is in the way.
pub(super) fn find_branch(
    workspace: &Path,
    repo: &RepoRecord,
    name: &str,
    confined: &dyn Confined,
) -> Result<(RelPath, Option<String>)> {
    let full = format!("refs/heads/{name}");
    let valid = gix::validate::reference::name(full.as_str().into()).is_ok()
        && !name.starts_with('-')
        && !matches!(name, "HEAD" | "@");
    let branch = RelPath::parse(full.as_bytes()).filter(|_| valid).ok_or_else(|| {
        ErrorKind::InvalidInput
            .error(format!("`{name}` is not a valid branch name"))
            .remedy("choose one like `agent/fix-tests`")
    })?;
    let refs = read_refs(workspace, repo, confined)?;
    match (refs.id_of(&branch).map(str::to_owned), refs.clash(&branch)) {
        (None, Some(other)) => Err(name_is_taken(name, other)),
        (existing, _) => Ok((branch, existing)),
    }
}

pub(super) fn read_refs(
    workspace: &Path,
    repo: &RepoRecord,
    confined: &dyn Confined,
) -> Result<Refs> {
    let common = repo.common.as_path();
    match repo.format.reftable {
        true => read_reftable(workspace, repo, common, confined),
        false => Dir::open(common)
            .and_then(|git| Refs::read(&git, &git))
            .context("cannot read the checkout's refs")
            .map_err(|error| error.remedy("if the checkout was moved, move it back")),
    }
}

pub(super) fn name_is_taken(name: &str, by: &RelPath) -> Error {
    ErrorKind::Conflict
        .error(format!("cannot make the branch {name}"))
        .because(format!("{by} exists"))
        .remedy("choose another name")
}

/// Adds the pack in `packs`, and those of the `lfs` objects that the worker's `tree` holds.
pub(super) fn objects(
    repo: &RepoRecord,
    packs: &Dir,
    tree: &Dir,
    lfs: &BTreeSet<String>,
) -> io::Result<()> {
    let top = RelPath::default();
    let store = Dir::open(repo.stores.first().ok_or(io::ErrorKind::NotFound)?.as_path())?;
    let listing = packs.list()?;
    // Git finds a pack by its index, so that comes last.
    for ending in [&b".pack"[..], b".idx"] {
        for entry in listing.iter().filter(|entry| entry.name.ends_with(ending)) {
            add(
                &store,
                &top.join("pack").join(&entry.name),
                &Content::at(packs, &top.join(&entry.name))?,
                0o444,
                false,
            )?;
        }
    }
    let common = Dir::open(repo.common.as_path())?;
    for id in lfs {
        let path = top.join("lfs").join("objects").join(&id[..2]).join(&id[2..4]).join(id);
        if let Ok(content) = Content::at(tree, &top.join(".git").join(path.as_bytes()))
            && content.len() <= MAX_LFS
            && sha256(&content)? == *id
        {
            add(&common, &path, &content, 0o444, false)?;
        }
    }
    Ok(())
}

/// Points the ref `branch` at `tip`. Without `replace` it must be new.
pub(super) fn set_ref(
    workspace: &Path,
    repo: &RepoRecord,
    branch: &RelPath,
    tip: &str,
    replace: bool,
    confined: &dyn Confined,
) -> Result<()> {
    let failed = || format!("cannot make {branch}");
    let common = repo.common.as_path();
    if repo.format.reftable {
        let mut scratch = Scratch::new(workspace, repo, repo.format, confined)?;
        let tables = common.join("reftable").canonicalize().with_context(failed)?;
        if tables != common.join("reftable") {
            return Err(ErrorKind::Denied.error(failed()).because("git's reftable is a link"));
        }
        fs::symlinkat(&tables, &scratch.dir, "reftable").with_context(failed)?;
        scratch.write.push(tables);
        let (verb, end) = if replace { ("update ", "\0\0") } else { ("create ", "\0") };
        let create =
            [verb.as_bytes(), branch.as_bytes(), b"\0", tip.as_bytes(), end.as_bytes()].concat();
        return scratch
            .git(&["update-ref", "-z", "--stdin"], &create)
            .map(drop)
            .with_context(failed);
    }
    let content = Content::Bytes(format!("{tip}\n").into_bytes());
    match Dir::open(common)
        .and_then(|git| add(&git, branch, &content, 0o666, replace))
        .with_context(failed)?
    {
        true => Ok(()),
        false => Err(ErrorKind::Conflict
            .error(failed())
            .because("it exists")
            .remedy("choose another name")),
    }
}

/// Writes a file whole or not at all. Without `replace`, returns false if it is there already.
///
/// It takes none of git's lock files, since one that a kill left would stop both git and a repeat.
fn add(
    root: &Dir,
    path: &RelPath,
    content: &Content,
    mode: u32,
    replace: bool,
) -> io::Result<bool> {
    let owner = fs::fstat(root).map(|stat| (stat.st_uid, stat.st_gid))?;
    let dir = path.parent().names().try_fold(root.child(b".")?, |above, name| {
        match above.try_child(name)? {
            Some(dir) => Ok(dir),
            None => above.make(name).inspect(|_| above.give(name, owner)),
        }
    })?;
    if !replace && dir.stat(path.name())?.is_some() {
        return Ok(false);
    }
    // One name serves all writers, so each clears what a killed one left. They take turns.
    let turn = root.child(b".")?;
    turn.lock_if_possible();
    remove_in(root, STAGED)?;
    let write = || {
        let file = root.create(STAGED, mode)?;
        content.write_to(&file)?;
        root.give(STAGED, owner);
        file.sync_all()?;
        match replace {
            true => Ok(fs::renameat(root, STAGED, &dir, path.name())?),
            false => root.rename_new(STAGED, &dir, path.name()),
        }
    };
    match write().inspect_err(|_| drop(remove_in(root, STAGED))) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        written => written.map(|()| true),
    }
}

fn sha256(content: &Content) -> io::Result<String> {
    let mut hasher = Sha256::new();
    for start in (0..content.len()).step_by(1 << 20) {
        hasher.update(content.read(start..content.len().min(start + (1 << 20)))?);
    }
    Ok(hex::encode(hasher.finalize()))
}
