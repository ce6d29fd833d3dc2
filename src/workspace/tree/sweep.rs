//! Removing and measuring a tree of any depth, with a bounded number of descriptors.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, Stat};
use rustix::io::Errno;

use super::dir::{Dir, Listed, absent_as_none};
use super::node::Stamp;
use crate::base::{Result, ResultExt};

/// Below this depth a directory is closed while its children are visited, and found again by `..`.
const HELD_OPEN: usize = 24;
/// A second thread pays for itself in a tree that costs more than this many files.
const WORTH_A_THREAD: usize = 50;
/// What a directory costs, in files: it has a block to free, which can wait for the disk.
const DIRECTORY: usize = 8;

/// Removes `path` and all below it, whatever its modes. It need not exist.
pub fn remove_tree(path: &Path) -> Result<()> {
    (split(path).and_then(|found| found.map_or(Ok(()), |(parent, name)| remove_in(&parent, name))))
        .with_context(|| format!("cannot remove {}", path.display()))
}

/// The bytes that `path` and all below it take on disk. The tree may be changing meanwhile.
pub fn disk_usage(path: &Path) -> u64 {
    disk_usage_since(path, i64::MIN)
}

/// As [`disk_usage`], for the entries that changed at or after `since`, in nanoseconds of Unix time.
pub fn disk_usage_since(path: &Path, since: i64) -> u64 {
    let mut usage = Usage { since, bytes: 0, linked: HashSet::new() };
    if let Ok(Some((parent, name))) = split(path)
        && let Ok(Some(stat)) = parent.stat(name)
    {
        usage.add(&stat);
        let _ = sweep(&parent, name, &mut usage);
    }
    usage.bytes
}

fn split(path: &Path) -> io::Result<Option<(Dir, &[u8])>> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    Ok(absent_as_none(Dir::open(parent))?.map(|parent| (parent, name.as_bytes())))
}

pub fn remove_in(parent: &Dir, name: &[u8]) -> io::Result<()> {
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => return Ok(()),
        Err(_) if parent.stat(name)?.is_some_and(|stat| is_dir(&stat)) => {}
        Err(error) => return Err(error.into()),
    }
    let alone = |backwards| sweep(parent, name, &mut Removal { backwards, progress: |_| () });
    // The helper starts from the other end. Where the two meet, either may trip over the other.
    let together = std::thread::scope(|scope| {
        let mut seen = 0;
        let progress = |entries: usize| {
            if seen < WORTH_A_THREAD && seen + entries >= WORTH_A_THREAD {
                let _ = std::thread::Builder::new().spawn_scoped(scope, || drop(alone(true)));
            }
            seen += entries;
        };
        sweep(parent, name, &mut Removal { backwards: false, progress })
    });
    together.or_else(|_| alone(false))
}

fn is_dir(stat: &Stat) -> bool {
    fs::FileType::from_raw_mode(stat.st_mode).is_dir()
}

trait Visitor {
    /// What the owner needs on each directory.
    const RIGHTS: u32;
    /// Visits a directory, and returns the subdirectories to visit next.
    fn enter(&mut self, dir: &Dir) -> io::Result<Vec<Listed>>;
    fn leave(&mut self, parent: &Dir, dir: &Dir, frame: &Frame) -> io::Result<()>;
    fn failed(&mut self, error: io::Error) -> io::Result<()>;
}

struct Frame {
    name: Vec<u8>,
    stat: Stat,
    dir: Option<Dir>,
    pending: Vec<Listed>,
}

fn sweep<V: Visitor>(top: &Dir, name: &[u8], visitor: &mut V) -> io::Result<()> {
    let mut stack: Vec<Frame> = Vec::new();
    let mut next = Some(name.to_vec());
    loop {
        let depth = stack.len();
        if let Some(name) = next.take() {
            let parent = stack.last().and_then(|frame| frame.dir.as_ref()).unwrap_or(top);
            let entered = parent.child_with(&name, V::RIGHTS).and_then(|(dir, stat)| {
                Ok(Frame { pending: visitor.enter(&dir)?, name, stat, dir: Some(dir) })
            });
            match absent_as_none(entered) {
                Ok(Some(frame)) => {
                    if depth > HELD_OPEN {
                        stack[depth - 1].dir = None;
                    }
                    stack.push(frame);
                }
                Ok(None) => {}
                Err(error) => visitor.failed(error)?,
            }
        }
        let Some(mut frame) = stack.pop() else { return Ok(()) };
        if let Some(child) = frame.pending.pop() {
            next = Some(child.name);
            stack.push(frame);
            continue;
        }
        let Some(dir) = frame.dir.take() else { continue };
        if let Some(above @ Frame { dir: None, .. }) = stack.last_mut() {
            match climb(&dir, &above.stat) {
                Ok(found) => above.dir = Some(found),
                Err(error) => {
                    visitor.failed(error)?;
                    stack.truncate(HELD_OPEN);
                    continue;
                }
            }
        }
        let parent = stack.last().and_then(|frame| frame.dir.as_ref()).unwrap_or(top);
        visitor.leave(parent, &dir, &frame)?;
    }
}

/// The parent of `dir`, provided that it is still the one we came through.
fn climb(dir: &Dir, expected: &Stat) -> io::Result<Dir> {
    let parent = dir.child(b"..")?;
    let found = fs::fstat(&parent)?;
    match (found.st_dev, found.st_ino) == (expected.st_dev, expected.st_ino) {
        true => Ok(parent),
        false => Err(io::Error::other("a directory was moved meanwhile")),
    }
}

struct Removal<F> {
    backwards: bool,
    progress: F,
}

impl<F: FnMut(usize)> Visitor for Removal<F> {
    const RIGHTS: u32 = 0o700;

    fn enter(&mut self, dir: &Dir) -> io::Result<Vec<Listed>> {
        let mut listing = dir.list()?;
        (self.progress)(
            listing.iter().map(|entry| if entry.kind.is_dir() { DIRECTORY } else { 1 }).sum(),
        );
        // Neighbouring inodes share a block.
        listing.sort_unstable_by_key(|entry| entry.inode);
        if self.backwards {
            listing.reverse();
        }
        for entry in listing.extract_if(.., |entry| !entry.kind.is_dir()) {
            unlink(dir, &entry.name, AtFlags::empty())?;
        }
        Ok(listing)
    }

    fn leave(&mut self, parent: &Dir, _: &Dir, frame: &Frame) -> io::Result<()> {
        unlink(parent, &frame.name, AtFlags::REMOVEDIR)
    }

    fn failed(&mut self, error: io::Error) -> io::Result<()> {
        Err(error)
    }
}

fn unlink(dir: &Dir, name: &[u8], flags: AtFlags) -> io::Result<()> {
    match fs::unlinkat(dir, name, flags) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

struct Usage {
    since: i64,
    bytes: u64,
    linked: HashSet<u64>,
}

impl Usage {
    fn add(&mut self, stat: &Stat) {
        let is_first_link = stat.st_nlink < 2 || is_dir(stat) || self.linked.insert(stat.st_ino);
        if is_first_link && Stamp::of(stat).ctime >= self.since {
            self.bytes += stat.st_blocks as u64 * 512;
        }
    }
}

impl Visitor for Usage {
    const RIGHTS: u32 = 0o500;

    fn enter(&mut self, dir: &Dir) -> io::Result<Vec<Listed>> {
        let mut listing = dir.list()?;
        for entry in &listing {
            if let Ok(Some(stat)) = dir.stat(&entry.name) {
                self.add(&stat);
            }
        }
        listing.retain(|entry| entry.kind.is_dir());
        Ok(listing)
    }

    /// Restores the directory's mode, since the worker may still be running.
    fn leave(&mut self, _: &Dir, dir: &Dir, frame: &Frame) -> io::Result<()> {
        if frame.stat.st_mode & Self::RIGHTS != Self::RIGHTS {
            let _ = fs::fchmod(dir, Mode::from_raw_mode(frame.stat.st_mode));
        }
        Ok(())
    }

    fn failed(&mut self, _: io::Error) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_deep_locked_tree_is_measured_and_removed_and_its_links_are_not_followed() {
        let temp = tempfile::tempdir().unwrap();
        let (tree, outside) = (temp.path().join("tree"), temp.path().join("outside"));
        std::fs::create_dir_all(tree.join("locked")).unwrap();
        std::fs::create_dir(&outside).unwrap();
        std::fs::write(outside.join("canary"), vec![1; 64 << 20]).unwrap();
        symlink(&outside, tree.join("out")).unwrap();
        std::fs::write(tree.join("locked/data"), vec![1; 1 << 20]).unwrap();
        std::fs::hard_link(tree.join("locked/data"), tree.join("again")).unwrap();
        fs::chmod(tree.join("locked"), Mode::empty()).unwrap();
        let shallow = disk_usage(&tree);
        assert!((1 << 20..2 << 20).contains(&shallow), "{shallow}");
        assert_eq!(tree.join("locked").metadata().unwrap().permissions().mode() & 0o777, 0);

        let bottom = (0..5000).fold(Dir::open(&tree).unwrap(), |dir, _| dir.make(b"d").unwrap());
        bottom.write(b"data", &vec![1; 1 << 20]).unwrap();
        assert!((shallow + (1 << 20)..64 << 20).contains(&disk_usage(&tree)));

        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && outside.join("canary").exists());
        remove_tree(&tree.join("absent")).unwrap();
    }
}
