//! A directory handle that never follows a symlink.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{
    self, AtFlags, FileType, FlockOperation, Mode, OFlags, RawDir, RenameFlags, SeekFrom, Stat,
};
use rustix::io::Errno;

use super::node::Node;
use crate::base::{Size, text};
use crate::workspace::path::{Raw, RelPath};

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
const READ: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

#[derive(Debug)]
pub struct Dir {
    fd: OwnedFd,
    /// Whether to give the owner back the right to read what lies below.
    unlocks: bool,
}

pub struct Listed {
    pub name: Vec<u8>,
    pub kind: FileType,
    pub inode: u64,
}

impl Dir {
    /// Opens a trusted `path`, whose symlinks are followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { fd: fs::open(path, DIRECTORY, Mode::empty())?, unlocks: false })
    }

    /// Makes this handle restore read rights as it goes, so that a mode of 000 hides nothing in a
    /// worker's tree.
    pub fn unlocking(self) -> Self {
        Self { unlocks: true, ..self }
    }

    pub fn unlocks(&self) -> bool {
        self.unlocks
    }

    /// Opens the directory at `path` in one call, and changes no mode.
    pub fn beneath(&self, path: &RelPath) -> io::Result<Self> {
        let resolve = fs::ResolveFlags::NO_SYMLINKS | fs::ResolveFlags::NO_XDEV;
        let fd = fs::openat2(self, path.or_dot(), DIRECTORY, Mode::empty(), resolve)?;
        Ok(Self { fd, unlocks: false })
    }

    /// Whether a write through a mapping can leave a file's ctime as it is, as on tmpfs.
    pub fn misses_mapped_writes(&self) -> bool {
        fs::fstatfs(self).is_ok_and(|disk| disk.f_type == libc::TMPFS_MAGIC as fs::FsWord)
    }

    /// Gives a ctime that no later change on this file system can be before. A kernel with
    /// fine-grained timestamps gives one to an inode that was just looked at, hence the two turns.
    pub fn clock(&self) -> io::Result<i64> {
        let now = fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
        (0..2).try_fold(0, |_, _| {
            fs::futimens(self, &fs::Timestamps { last_access: now, last_modification: now })?;
            Ok(super::node::Stamp::of(&fs::fstat(self)?).ctime)
        })
    }

    pub fn child(&self, name: &[u8]) -> io::Result<Self> {
        if self.unlocks {
            return Ok(self.child_with(name, 0o500)?.0);
        }
        let fd = fs::openat(self, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(Self { fd, unlocks: false })
    }

    /// Opens a directory and gives its owner `rights`. Also returns its status from before that.
    pub(super) fn child_with(&self, name: &[u8], rights: u32) -> io::Result<(Self, Stat)> {
        let flags = DIRECTORY | OFlags::NOFOLLOW;
        let (fd, stat) = match fs::openat(self, name, flags, Mode::empty()) {
            Err(Errno::ACCESS) => self.open_locked(name, FileType::Directory, rights, DIRECTORY)?,
            opened => {
                let fd = opened?;
                let stat = fs::fstat(&fd)?;
                if stat.st_mode & rights != rights {
                    // If this fails, so does the access that needed it, with a better message.
                    let _ = fs::fchmod(&fd, Mode::from_raw_mode(stat.st_mode | rights));
                }
                (fd, stat)
            }
        };
        Ok((Self { fd, unlocks: self.unlocks }, stat))
    }

    /// Opens an entry that its mode forbids. `chmod` follows symlinks, so the mode is changed
    /// through a descriptor.
    fn open_locked(
        &self,
        name: &[u8],
        kind: FileType,
        rights: u32,
        flags: OFlags,
    ) -> io::Result<(OwnedFd, Stat)> {
        let pin = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let pinned = fs::openat(self, name, pin, Mode::empty())?;
        let stat = fs::fstat(&pinned)?;
        if FileType::from_raw_mode(stat.st_mode) != kind {
            return Err(Errno::ACCESS.into());
        }
        let path = format!("/proc/self/fd/{}", pinned.as_raw_fd());
        fs::chmod(&path, Mode::from_raw_mode(stat.st_mode | rights))?;
        Ok((fs::open(&path, flags, Mode::empty())?, stat))
    }

    /// Opens the subdirectory `name`. `None` if it is absent or is anything else.
    pub fn try_child(&self, name: &[u8]) -> io::Result<Option<Self>> {
        absent_as_none(self.child(name))
    }

    /// Opens the directory at `path`. `None` if a part of that is absent or is no directory.
    pub fn descend(&self, path: &RelPath) -> io::Result<Option<Self>> {
        let mut names = path.names();
        let mut at = self.try_child(names.next().unwrap_or(b"."))?;
        for name in names {
            let Some(dir) = at else { break };
            at = dir.try_child(name)?;
        }
        Ok(at)
    }

    /// The directory that holds `path`, which must be there.
    pub fn parent_of(&self, path: &RelPath) -> io::Result<Self> {
        self.descend(&path.parent())?.ok_or_else(|| Errno::NOENT.into())
    }

    /// Opens the directory `name`, making it if it is absent.
    pub fn make(&self, name: &[u8]) -> io::Result<Self> {
        match fs::mkdirat(self, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.child(name),
            Err(error) => Err(error.into()),
        }
    }

    pub fn make_all(&self, path: &RelPath) -> io::Result<Self> {
        path.names().try_fold(self.child(b".")?, |dir, name| dir.make(name))
    }

    pub fn list(&self) -> io::Result<Vec<Listed>> {
        fs::seek(self, SeekFrom::Start(0))?;
        let mut buffer = Vec::with_capacity(32 << 10);
        let mut reader = RawDir::new(self, buffer.spare_capacity_mut());
        let mut listing = Vec::new();
        while let Some(entry) = reader.next() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let kind = match entry.file_type() {
                _ if matches!(name, b"." | b"..") => continue,
                FileType::Unknown => match self.stat(name)? {
                    Some(stat) => FileType::from_raw_mode(stat.st_mode),
                    None => continue,
                },
                kind => kind,
            };
            listing.push(Listed { name: name.to_vec(), kind, inode: entry.ino() });
        }
        Ok(listing)
    }

    pub fn stat(&self, name: &[u8]) -> io::Result<Option<Stat>> {
        absent_as_none(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into))
    }

    pub fn node(&self, name: &[u8]) -> io::Result<Option<Node>> {
        let Some(stat) = self.stat(name)? else { return Ok(None) };
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Some(Node::Dir),
            FileType::RegularFile => Some(Node::file(&stat)),
            FileType::Symlink => {
                absent_as_none(fs::readlinkat(self, name, Vec::new()).map_err(Into::into))?
                    .map(|target| Node::Link(Raw(target.into_bytes())))
            }
            FileType::Fifo => Some(Node::Fifo),
            _ => Some(Node::Special),
        })
    }

    pub fn node_at(&self, path: &RelPath) -> io::Result<Option<Node>> {
        self.descend(&path.parent())?.map_or(Ok(None), |dir| dir.node(path.name()))
    }

    /// Opens the regular file `name`. `None` if it is absent or is anything else.
    pub fn file(&self, name: &[u8]) -> io::Result<Option<(File, Stat)>> {
        let opened = match fs::openat(self, name, READ | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::ACCESS) if self.unlocks => {
                self.open_locked(name, FileType::RegularFile, 0o400, READ).map(|(fd, _)| fd)
            }
            Err(Errno::NXIO) => return Ok(None),
            opened => opened.map_err(Into::into),
        };
        let Some(fd) = absent_as_none(opened)? else { return Ok(None) };
        let stat = fs::fstat(&fd)?;
        Ok(FileType::from_raw_mode(stat.st_mode).is_file().then(|| (fd.into(), stat)))
    }

    /// The bytes of a regular file, which may not be longer than `limit`.
    pub fn read(&self, name: &[u8], limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some((file, stat)) = self.file(name)? else { return Ok(None) };
        if stat.st_size as u64 > limit {
            let (name, limit) = (text::escape_bytes(name), Size(limit));
            return Err(io::Error::other(format!("{name} is larger than {limit}")));
        }
        let mut bytes = Vec::with_capacity(stat.st_size as usize);
        file.take(stat.st_size as u64).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// Creates a file. Fails if anything is there already, a symlink included.
    pub fn create(&self, name: &[u8], mode: u32) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(mode))?.into())
    }

    /// Renames without replacing, also on file systems that cannot do so in one call.
    pub fn rename_new(&self, name: &[u8], to: &Self, new_name: &[u8]) -> io::Result<()> {
        match fs::renameat_with(self, name, to, new_name, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL) if to.stat(new_name)?.is_some() => Err(Errno::EXIST.into()),
            Err(Errno::INVAL) => Ok(fs::renameat(self, name, to, new_name)?),
            renamed => Ok(renamed?),
        }
    }

    /// Waits for an exclusive lock, which lasts as long as this handle. Some network file systems
    /// lock no directory, so callers must still check what they replace.
    pub fn lock_if_possible(&self) {
        let _ = rustix::io::retry_on_intr(|| fs::flock(self, FlockOperation::LockExclusive));
    }

    /// Hands a new entry to `owner`, as far as we may: root must not leave its own files in a
    /// user's checkout.
    pub fn give(&self, name: &[u8], (uid, gid): (u32, u32)) {
        if rustix::process::geteuid().is_root() {
            let (uid, gid) = (fs::Uid::from_raw(uid), fs::Gid::from_raw(gid));
            let _ = fs::chownat(self, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW);
        }
    }

    pub fn write(&self, name: &[u8], bytes: &[u8]) -> io::Result<File> {
        let mut file = self.create(name, 0o666)?;
        file.write_all(bytes)?;
        Ok(file)
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Turns the errors for a missing entry, or for a symlink in its place, into `None`.
pub(super) fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error) => match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            _ => Err(error),
        },
    }
}

/// The names in `listing` that are numbers, in their order.
pub fn numbered(listing: &[Listed]) -> Vec<u32> {
    let mut numbers: Vec<u32> =
        listing.iter().filter_map(|entry| str::from_utf8(&entry.name).ok()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}
