//! Writes the log. The file is made by the first entry, so an attempt with none costs nothing.

use std::collections::VecDeque;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::chain::Chain;
use super::entry::LogEntry;

/// The log's name in the relay's directory.
pub const LOG: &str = "receipts.jsonl";

/// Past this size no operation starts. Those under way still get their outcomes.
const MAX_SIZE: u64 = 256 << 20;

pub struct Log {
    dir: PathBuf,
    file: Option<Arc<File>>,
    chain: Chain,
    /// Entries of things that have happened, which the disk would not take yet.
    backlog: VecDeque<(Timestamp, LogEntry)>,
    synced: u64,
    /// Why a sync failed. It is kept, since the kernel may have dropped lines and would not say so
    /// again.
    sync_failure: Option<String>,
}

/// One sync, to be run where blocking is harmless.
pub struct Syncing {
    file: Arc<File>,
    /// On the first sync, the directory whose own name must last too.
    new_dir: Option<PathBuf>,
    lines: u64,
}

impl Log {
    pub fn new(dir: &Path) -> Self {
        Self::continuing(dir, Chain::default())
    }

    pub(super) fn continuing(dir: &Path, chain: Chain) -> Self {
        let backlog = VecDeque::new();
        Self { dir: dir.into(), file: None, chain, backlog, synced: 0, sync_failure: None }
    }

    #[cfg(test)]
    pub fn redirect(&mut self, file: File) {
        self.file = Some(Arc::new(file));
    }

    pub fn head(&self) -> Option<String> {
        self.chain.head.clone()
    }

    pub fn lines(&self) -> u64 {
        self.chain.lines
    }

    /// Writes an entry for something that is about to happen. If this fails, it must not happen.
    pub fn append(&mut self, at: Timestamp, entry: &LogEntry) -> io::Result<()> {
        self.catch_up()?;
        if self.chain.bytes >= MAX_SIZE {
            return Err(io::Error::other(format!("it has reached {} MiB", MAX_SIZE >> 20)));
        }
        self.write(at, entry)
    }

    /// Writes an entry for something that has happened: now, or as soon as the disk takes it.
    pub fn record(&mut self, at: Timestamp, entry: LogEntry) {
        self.backlog.push_back((at, entry));
        let _ = self.catch_up();
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        while let Some((at, entry)) = self.backlog.pop_front() {
            if let Err(error) = self.write(at, &entry) {
                self.backlog.push_front((at, entry));
                return Err(error);
            }
        }
        self.sync_failure.as_deref().map_or(Ok(()), |why| Err(io::Error::other(why)))
    }

    fn write(&mut self, at: Timestamp, entry: &LogEntry) -> io::Result<()> {
        let (line, next) = self.chain.seal(at, entry)?;
        let file = self.file()?;
        (file.write_all_at(&line, self.chain.bytes))
            .inspect_err(|_| drop(file.set_len(self.chain.bytes)))?;
        self.chain = next;
        Ok(())
    }

    fn file(&mut self) -> io::Result<Arc<File>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let mut options = OpenOptions::new();
        let file = options.write(true).create(true).mode(0o600).open(self.dir.join(LOG))?;
        // A crash may have left part of a line.
        if file.metadata()?.len() > self.chain.bytes {
            file.set_len(self.chain.bytes)?;
        }
        Ok(self.file.insert(Arc::new(file)).clone())
    }

    /// Prepares a sync of the first `lines` lines, unless they are durable already.
    pub fn begin_sync(&mut self, lines: u64) -> io::Result<Option<Syncing>> {
        self.catch_up()?;
        let new_dir = (self.synced == 0).then(|| self.dir.clone());
        let file = self.file.clone().filter(|_| self.synced < lines);
        Ok(file.map(|file| Syncing { file, new_dir, lines: self.chain.lines }))
    }

    pub fn end_sync(&mut self, result: io::Result<u64>) -> io::Result<()> {
        self.synced = result.inspect_err(|error| self.sync_failure = Some(error.to_string()))?;
        Ok(())
    }
}

impl Syncing {
    /// Syncs, and returns how many lines are now durable.
    pub fn run(self) -> io::Result<u64> {
        self.file.sync_data()?;
        // The relay's directory, the attempt's and the store's each hold a name that is new.
        for dir in self.new_dir.iter().flat_map(|dir| dir.ancestors().take(3)) {
            match File::open(dir).and_then(|dir| dir.sync_all()) {
                // Some network and FUSE filesystems cannot sync a directory.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                synced => synced?,
            }
        }
        Ok(self.lines)
    }
}
