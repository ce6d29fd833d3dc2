//! Descriptors that this process was started with, which Rust has no owner for.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

/// Whether `fd` came from the caller. Rust opens all of its own with close-on-exec.
fn is_inherited(fd: RawFd) -> bool {
    // SAFETY: F_GETFD takes no argument, and only fails on a number that is not open.
    unsafe { libc::fcntl(fd, libc::F_GETFD) == 0 }
}

/// A copy of the caller's descriptor `fd`. Above 2 the original is closed, so no child inherits it.
pub fn take_inherited(fd: RawFd) -> io::Result<OwnedFd> {
    if !is_inherited(fd) {
        return Err(Errno::BADF.into());
    }
    // SAFETY: F_DUPFD_CLOEXEC takes an integer.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    if fd > 2 {
        // SAFETY: it is inherited, so nothing in this process owns it.
        unsafe { libc::close(fd) };
    }
    // SAFETY: the call above has just made it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Closes the caller's descriptors above 2, so that a caller who waits for them is not kept waiting.
pub fn close_inherited() {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> =
        open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && is_inherited(*fd)) {
        // SAFETY: it is inherited, so nothing in this process owns it.
        unsafe { libc::close(fd) };
    }
}
