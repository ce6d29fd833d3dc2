//! Takes single files and directories out of a worker's hands, for `immure cp`.
//!
//! They are gathered in a private directory beside the destination, where no symlink is followed,
//! and cleaned before one rename puts them in place.

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, Mode};

use super::contents::Contents;
use super::open::Workspace;
use super::path::RelPath;
use super::recycle::{self, leave_room};
use super::tree::{Dir, Listing, MAX_DEPTH, Mirror, Node, remove_in};
use crate::base::{ErrorKind, Result, ResultExt, dirs, text};

/// The directory that holds the files. The one around it stays private, whatever their modes.
const FILES: &[u8] = b"files";

/// Files on their way to one path of the host.
pub struct Download {
    target: PathBuf,
    parent: Dir,
    staging_name: String,
    staging: Dir,
}

impl Download {
    pub fn new(target: &Path) -> Result<Self> {
        let open = || {
            let target = std::path::absolute(target)?;
            let parent = Dir::open(target.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
            let staging_name = format!(".immure-cp-{}", dirs::random_hex(4));
            fs::mkdirat(&parent, &staging_name, Mode::RWXU)?;
            let staging = parent.child(staging_name.as_bytes())?.unlocking().make(FILES)?;
            Ok::<_, io::Error>(Self { target, parent, staging_name, staging })
        };
        open().with_context(|| format!("cannot write to {}", text::shell_word(target)))
    }

    fn place(&self, path: &Path) -> io::Result<(Dir, RelPath)> {
        let is_plain =
            path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let path = RelPath::default()
            .resolve(path, "/".as_ref())
            .filter(|path| is_plain && !path.is_root() && path.names().count() < MAX_DEPTH);
        let path = path.ok_or_else(|| io::Error::other("it sent a path that is not allowed"))?;
        Ok((self.staging.make_all(&path.parent())?, path))
    }

    /// Checks that `bytes` more leave the disk its reserve.
    pub fn reserve(&self, bytes: u64) -> io::Result<()> {
        leave_room(self.target.parent().unwrap_or(&self.target))(bytes)
    }

    pub fn add_dir(&self, path: &Path) -> io::Result<()> {
        self.place(path).and_then(|(dir, path)| dir.make(path.name())).map(drop)
    }

    pub fn add_file(&self, path: &Path, mode: u32) -> io::Result<File> {
        self.place(path).and_then(|(dir, path)| dir.create(path.name(), mode & 0o777))
    }

    pub fn add_symlink(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.place(path).and_then(|(dir, path)| Ok(fs::symlinkat(target, dir, path.name())?))
    }

    /// Gives the file that was added at `first` the further name `path`.
    pub fn add_hard_link(&self, path: &Path, first: &Path) -> io::Result<()> {
        let ((from, first), (to, path)) = (self.place(first)?, self.place(path)?);
        Ok(fs::linkat(from, first.name(), to, path.name(), fs::AtFlags::empty())?)
    }

    /// Adds `path` of the directory `root`, in which no worker runs.
    pub fn add_from_dir(&self, root: &Path, path: &RelPath) -> io::Result<()> {
        let skip = |other: &RelPath| !other.is_within(path) && !path.is_within(other);
        let root = Dir::open(root)?.unlocking();
        Mirror::copy(&root, Listing::of(&root, &skip)?, self.staging.child(b".")?, &|bytes| {
            self.reserve(bytes)
        })
    }

    /// Adds `path` of a workspace in which no worker runs.
    pub fn add_from_workspace(&self, workspace: &Workspace, path: &RelPath) -> io::Result<()> {
        let wanted = |other: &RelPath| other.is_within(path) || path.is_within(other);
        let guard = |bytes| self.reserve(bytes);
        let listing = Listing::of(&workspace.tree, &|other| !wanted(other))?;
        Mirror::copy(&workspace.tree, listing, self.staging.child(b".")?, &guard)?;
        let (mut index, contents) =
            (workspace.unchanged.index.clone(), Contents::new(&workspace.home, None));
        recycle::restore(&mut index, &self.staging, &contents, &wanted, &guard)
    }

    /// Moves what was added at `path` to the destination. Returns the paths below it that were
    /// left out: special files, and symlinks that lead out of it.
    pub fn finish(self, path: &RelPath) -> Result<Vec<RelPath>> {
        let target = text::shell_word(&self.target);
        let failed = || format!("cannot write to {target}");
        let inner =
            path.names().fold(RelPath::default().join(FILES), |above, name| above.join(name));
        let root =
            self.parent.child(self.staging_name.as_bytes()).with_context(failed)?.unlocking();
        match root.node_at(&inner).with_context(failed)? {
            Some(Node::Dir | Node::File { .. }) => {}
            None => {
                return Err(ErrorKind::NotFound
                    .error(format!("there is no {path}"))
                    .remedy("name a path that passes through no symlink"));
            }
            Some(other) => {
                return Err(ErrorKind::Denied
                    .error(format!("{path} is a {}", other.noun()))
                    .remedy("name a file or a directory; no symlink is followed"));
            }
        }
        let (from, mut left_out) = (root.parent_of(&inner).with_context(failed)?, Vec::new());

        clean(&from, inner.name(), &RelPath::default(), &mut left_out).with_context(failed)?;
        let name = self.target.file_name().unwrap_or_default().as_encoded_bytes();
        if self.parent.node(name).with_context(failed)?.is_some_and(|there| there.is_dir()) {
            return Err(ErrorKind::Conflict
                .error(failed())
                .because("it is a directory that exists")
                .remedy("name a new one"));
        }
        fs::renameat(&from, inner.name(), &self.parent, name).with_context(failed)?;
        Ok(left_out)
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let _ = remove_in(&self.parent, self.staging_name.as_bytes());
    }
}

/// Drops special files, links that lead out, and the mode bits that would give others rights.
fn clean(parent: &Dir, name: &[u8], path: &RelPath, left_out: &mut Vec<RelPath>) -> io::Result<()> {
    let safe = |mode: u32, owner: u32| Mode::from_raw_mode(mode & 0o755 | owner);
    match parent.node(name)? {
        Some(Node::Dir) => {
            let dir = parent.child(name)?;
            fs::fchmod(&dir, safe(fs::fstat(&dir)?.st_mode, 0o700))?;
            dir.list()?
                .iter()
                .try_for_each(|entry| clean(&dir, &entry.name, &path.join(&entry.name), left_out))
        }
        Some(Node::File { mode, .. }) => {
            parent.file(name)?.map_or(Ok(()), |(file, _)| Ok(fs::fchmod(file, safe(mode, 0o400))?))
        }
        Some(Node::Link(target)) if stays_inside(path, target.as_path()) => Ok(()),
        _ => {
            left_out.push(path.clone());
            remove_in(parent, name)
        }
    }
}

/// Whether a symlink at `path` stays in the tree. With `..` allowed only at the start, that holds
/// whatever the other links of the tree are.
fn stays_inside(path: &RelPath, target: &Path) -> bool {
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let ups = parts().take_while(|part| *part == Component::ParentDir).count();
    ups < path.names().count() && parts().skip(ups).all(|part| matches!(part, Component::Normal(_)))
}
