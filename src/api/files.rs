//! The files of a live attempt, from inside its confinement.

use std::fmt;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::names::FileKind;
use super::offload;
use crate::base::{Result, ResultExt, Size};
use crate::service::files;
use crate::store::AttemptDir;

const MAX_READ: Size = Size(256 << 20);

/// A path inside a live attempt. From [`Attempt::path`](crate::Attempt::path).
///
/// Each operation runs in the confinement, so it can do what a command there can, and no symlink
/// leads it out. [`Error::errno`](crate::Error::errno) gives what the kernel said. Dropping a future
/// ends its operation, and may leave a part of a file.
#[derive(Clone)]
#[must_use]
pub struct SandboxPath {
    attempt: AttemptDir,
    path: PathBuf,
    user: Option<String>,
    mode: Option<u32>,
}

/// What is known of one file. The worker chose its name and its target, and bytes of them that are
/// not UTF-8 are replaced.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// The last part of its path.
    pub name: String,
    /// A symlink is not followed.
    pub kind: FileKind,
    /// The permission bits.
    pub mode: u32,
    /// In bytes.
    pub size: u64,
    /// To the millisecond.
    pub modified: SystemTime,
    /// Where a symlink leads.
    pub target: Option<String>,
}

impl SandboxPath {
    pub(super) fn new(attempt: AttemptDir, path: PathBuf) -> Self {
        Self { attempt, path, user: None, mode: None }
    }

    /// Acts as `USER[:GROUP]`, in an attempt whose policy names a user.
    pub fn user(self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Has a write set these permission bits.
    pub fn mode(self, mode: u32) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// Reads a file of up to 256 MiB.
    pub async fn read(&self) -> Result<Vec<u8>> {
        self.inside(async |file| file.read().await?.read_to_end(MAX_READ).await).await
    }

    /// Streams a file of any size to `sink`, on another thread, and gives that back.
    pub async fn read_into<W: Write + Send + 'static>(&self, mut sink: W) -> Result<W> {
        self.inside(async move |file| {
            let mut file = file.read().await?;
            while let Some(chunk) = file.next().await? {
                sink.write_all(&chunk).context("cannot pass on a file")?;
            }
            sink.flush().context("cannot pass on a file").map(|()| sink)
        })
        .await
    }

    /// Replaces the file's contents, and makes it and its parents if they are missing.
    pub async fn write(&self, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.write_from(std::io::Cursor::new(bytes.into())).await
    }

    /// As [`write`](Self::write), streamed from `source` on another thread.
    pub async fn write_from(&self, source: impl Read + Send + 'static) -> Result<()> {
        self.fill(false, source).await
    }

    /// As [`write`](Self::write), at the file's end.
    pub async fn append(&self, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.fill(true, std::io::Cursor::new(bytes.into())).await
    }

    /// Describes the file.
    pub async fn stat(&self) -> Result<FileInfo> {
        self.inside(async |file| file.stat(false).await).await.map(FileInfo::of)
    }

    /// Describes a directory's entries, in the order of their names: up to about 300,000.
    pub async fn list(&self) -> Result<Vec<FileInfo>> {
        let entries = self.inside(async |file| file.list().await).await?;
        Ok(entries.into_iter().map(FileInfo::of).collect())
    }

    /// Makes the directory and its missing parents.
    pub async fn make_dir(&self) -> Result<()> {
        self.inside(async |file| file.make_dir().await).await
    }

    /// Removes a file or an empty directory.
    pub async fn remove(&self) -> Result<()> {
        self.inside(async |file| file.remove(false).await).await
    }

    /// Removes a file, or a directory with all that it holds.
    pub async fn remove_all(&self) -> Result<()> {
        self.inside(async |file| file.remove(true).await).await
    }

    /// Renames it, within one mount.
    pub async fn rename(&self, to: impl Into<PathBuf>) -> Result<()> {
        let to = to.into();
        self.inside(async move |file| file.rename(to).await).await
    }

    async fn fill(&self, append: bool, source: impl Read + Send + 'static) -> Result<()> {
        let mode = self.mode;
        self.inside(async move |file| file.write(append, mode).await?.write_all_of(source).await)
            .await
    }

    async fn inside<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(files::SandboxPath<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self { attempt, path, user, .. } = self.clone();
        let work =
            async move || work(files::SandboxPath { attempt: &attempt, path: &path, user }).await;
        offload::cancellable(work).await
    }
}

impl fmt::Debug for SandboxPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (attempt, path) = (self.attempt.id(), &self.path);
        f.debug_struct("SandboxPath")
            .field("attempt", &attempt)
            .field("path", path)
            .finish_non_exhaustive()
    }
}

impl FileInfo {
    fn of(
        files::FileInfo { name, kind, mode, size, modified_ms, target }: files::FileInfo,
    ) -> Self {
        let modified = SystemTime::UNIX_EPOCH + Duration::from_millis(modified_ms);
        Self { name, kind: FileKind::of(kind), mode, size, modified, target }
    }
}
