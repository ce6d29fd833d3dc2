//! Marks an attempt whose owner wants nothing kept of it, in case that owner is killed.
//!
//! The owner holds a lock on the mark, since it may still read the work of a settled attempt.

use std::fs::{self, File};
use std::io;

use super::attempt::AttemptDir;
use crate::base::{Result, ResultExt};

const MARK: &str = "disposable";

impl AttemptDir {
    /// Lets `gc` and `rm` drop the attempt's work, once the result is dropped or this process ends.
    pub fn mark_disposable(&self) -> Result<File> {
        let mark = File::create(self.dir().join(MARK));
        mark.and_then(|mark| mark.lock().map(|()| mark)).context("cannot mark the attempt")
    }

    /// Takes the mark back, if there is one.
    pub fn unmark_disposable(&self) -> Result<()> {
        match fs::remove_file(self.dir().join(MARK)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.context("cannot keep the attempt"),
        }
    }

    pub(super) fn is_disposable(&self) -> bool {
        File::open(self.dir().join(MARK)).is_ok_and(|mark| mark.try_lock_shared().is_ok())
    }
}
