//! Stops a sandbox's processes for a moment, so that its files hold still.
//!
//! It uses signals, since most hosts give a user no cgroup to freeze. Parents stop first and go on
//! last, so that no shell sees one of its jobs stopped.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use procfs::process::Process;
use rustix::process::Signal;

use super::process_set::ProcessSet;
use crate::host::process::{self, Identity};

/// How long the processes get to stop. One that keeps forking or waking itself never does.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long a thread in an uninterruptible wait is waited for. The parent of a stopped `vfork`
/// child stays in one.
const UNINTERRUPTIBLE_TIMEOUT: Duration = Duration::from_millis(200);

const POLL: Duration = Duration::from_micros(100);

/// The processes that were stopped, which go on when this is dropped.
pub struct Paused(Vec<Identity>);

impl Paused {
    /// Stops the worker's processes. Under a kernel of its own, `only_init` stops that kernel.
    pub fn new(processes: &ProcessSet, only_init: bool) -> io::Result<Self> {
        let (mut paused, began) = (Self(Vec::new()), Instant::now());
        loop {
            let mut members = match only_init {
                true => processes.init.iter().cloned().collect(),
                false => processes.workers()?,
            };
            let spares_waiters = began.elapsed() > UNINTERRUPTIBLE_TIMEOUT;
            members.retain(|member| {
                !is_still(member.pid, spares_waiters && paused.0.contains(member))
            });
            if members.is_empty() {
                return Ok(paused);
            } else if began.elapsed() > TIMEOUT {
                return Err(io::Error::other("the worker's processes do not hold still"));
            }
            members.sort_by_key(|member| (member.start_time, member.pid));
            let parent = |member: &Identity| Some(process::stat(member.pid).ok()??.ppid);
            let parents: HashSet<_> = members.iter().filter_map(parent).collect();
            for member in members {
                member.open()?.inspect(|handle| handle.signal(Signal::STOP));
                let signalled = Instant::now();
                while parents.contains(&member.pid)
                    && !is_still(member.pid, false)
                    && signalled.elapsed() < UNINTERRUPTIBLE_TIMEOUT
                {
                    std::thread::sleep(POLL);
                }
                if !paused.0.contains(&member) {
                    paused.0.push(member);
                }
            }
            std::thread::sleep(POLL);
        }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        for handle in self.0.iter().rev().filter_map(|member| member.open().ok()?) {
            handle.signal(Signal::CONT);
        }
    }
}

fn is_still(pid: i32, spares_waiters: bool) -> bool {
    let threads =
        Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten();
    threads
        .filter_map(|thread| thread.stat().ok())
        .all(|thread| "TtZX".contains(thread.state) || (spares_waiters && thread.state == 'D'))
}
