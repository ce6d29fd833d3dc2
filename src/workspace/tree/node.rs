//! The kind and version of one directory entry.

use rustix::fs::{Stat, Timespec, Timestamps};
use serde::{Deserialize, Serialize};

use crate::workspace::path::Raw;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    Dir,
    File {
        mode: u32,
        stamp: Stamp,
    },
    Link(Raw),
    Fifo,
    /// A socket or a device.
    Special,
}

impl Node {
    pub fn file(stat: &Stat) -> Self {
        Self::File { mode: stat.st_mode & 0o7777, stamp: Stamp::of(stat) }
    }

    pub fn is_dir(&self) -> bool {
        *self == Self::Dir
    }

    pub fn is_executable(&self) -> bool {
        matches!(self, Self::File { mode, .. } if mode & 0o100 != 0)
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::File { stamp, .. } => stamp.size,
            Self::Link(target) => target.0.len() as u64,
            _ => 0,
        }
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self::Dir => "directory",
            Self::File { .. } => "file",
            Self::Link(_) => "link",
            Self::Fifo => "fifo",
            Self::Special => "special",
        }
    }
}

/// One version of a file. A process can put back a file's size and mtime, but not its ctime.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u64, u64, i64, i64)", into = "(u64, u64, i64, i64)")]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// In nanoseconds.
    pub mtime: i64,
    pub ctime: i64,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the widths differ between architectures")]
    pub fn of(stat: &Stat) -> Self {
        let nanos = |secs: i64, part: i64| secs.wrapping_mul(1_000_000_000).wrapping_add(part);
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            mtime: nanos(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            ctime: nanos(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }
}

impl From<(u64, u64, i64, i64)> for Stamp {
    fn from((inode, size, mtime, ctime): (u64, u64, i64, i64)) -> Self {
        Self { inode, size, mtime, ctime }
    }
}

impl From<Stamp> for (u64, u64, i64, i64) {
    fn from(stamp: Stamp) -> Self {
        (stamp.inode, stamp.size, stamp.mtime, stamp.ctime)
    }
}

impl Stamp {
    /// The times to give a copy of this file.
    pub fn times(&self) -> Timestamps {
        let time = Timespec {
            tv_sec: self.mtime.div_euclid(SECOND),
            tv_nsec: self.mtime.rem_euclid(SECOND) as _,
        };
        Timestamps { last_access: time, last_modification: time }
    }

    /// Whether a write at this moment could leave the ctime as it is. A ctime without a fraction
    /// is taken to come from a file system that counts seconds.
    pub fn is_recent(&self) -> bool {
        let resolution = if self.ctime % SECOND == 0 { 2 * SECOND } else { SECOND / 50 };
        i128::from(self.ctime) + i128::from(resolution) >= jiff::Timestamp::now().as_nanosecond()
    }
}

/// In nanoseconds.
const SECOND: i64 = 1_000_000_000;
