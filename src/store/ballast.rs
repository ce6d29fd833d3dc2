//! A file that reserves disk space, so that records can be written on a full disk.

use std::fs::{self, File};

use rustix::fs::{FallocateFlags, fallocate};

use super::root::Store;
use crate::base::dirs::space;

const BALLAST: &str = "ballast";

const MAX_BALLAST: u64 = 4 << 20;
const TRIMMED: u64 = 32 << 10;

/// The size of the ballast on a disk of `total` bytes.
fn whole(total: u64) -> u64 {
    MAX_BALLAST.min(total / 32)
}

impl Store {
    /// Allocates a file that can be deleted to make room for records when the disk is full.
    pub fn keep_ballast(&self) {
        let (path, Some((free, total))) = (self.root().join(BALLAST), space(self.root())) else {
            return;
        };
        let size = whole(total);
        if free > 4 * size
            && !path.metadata().is_ok_and(|file| file.len() >= size)
            && let Ok(file) = File::options().create(true).append(true).open(path)
        {
            // Without it, `rm --force` still frees the disk.
            let _ = fallocate(file, FallocateFlags::empty(), 0, size);
        }
    }

    pub fn free_ballast_if_full(&self) {
        if space(self.root()).is_some_and(|(free, total)| free < whole(total) / 4) {
            let _ = fs::remove_file(self.root().join(BALLAST));
        }
    }

    /// Frees a little of the ballast. Half of it stays, for the record of an attempt's end.
    pub fn trim_ballast(&self) -> std::io::Result<()> {
        let ballast = File::options().write(true).open(self.root().join(BALLAST))?;
        let half = space(self.root()).map_or(MAX_BALLAST, |(_, total)| whole(total)) / 2;
        let now = ballast.metadata()?.len();
        ballast.set_len(now.saturating_sub(TRIMMED).max(now.min(half)))
    }
}
