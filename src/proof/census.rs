//! The proof's own reading of `/proc`, which shares no code with the settlement that it checks.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::process::{Pid, PidfdFlags, Signal};

use crate::base::{Result, ResultExt};

/// A process that is alive. With its start time, a reused pid is another process.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Process {
    pub pid: i32,
    parent: i32,
    started: u64,
}

impl Process {
    pub fn find(pid: i32) -> Option<Self> {
        let stat = procfs::process::Process::new(pid).and_then(|found| found.stat()).ok()?;
        let alive = !matches!(stat.state, 'Z' | 'X');
        alive.then_some(Self { pid, parent: stat.ppid, started: stat.starttime })
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).is_some_and(|now| now.started == self.started)
    }

    pub fn kill(&self) {
        let pidfd = Pid::from_raw(self.pid)
            .map(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()));
        if let Some(Ok(pidfd)) = pidfd.filter(|_| self.is_alive()) {
            let _ = rustix::process::pidfd_send_signal(pidfd, Signal::KILL);
        }
    }

    fn command_line(&self) -> Vec<u8> {
        std::fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default()
    }
}

fn all() -> Result<Vec<Process>> {
    let entries = std::fs::read_dir("/proc").context("cannot list /proc")?.flatten();
    Ok(entries
        .filter_map(|entry| Process::find(entry.file_name().to_str()?.parse().ok()?))
        .collect())
}

/// The processes whose program is `executable`.
pub fn running(executable: &Path) -> Result<Vec<Process>> {
    let first = [executable.as_os_str().as_bytes(), b"\0"].concat();
    Ok(all()?.into_iter().filter(|process| process.command_line().starts_with(&first)).collect())
}

/// Everything below `ancestor`, and everything whose command line holds one of `marks`: the
/// engine's helpers leave the tree, and a worker under gVisor has no command line on the host.
pub fn related(ancestor: i32, marks: &[&[u8]]) -> Result<Vec<Process>> {
    let all: BTreeMap<i32, Process> = all()?.into_iter().map(|found| (found.pid, found)).collect();
    let descends = |process: &Process| {
        let line = std::iter::successors(Some(process), |child| all.get(&child.parent));
        line.take(all.len()).any(|step| step.parent == ancestor)
    };
    let marked = |process: &Process| {
        let line = process.command_line();
        marks.iter().any(|mark| line.windows(mark.len()).any(|part| part == *mark))
    };
    Ok(all.values().filter(|process| descends(process) || marked(process)).copied().collect())
}
