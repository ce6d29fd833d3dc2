//! The worker's output on disk, capped by keeping two halves and dropping the older.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The log files of standard output and standard error.
pub const NAMES: [&str; 2] = ["stdout.log", "stderr.log"];

fn older(path: &Path) -> PathBuf {
    path.with_extension("log.1")
}

fn cut_mark(path: &Path) -> PathBuf {
    path.with_extension("log.cut")
}

/// Whether the cap has dropped the log's start.
pub fn is_cut(path: &Path) -> bool {
    cut_mark(path).exists()
}

pub struct Log {
    path: PathBuf,
    half: u64,
    file: Option<File>,
    written: u64,
}

impl Log {
    pub fn new(path: PathBuf, cap: u64) -> Self {
        Self { path, half: cap / 2, file: None, written: 0 }
    }

    /// Appends output. What cannot be kept is dropped, since neither the cap nor a full disk may
    /// end a run.
    pub fn keep(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.half > 0 {
            if self.written == self.half {
                // Renaming over the older half would make ext4 write this one out at once.
                if fs::remove_file(older(&self.path)).is_ok() && !is_cut(&self.path) {
                    let _ = File::create(cut_mark(&self.path));
                }
                let _ = fs::rename(&self.path, older(&self.path));
                (self.file, self.written) = (None, 0);
            }
            if self.file.is_none() {
                self.file = File::create(&self.path).ok();
            }
            let (now, later) = bytes.split_at(bytes.len().min((self.half - self.written) as usize));
            let Some(Ok(())) = self.file.as_mut().map(|file| file.write_all(now)) else { return };
            self.written += now.len() as u64;
            bytes = later;
        }
    }
}

/// Reads a log from its start, and goes on as it grows.
pub struct Reader {
    path: PathBuf,
    file: Option<File>,
}

impl Reader {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    /// Copies what is new.
    pub fn drain(&mut self, to: &mut dyn Write) -> io::Result<()> {
        loop {
            let inode = |file: &File| file.metadata().map(|found| found.ino()).ok();
            let held = self.file.as_ref().and_then(inode);
            // Asked first: a half that has left its place is complete.
            let grows = fs::metadata(&self.path).is_ok_and(|newest| Some(newest.ino()) == held);
            if let Some(file) = &mut self.file {
                io::copy(file, to)?;
            }
            let unread = |path: PathBuf| File::open(path).ok().filter(|half| inode(half) != held);
            let halves = [older(&self.path), self.path.clone()];
            match halves.into_iter().filter(|_| !grows).find_map(unread) {
                Some(next) => self.file = Some(next),
                None => return Ok(()),
            }
        }
    }
}

/// The unfinished line at the end, which on a terminal is the prompt.
pub fn last_line(path: &Path) -> Vec<u8> {
    tail(path, 1024).rsplit(|byte| *byte == b'\n').next().unwrap_or_default().to_vec()
}

/// The last `length` bytes of a log's newer half.
pub fn tail(path: &Path, length: u64) -> Vec<u8> {
    let mut tail = Vec::new();
    if let Ok(mut file) = File::open(path) {
        let _ = io::Seek::seek(&mut file, io::SeekFrom::End(-(length as i64)));
        let _ = file.take(length).read_to_end(&mut tail);
    }
    tail
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_the_end_within_its_cap_and_a_follower_misses_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(NAMES[0]);
        let (mut log, mut follower, mut followed) =
            (Log::new(path.clone(), 8), Reader::new(path.clone()), Vec::new());
        for piece in ["abcde", "f", "ghijklm", "n"] {
            log.keep(piece.as_bytes());
            follower.drain(&mut followed).unwrap();
        }
        let mut kept = Vec::new();
        Reader::new(path.clone()).drain(&mut kept).unwrap();
        assert_eq!(kept, b"ijklmn");
        assert_eq!(followed, b"abcdefghijklmn");
        assert!(is_cut(&path));
    }
}
