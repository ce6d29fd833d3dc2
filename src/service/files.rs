//! Reads and writes single files of a live sandbox, from inside its confinement.
//!
//! Each operation is one command that init carries out itself, so it needs no program of the
//! image's, works on every engine and host, and is in the evidence.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::base::text::shell_word;
use crate::base::{Error, ErrorKind, Result, ResultExt, Size};
use crate::init::wire::{FILE_COMMAND, FileEntry, Wire};
use crate::record::OutcomeKind;
use crate::sandbox::Command;
use crate::store::AttemptDir;
use crate::supervisor::ProcessHandle;

const CHUNK: usize = 256 << 10;
/// The most that a listing may take: about 300,000 entries.
pub const MAX_LISTING: Size = Size(16 << 20);

/// A path inside, and the user who works on it. A relative path starts at the worker's directory.
pub struct SandboxPath<'a> {
    pub attempt: &'a AttemptDir,
    pub path: &'a Path,
    pub user: Option<String>,
}

/// What is known of one file. The worker chose its name and its target.
#[derive(Debug, Clone, PartialEq, Serialize, schemars::JsonSchema)]
pub struct FileInfo {
    pub name: String,
    pub kind: FileKind,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
    /// In milliseconds of Unix time.
    pub modified_ms: u64,
    /// Where a symlink leads.
    pub target: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    Other,
}

/// An operation that is under way. Dropping it kills the command.
pub struct Transfer {
    process: ProcessHandle,
    input: Option<Sender>,
    output: Receiver,
    what: String,
}

impl SandboxPath<'_> {
    /// Starts to read the file. [`Transfer::next`] gives its bytes.
    pub async fn read(&self) -> Result<Transfer> {
        self.start("read", []).await
    }

    /// Starts to write the file, and makes its missing parents. [`Transfer::write`] takes its bytes,
    /// and [`Transfer::finish`] ends it.
    pub async fn write(&self, append: bool, mode: Option<u32>) -> Result<Transfer> {
        if let Some(mode) = mode.filter(|mode| *mode > 0o7777) {
            let error = ErrorKind::InvalidInput.error(format!("{mode:o} is not a file's mode"));
            return Err(error.remedy("give permission bits, up to 7777 in octal"));
        }
        let mode = mode.map(|mode| format!("{mode:o}").into());
        self.start("write", append.then(|| "append".into()).into_iter().chain(mode)).await
    }

    pub async fn stat(&self, follow: bool) -> Result<FileInfo> {
        let mut found =
            self.start("stat", follow.then(|| "follow".into())).await?.entries().await?;
        found.pop().ok_or_else(|| Error::new("the sandbox did not describe the file"))
    }

    /// The entries of a directory, in the order of their names.
    pub async fn list(&self) -> Result<Vec<FileInfo>> {
        let mut entries = self.start("list", []).await?.entries().await?;
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(entries)
    }

    /// Makes the directory and its missing parents.
    pub async fn make_dir(&self) -> Result<()> {
        self.start("mkdir", []).await?.finish().await
    }

    pub async fn remove(&self, recursive: bool) -> Result<()> {
        self.start("remove", recursive.then(|| "recursive".into())).await?.finish().await
    }

    pub async fn rename(&self, to: PathBuf) -> Result<()> {
        self.start("rename", [to.into()]).await?.finish().await
    }

    async fn start(
        &self,
        verb: &str,
        options: impl IntoIterator<Item = OsString>,
    ) -> Result<Transfer> {
        let what = format!("cannot {verb} {}", shell_word(self.path));
        let argv = [FILE_COMMAND.into(), verb.into(), self.path.into()].into_iter().chain(options);
        let command =
            Command { argv: argv.collect(), user: self.user.clone(), ..Command::default() };
        if command.argv.iter().any(|word| word.as_encoded_bytes().contains(&0)) {
            let error = ErrorKind::InvalidInput.error(what).because("a path holds a NUL byte");
            return Err(error.with_errno(libc::EINVAL));
        }
        if command.argv.iter().any(|word| word.len() >= libc::PATH_MAX as usize) {
            let error = ErrorKind::InvalidInput.error(format!("cannot {verb} a file"));
            return Err(error.because("its path is too long").with_errno(libc::ENAMETOOLONG));
        }
        let (process, pipes) = self.attempt.exec(command).await?;
        let input = pipes.stdin.map(|pipe| Sender::from_owned_fd(pipe.into())).transpose();
        let output = Receiver::from_owned_fd(pipes.stdout.into()).context("cannot use a pipe")?;
        Ok(Transfer { process, input: input.context("cannot use a pipe")?, output, what })
    }
}

impl Transfer {
    /// The next bytes of the file, or `None` once all of it has been read.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let mut chunk = Vec::with_capacity(CHUNK);
        match self.output.read_buf(&mut chunk).await.with_context(|| self.what.clone())? {
            0 => self.finish().await.map(|()| None),
            _ => Ok(Some(chunk)),
        }
    }

    /// Writes the next bytes, and waits while the sandbox is behind.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let input =
            self.input.as_mut().ok_or_else(|| ErrorKind::WrongState.error("the file is closed"))?;
        match input.write_all(bytes).await {
            // The command has ended, and its status says why.
            Err(cause) => self.finish().await.and(Err(Error::new(&self.what).because(cause))),
            Ok(()) => Ok(()),
        }
    }

    /// Writes all that `source` holds, and ends the file. It blocks while it reads.
    pub async fn write_all_of(mut self, mut source: impl Read) -> Result<()> {
        let mut chunk = vec![0; CHUNK];
        loop {
            match source.read(&mut chunk) {
                Ok(0) => return self.finish().await,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => self.write(&chunk[..read.with_context(|| self.what.clone())?]).await?,
            }
        }
    }

    /// Reads the rest, unless that is over `limit`.
    pub async fn read_to_end(mut self, limit: Size) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.next().await? {
            if (bytes.len() + chunk.len()) as u64 > limit.0 {
                let error = ErrorKind::LimitExceeded.error(self.what).with_errno(libc::EFBIG);
                return Err(error.because(format!("it is over {limit}")).remedy("stream it"));
            }
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    /// Ends the input, and waits for the result. Call it once.
    pub async fn finish(&mut self) -> Result<()> {
        self.input = None;
        let outcome = self.process.outcome().await?;
        let errno = match (outcome.kind, outcome.code, outcome.reason.clone()) {
            (OutcomeKind::Exited, Some(0), _) => return Ok(()),
            (OutcomeKind::Exited, Some(errno), _) => errno,
            (.., Some(reason)) => return Err(reason.within(&self.what)),
            _ => return Err(ErrorKind::Interrupted.error(&self.what).because(outcome)),
        };
        let kind = match errno {
            libc::ENOENT => ErrorKind::NotFound,
            libc::EACCES | libc::EPERM | libc::EROFS => ErrorKind::Denied,
            libc::ENOSPC | libc::EDQUOT | libc::EFBIG => ErrorKind::LimitExceeded,
            libc::EEXIST | libc::ENOTEMPTY => ErrorKind::Conflict,
            _ => ErrorKind::InvalidInput,
        };
        Err(kind.error(&self.what).because(io::Error::from_raw_os_error(errno)).with_errno(errno))
    }

    async fn entries(self) -> Result<Vec<FileInfo>> {
        let bytes = self.read_to_end(MAX_LISTING).await.map_err(|error| match error.errno() {
            Some(libc::EFBIG) => error.remedy("list it with a command, such as `find`"),
            _ => error,
        })?;
        let mut rest = &bytes[..];
        Ok(std::iter::from_fn(|| FileEntry::take(&mut rest)).map(FileInfo::from).collect())
    }
}

impl From<FileEntry> for FileInfo {
    fn from(FileEntry { name, mode, size, modified_ms, target }: FileEntry) -> Self {
        let kind = match mode & libc::S_IFMT {
            libc::S_IFREG => FileKind::File,
            libc::S_IFDIR => FileKind::Directory,
            libc::S_IFLNK => FileKind::Symlink,
            _ => FileKind::Other,
        };
        let (name, target) =
            (name.to_string_lossy().into(), target.map(|path| path.to_string_lossy().into()));
        Self { name, kind, mode: mode & 0o7777, size, modified_ms, target }
    }
}
