//! The system calls that the standard library lacks, and all of init's `unsafe`.
//!
//! Every number here is the same on x86-64 and AArch64, unless a `cfg` says otherwise.

pub mod confine;
pub mod event;
pub mod mount;
pub mod network;
pub mod process;
pub mod socket;
pub mod terminal;

use std::ffi::{CString, OsStr, c_int, c_long, c_ulong};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("immure supports Linux on x86-64 and AArch64");

pub const CLONE_NEWNS: c_int = 0x2_0000;
pub const CLONE_NEWUSER: c_int = 0x1000_0000;
pub const CLONE_NEWPID: c_int = 0x2000_0000;
pub const EINVAL: c_int = 22;
pub const ENOENT: c_int = 2;
pub const ENOEXEC: c_int = 8;
pub const SIGCHLD: c_int = 17;
pub const SIGCONT: c_int = 18;
pub const SIGKILL: c_int = 9;
pub const SIGSTOP: c_int = 19;
pub const SIGTERM: c_int = 15;
pub const WNOHANG: c_int = 1;
pub const WUNTRACED: c_int = 2;
const O_CLOEXEC: c_int = 0o200_0000;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    safe fn setns(namespace: c_int, kind: c_int) -> c_int;
    fn setsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        value: *const c_int,
        size: u32,
    ) -> c_int;
}

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// # Safety
/// `result` comes straight from a call that returns either -1 or a descriptor that nothing owns.
unsafe fn own(result: impl Into<c_long>) -> io::Result<OwnedFd> {
    // SAFETY: `check` has ruled out -1, and the caller vouches for the rest.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as c_int) })
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| io::Error::from_raw_os_error(EINVAL))
}
