//! Identifies processes so that a reused pid is never mistaken for an earlier one.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;

use procfs::process::Stat;
use procfs::{FromRead, ProcError};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub boot_id: String,
    pub pid: i32,
    /// In clock ticks since boot.
    pub start_time: u64,
}

impl Identity {
    /// Identifies the process `pid`, if there is one.
    pub fn of(pid: i32) -> io::Result<Option<Self>> {
        let Some(stat) = stat(pid)? else { return Ok(None) };
        Ok(Some(Self { boot_id: boot_id()?.to_owned(), pid, start_time: stat.starttime }))
    }

    /// Opens a pidfd for this very process, unless it has ended.
    pub fn open(&self) -> io::Result<Option<Handle>> {
        if self.boot_id != boot_id()? {
            return Ok(None);
        }
        // The check comes after the handle, so that it vouches for the handle.
        let Some(handle) = Handle::open(self.pid)? else { return Ok(None) };
        let same = stat(self.pid)?.is_some_and(|stat| stat.starttime == self.start_time);
        Ok((same && !handle.has_ended()).then_some(handle))
    }
}

/// A pidfd.
#[derive(Debug)]
pub struct Handle(OwnedFd);

impl Handle {
    pub fn open(pid: i32) -> io::Result<Option<Self>> {
        let Some(pid) = Pid::from_raw(pid.max(0)) else { return Ok(None) };
        match rustix::process::pidfd_open(pid, PidfdFlags::empty()) {
            Ok(fd) => Ok(Some(Self(fd))),
            // The last two: the number now belongs to a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Sends a signal. Errors are ignored, since the later scan finds any process that survives.
    pub fn signal(&self, signal: Signal) {
        let _ = rustix::process::pidfd_send_signal(&self.0, signal);
    }

    /// Whether all threads of the process have exited. It may still be a zombie.
    pub fn has_ended(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Reaps the process if it is a zombie child of this one.
    pub fn reap(&self) {
        use rustix::process::{WaitId, WaitIdOptions, waitid};
        let _ =
            waitid(WaitId::PidFd(self.0.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
    }

    pub async fn ended(&self) -> io::Result<()> {
        // tokio has no type for a pidfd, and its pipe waits on any descriptor. Each task that waits
        // needs a copy, since a descriptor can be registered only once.
        let watched =
            tokio::net::unix::pipe::Receiver::from_owned_fd_unchecked(self.0.try_clone()?)?;
        watched.readable().await
    }
}

/// Reads `/proc/PID/stat`. `None` only if the process is gone.
pub fn stat(pid: i32) -> io::Result<Option<Stat>> {
    match read(format!("/proc/{pid}/stat")) {
        Ok(bytes) if bytes.is_empty() => Ok(None),
        Ok(bytes) => {
            Stat::from_read(&bytes[..]).map(Some).map_err(|e: ProcError| io::Error::other(e))
        }
        Err(error) if is_gone(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Reads a file of `/proc` in few calls. It states no size, so `fs::read` would take many.
pub fn read(path: impl AsRef<std::path::Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8192);
    std::fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The pids that `/proc` lists.
pub fn pids(proc: &std::fs::File) -> io::Result<Vec<i32>> {
    let mut pids = Vec::new();
    for entry in rustix::fs::Dir::read_from(proc)? {
        pids.extend(entry?.file_name().to_str().ok().and_then(|name| name.parse::<i32>().ok()));
    }
    Ok(pids)
}

/// How many threads `uid` has on the host.
pub fn tasks_of(uid: u32) -> u32 {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let owned = processes.filter(|process| process.uid().is_ok_and(|owner| owner == uid));
    owned.filter_map(|process| process.stat().ok()).map(|stat| stat.num_threads as u32).sum()
}

pub fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::SRCH))
}

pub fn boot_id() -> io::Result<&'static str> {
    static BOOT_ID: OnceLock<String> = OnceLock::new();
    if let Some(known) = BOOT_ID.get() {
        return Ok(known);
    }
    let read = procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?;
    Ok(BOOT_ID.get_or_init(|| read.trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_opens_only_the_process_that_it_names() {
        let me = Identity::of(std::process::id() as i32).unwrap().unwrap();
        assert!(me.open().unwrap().is_some());
        let earlier = Identity { start_time: me.start_time - 1, ..me.clone() };
        assert!(earlier.open().unwrap().is_none());
        let other_boot = Identity { boot_id: "another".into(), ..me };
        assert!(other_boot.open().unwrap().is_none());
    }
}
