//! Creates, locks and atomically writes files and directories.

use std::fs;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags, RenameFlags, statvfs};

use super::error::{Error, Result, ResultExt};

/// Makes `path` and its missing parents, for this user alone.
pub fn create_private(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|cause| {
        Error::new(format!("cannot create {}", path.display())).because(cause).remedy(
            "make room or give access there, or move it with IMMURE_HOME or IMMURE_TOOLROOT",
        )
    })
}

/// Takes an exclusive lock on the directory `path`. It lasts until the result is dropped.
pub fn lock(path: &Path) -> Result<fs::File> {
    (fs::File::open(path).and_then(|dir| dir.lock().map(|()| dir)))
        .with_context(|| format!("cannot lock {}", path.display()))
}

/// Replaces `path` so that a reader sees the old bytes or the new ones, never a part.
pub fn replace_file(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    StagedFile::write(CWD, path, mode, |mut file| file.write_all(bytes))
        .and_then(StagedFile::commit)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// New contents for a file, written beside it. Dropping this without a commit removes them.
pub struct StagedFile<'a> {
    dir: BorrowedFd<'a>,
    staged: Option<PathBuf>,
    path: PathBuf,
}

impl<'a> StagedFile<'a> {
    /// Has `fill` write the contents for `path`, which is relative to `dir`.
    pub fn write(
        dir: BorrowedFd<'a>,
        path: &Path,
        mode: u32,
        fill: impl FnOnce(&fs::File) -> io::Result<()>,
    ) -> io::Result<Self> {
        let staged = path.with_file_name(format!(".{}.new", random_hex(4)));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(dir, &staged, flags, mode.into())?;
        let staged = Self { dir, staged: Some(staged), path: path.into() };
        fill(&file.into()).map(|()| staged)
    }

    /// Renames the contents into place.
    pub fn commit(mut self) -> io::Result<()> {
        self.rename(RenameFlags::empty())?;
        self.staged = None;
        Ok(())
    }

    /// As [`Self::commit`], for a file that will soon be replaced again. Renaming over a file makes
    /// ext4 start to write it out, which costs a millisecond. An exchange does not.
    pub fn commit_lazily(self) -> io::Result<()> {
        self.rename(RenameFlags::EXCHANGE).or_else(|_| self.commit())
    }

    fn rename(&self, flags: RenameFlags) -> io::Result<()> {
        let staged = self.staged.as_ref().ok_or(io::ErrorKind::NotFound)?;
        Ok(match flags.is_empty() {
            true => rustix::fs::renameat(self.dir, staged, self.dir, &self.path),
            false => rustix::fs::renameat_with(self.dir, staged, self.dir, &self.path, flags),
        }?)
    }
}

impl Drop for StagedFile<'_> {
    fn drop(&mut self) {
        self.staged.take().map(|staged| rustix::fs::unlinkat(self.dir, staged, AtFlags::empty()));
    }
}

/// `bytes` random bytes as hexadecimal, for names that must not collide.
pub fn random_hex(bytes: usize) -> String {
    let mut random = vec![0u8; bytes];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())
    })
    .expect("getrandom exists on every kernel that immure supports");
    hex::encode(random)
}

/// The free and the total bytes of the file system that holds `path`.
pub fn space(path: &Path) -> Option<(u64, u64)> {
    let disk = statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    Some((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
}

pub fn pipe() -> Result<(PipeReader, PipeWriter)> {
    io::pipe().context("cannot make a pipe")
}

/// The paths in `dir`. One that cannot be read has none.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// How much of a disk of `total` bytes is left free by default: a twentieth, and at most 1 GiB.
pub fn default_reserve(total: u64) -> u64 {
    (total / 20).min(1 << 30)
}

/// Names a checkout in the names of files.
pub fn checkout_key(root: &Path) -> String {
    super::text::sha256_hex(root.as_os_str().as_encoded_bytes())[..16].to_owned()
}
