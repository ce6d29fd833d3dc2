//! Ends a worker that passes its disk limits.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rustix::fs::statfs;
use tokio::time::{Instant, sleep};

use crate::base::dirs::default_reserve;
use crate::base::dirs::space;
use crate::base::{Error, ErrorKind, Size};
use crate::record::Limits;
use crate::workspace;

const DISK_INTERVAL: Duration = Duration::from_millis(500);
const HOME_INTERVAL: Duration = Duration::from_secs(10);
const MIN_INTERVAL: Duration = Duration::from_millis(50);
/// In bytes a second. Free space is polled often enough to catch a worker that writes this fast.
const FASTEST_WRITER: f64 = 4e9;

/// Measures the directories that one worker can write.
pub struct DiskWatch {
    state: PathBuf,
    home: PathBuf,
    /// All of them, the home included.
    trees: Vec<PathBuf>,
    limits: Limits,
    size_at_start: u64,
    started: Timestamp,
    /// How much of the disk the worker must leave free.
    pub reserve: Size,
}

impl DiskWatch {
    /// Measures the starting size. Call it just before the worker starts.
    pub fn new(state: &Path, home: PathBuf, mut trees: Vec<PathBuf>, limits: &Limits) -> Self {
        trees.push(home.clone());
        let default = || Size(space(state).map_or(0, |(_, total)| default_reserve(total)));
        Self {
            state: state.into(),
            home,
            size_at_start: limits.disk.map_or(0, |_| usage_since(&trees, i64::MIN)),
            trees,
            limits: limits.clone(),
            started: Timestamp::now(),
            reserve: limits.reserve.unwrap_or_else(default),
        }
    }

    /// Resolves only if the worker passes a limit. `pids` lists the processes of its sandbox.
    pub async fn exceeded(&self, pids: impl Fn() -> Vec<i32>) -> Error {
        tokio::select! {
            error = self.watch_size(&pids) => error,
            error = self.watch_reserve(&pids) => error,
        }
    }

    /// Checks `--disk` once the worker has ended, which may be before the first poll.
    pub fn exceeded_at_end(&self) -> Option<Error> {
        self.limits.disk.and_then(|_| self.check_size(usage_since(&self.trees, i64::MIN)))
    }

    fn check_size(&self, used: u64) -> Option<Error> {
        let written = Size(used.saturating_sub(self.size_at_start));
        let (limit, what) = match self.limits.disk {
            Some(disk) => (disk, "the worker wrote"),
            None => (self.limits.home, "the worker's home grew"),
        };
        (written > limit).then(|| {
            ErrorKind::LimitExceeded
                .error(format!("{what} over {limit}"))
                .because(format!("it reached {written}"))
                .remedy("raise the limit with --disk")
        })
    }

    async fn watch_size(&self, pids: &impl Fn() -> Vec<i32>) -> Error {
        let interval = if self.limits.disk.is_some() { DISK_INTERVAL } else { HOME_INTERVAL };
        let mut pause = interval;
        loop {
            sleep(pause).await;
            let began = Instant::now();
            let used = match self.limits.disk {
                Some(_) => self.measure(self.trees.clone(), pids(), i64::MIN).await,
                None => self.measure(vec![self.home.clone()], Vec::new(), i64::MIN).await,
            };
            if let Some(error) = self.check_size(used) {
                return error;
            }
            // A large tree is measured less often, so that measuring stays a small part of the time.
            pause = interval.max(began.elapsed() * 10);
        }
    }

    /// Resolves if this worker writes into the reserve. Another process may be the one filling the
    /// disk.
    async fn watch_reserve(&self, pids: &impl Fn() -> Vec<i32>) -> Error {
        let (reserve, mut last_above, mut last_free) = (self.reserve.0, self.started, u64::MAX);
        loop {
            let free = space(&self.state).map_or(u64::MAX, |(free, _)| free);
            if free >= reserve {
                last_above = Timestamp::now();
            } else if free < last_free {
                let since = last_above.as_nanosecond() as i64;
                let written = self.measure(self.trees.clone(), pids(), since).await;
                if written > reserve / 16 {
                    return ErrorKind::LimitExceeded
                        .error("the worker was filling the disk")
                        .because(format!("{} is free, and the reserve is {}", Size(free), self.reserve))
                        .remedy("make room with `immure gc`, or lower `limits.reserve`; the work is kept");
                }
            }
            last_free = free;
            let seconds_left = free.saturating_sub(reserve) as f64 / FASTEST_WRITER;
            sleep(Duration::from_secs_f64(seconds_left).clamp(MIN_INTERVAL, HOME_INTERVAL)).await;
        }
    }

    async fn measure(&self, trees: Vec<PathBuf>, pids: Vec<i32>, since: i64) -> u64 {
        let state = self.state.clone();
        let measure = move || usage_since(&trees, since) + unlinked_usage(&pids, &state, since);
        tokio::task::spawn_blocking(measure).await.unwrap_or(0)
    }
}

fn usage_since(trees: &[PathBuf], since: i64) -> u64 {
    trees.iter().map(|tree| workspace::disk_usage_since(tree, since)).sum()
}

/// The bytes on the state's disk in files that `pids` hold open and that no longer have a name.
fn unlinked_usage(pids: &[i32], state: &Path, since: i64) -> u64 {
    let (disk, mut seen) = (state.metadata().map_or(0, |state| state.dev()), HashSet::new());
    let descriptors = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
    let usage = |path: PathBuf| {
        let file = path.metadata().ok().filter(|file| file.is_file() && file.nlink() == 0)?;
        let is_on_disk = file.dev() == disk
            || statfs(&path).is_ok_and(|found| found.f_type == libc::OVERLAYFS_SUPER_MAGIC);
        let is_recent = file.ctime().saturating_mul(1_000_000_000) + file.ctime_nsec() >= since;
        (is_on_disk && is_recent && seen.insert((file.dev(), file.ino())))
            .then(|| file.blocks() * 512)
    };
    descriptors.flatten().map(|entry| entry.path()).filter_map(usage).sum()
}
