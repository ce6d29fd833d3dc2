//! A file that reserves disk space, so that records can be written on a full disk.

use std::fs::{self, File};

use rustix::fs::{FallocateFlags, fallocate};

use super::root::Store;
use crate::base::dirs::space;

const BALLAST: &str = "ballast";

const MAX_BALLAST: u64 = 4 << 20;

impl Store {
    /// Allocates a file that can be deleted to make room for records when the disk is full.
    pub fn keep_ballast(&self) {
        let path = self.root().join(BALLAST);
        let Some((free, total)) = (!path.exists()).then(|| space(self.root())).flatten() else {
            return;
        };
        let size = MAX_BALLAST.min(total / 32);
        if free > 4 * size
            && let Ok(file) = File::create_new(path)
        {
            // Without it, `rm --force` still frees the disk.
            let _ = fallocate(file, FallocateFlags::empty(), 0, size);
        }
    }

    pub fn free_ballast_if_full(&self) {
        if space(self.root()).is_some_and(|(free, total)| free < MAX_BALLAST.min(total / 32) / 4) {
            let _ = fs::remove_file(self.root().join(BALLAST));
        }
    }
}
