//! A throwaway repository with our own configuration, on which git runs confined.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::config::format_config;
use super::refs::{Refs, object_id};
use crate::base::{Error, Result, ResultExt, dirs};
use crate::workspace::confined::{Confined, Job, Output};
use crate::workspace::manifest::{Format, RepoRecord};
use crate::workspace::tree::{Content, Dir, MAX_DEPTH, remove_in, remove_tree};

const TIMEOUT: Duration = Duration::from_secs(600);
const MAX_OUTPUT: usize = 256 << 20;
const PREFIX: &str = "git-";

pub(super) struct Scratch<'a> {
    pub path: PathBuf,
    pub dir: Dir,
    /// What git sees besides the scratch repository.
    read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    confined: &'a dyn Confined,
}

impl<'a> Scratch<'a> {
    /// Makes one in the workspace's directory, borrowing the objects of `repo`.
    pub fn new(
        workspace: &Path,
        repo: &RepoRecord,
        format: Format,
        confined: &'a dyn Confined,
    ) -> Result<Self> {
        let make = || -> io::Result<Self> {
            let name = format!("{PREFIX}{}", dirs::random_hex(4));
            let dir = Dir::open(workspace)?.make(name.as_bytes())?;
            let path = workspace.canonicalize()?.join(name);
            let read = repo.stores.iter().map(|store| store.as_path().to_owned()).collect();
            let scratch = Self { path, dir, read, write: Vec::new(), confined };
            make_bare(&scratch.path, repo, format)?;
            Ok(scratch)
        };
        make().context("cannot make a scratch repository")
    }

    pub fn try_git(&self, args: &[&str], stdin: &[u8]) -> Result<Output> {
        let fixed = [
            ("GIT_DIR", "."),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_AUTHOR_NAME", "immure"),
            ("GIT_AUTHOR_EMAIL", "immure@localhost"),
            ("GIT_COMMITTER_NAME", "immure"),
            ("GIT_COMMITTER_EMAIL", "immure@localhost"),
            ("LC_ALL", "C"),
        ];
        self.confined.run(&Job {
            argv: std::iter::once(&"git").chain(args).map(OsString::from).collect(),
            env: fixed.map(|(name, value)| (name.into(), value.into())).into(),
            cwd: self.path.clone(),
            read: self.read.clone(),
            write: std::iter::once(&self.path).chain(&self.write).cloned().collect(),
            stdin: stdin.to_vec(),
            timeout: TIMEOUT,
            max_output: MAX_OUTPUT,
        })
    }

    pub fn git(&self, args: &[&str], stdin: &[u8]) -> Result<Vec<u8>> {
        let output = self.try_git(args, stdin)?;
        if output.status == 0 {
            return Ok(output.stdout);
        }
        let verb = args.iter().find(|arg| !arg.starts_with('-') && !arg.contains('='));
        Err(Error::new(format!("git {} failed with status {}", verb.unwrap_or(&""), output.status))
            .because(String::from_utf8_lossy(&output.stderr).trim()))
    }

    /// Runs a git command that prints an object's id.
    pub fn id(&self, args: &[&str], stdin: &[u8]) -> Result<String> {
        object_id(&self.git(args, stdin)?).ok_or_else(|| Error::new("git printed no object id"))
    }

    /// Packs what `revisions` reach into the directory `out`, and returns that.
    pub fn pack(&self, revisions: &str, more: &[&str]) -> Result<Dir> {
        let out = self.dir.make(b"out").context("cannot make a scratch directory")?;
        let args =
            [&["pack-objects", "--quiet", "--revs", "--missing=allow-any"], more, &["out/pack"]];
        self.git(&args.concat(), revisions.as_bytes())?;
        Ok(out)
    }

    /// Takes a copy of the reftable in the git directory `from`.
    pub fn copy_reftable(&self, from: &Path) -> Result<()> {
        (Dir::open(from).and_then(|from| copy(&from, &self.dir, b"reftable", 0)))
            .context("cannot copy git's reftable")
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let _ = remove_tree(&self.path);
    }
}

/// Makes the empty directory `path` a repository that borrows the objects of `repo`.
pub(super) fn make_bare(path: &Path, repo: &RepoRecord, format: Format) -> io::Result<()> {
    let dir = Dir::open(path)?;
    dir.make(b"refs")?;
    dir.write(b"HEAD", b"ref: refs/heads/scratch\n")?;
    dir.write(b"config", format_config(format).as_bytes())?;
    copy(&Dir::open(repo.common.as_path())?, &dir, b"shallow", 0)?;
    let objects = dir.make(b"objects")?;
    objects.make(b"pack")?;
    let lines = repo
        .stores
        .iter()
        .flat_map(|store| [store.as_path().as_os_str().as_bytes(), b"\n"].concat());
    objects.make(b"info")?.write(b"alternates", &Vec::from_iter(lines)).map(drop)
}

/// Removes the scratch repositories that a killed command left in the workspace's directory.
pub(super) fn remove_leftovers(workspace: &Dir) {
    for entry in workspace.list().unwrap_or_default() {
        if entry.name.starts_with(PREFIX.as_bytes()) {
            let _ = remove_in(workspace, &entry.name);
        }
    }
}

/// Has git list the refs that it keeps in tables. `own` is the worktree's git directory.
pub(super) fn read_reftable(
    workspace: &Path,
    repo: &RepoRecord,
    own: &Path,
    confined: &dyn Confined,
) -> Result<Refs> {
    let tables = |from| {
        let scratch = Scratch::new(workspace, repo, repo.format, confined)?;
        scratch.copy_reftable(from).map(|()| scratch)
    };
    let mut refs = Refs::parse(&tables(repo.common.as_path())?.try_git(&["show-ref"], b"")?.stdout);
    let own = tables(own)?;
    match own.try_git(&["symbolic-ref", "--quiet", "HEAD"], b"")? {
        Output { status: 0, stdout, .. } => refs.set_head(&[b"ref: ", &stdout[..]].concat()),
        _ => refs.set_head(&own.git(&["rev-parse", "--verify", "HEAD"], b"")?),
    }
    Ok(refs)
}

/// Copies the files and directories at `name`, if any, and leaves alone what is there already.
pub(super) fn copy(from: &Dir, to: &Dir, name: &[u8], depth: usize) -> io::Result<()> {
    if let Some((file, stat)) = from.file(name)? {
        if to.stat(name)?.is_none() {
            Content::whole(file, stat.st_size as u64).write_to(&to.create(name, 0o666)?)?;
        }
    } else if let Some(from) = from.try_child(name)?.filter(|_| depth < MAX_DEPTH) {
        let to = to.make(name)?;
        from.list()?.iter().try_for_each(|entry| copy(&from, &to, &entry.name, depth + 1))?;
    }
    Ok(())
}
