//! Pins of one file and of one directory.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::text;

/// What is read again when a pin is checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Recheck {
    Changed,
    All,
}

/// A file's identity. Any write moves `ctime`, which only the clock can set, so equal identities
/// mean equal bytes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Identity {
    dev: u64,
    ino: u64,
    size: u64,
    mtime: (i64, i64),
    ctime: (i64, i64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FilePin {
    /// As the loader opens it, so that a link pointed elsewhere is noticed too.
    pub path: PathBuf,
    pub sha256: String,
    identity: Identity,
}

/// A directory in which the loader looks for the tool's libraries. It need not exist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SearchPin {
    pub path: PathBuf,
    entries: BTreeSet<String>,
    identity: Option<Identity>,
}

impl Identity {
    fn of(stat: &Metadata) -> Self {
        Self {
            dev: stat.dev(),
            ino: stat.ino(),
            size: stat.size(),
            mtime: (stat.mtime(), stat.mtime_nsec()),
            ctime: (stat.ctime(), stat.ctime_nsec()),
        }
    }

    fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|stat| Self::of(&stat))
    }
}

impl FilePin {
    pub fn take(path: &Path) -> Result<Self, String> {
        let (sha256, identity) =
            hash(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Self { path: path.to_owned(), sha256, identity })
    }

    /// The same pin with today's identity, or what differs.
    pub fn check(&self, recheck: Recheck) -> Result<Self, String> {
        if recheck == Recheck::Changed && Identity::at(&self.path) == Some(self.identity) {
            return Ok(self.clone());
        }
        let now = Self::take(&self.path)?;
        if now.sha256 != self.sha256 {
            let (path, was, is) = (self.path.display(), &self.sha256, &now.sha256);
            return Err(format!("{path} has changed: its SHA-256 is {is}, not {was}"));
        }
        Ok(now)
    }
}

impl SearchPin {
    pub fn take(path: &Path) -> Result<Self, String> {
        let identity = Identity::at(path);
        let name = |entry: fs::DirEntry| text::escape(entry.file_name());
        let entries = match identity {
            None => BTreeSet::new(),
            Some(_) => (fs::read_dir(path).and_then(|all| all.map(|one| one.map(name)).collect()))
                .map_err(|error| format!("cannot list {}: {error}", path.display()))?,
        };
        Ok(Self { path: path.to_owned(), entries, identity })
    }

    /// The same pin with today's identity, or what was added.
    pub fn check(&self, recheck: Recheck) -> Result<Self, String> {
        if recheck == Recheck::Changed && Identity::at(&self.path) == self.identity {
            return Ok(self.clone());
        }
        let now = Self::take(&self.path)?;
        match now.entries.difference(&self.entries).next() {
            Some(added) => Err(format!(
                "{added} was added to {}, where its libraries are looked for",
                self.path.display()
            )),
            None => Ok(now),
        }
    }
}

fn hash(path: &Path) -> io::Result<(String, Identity)> {
    // A FIFO in the file's place must not block the open.
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    // Taken first: a write during the hashing then shows as a changed identity at the next check.
    let stat = file.metadata()?;
    if !stat.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let (mut digest, mut block) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut block)? {
            0 => return Ok((hex::encode(digest.finalize()), Identity::of(&stat))),
            length => digest.update(&block[..length]),
        }
    }
}
