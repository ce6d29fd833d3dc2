//! What a process can do to confine itself, for the engines that leave it to init.

use std::ffi::{c_int, c_long, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::{check, prctl, syscall};

const SYS_CAPSET: c_long = if cfg!(target_arch = "x86_64") { 126 } else { 91 };
const SYS_LANDLOCK_RESTRICT_SELF: c_long = 446;
const PR_GET_SECCOMP: c_int = 21;
const PR_SET_SECCOMP: c_int = 22;
const PR_CAPBSET_DROP: c_int = 24;
const PR_SET_NO_NEW_PRIVS: c_int = 38;
const PR_GET_NO_NEW_PRIVS: c_int = 39;
const SECCOMP_MODE_FILTER: c_ulong = 2;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
const INSTRUCTION: usize = 8;

/// `struct sock_fprog`.
#[repr(C)]
struct Filter(u16, *const u8);

/// Calls `prctl` with one integer argument.
fn control(option: c_int, value: c_ulong) -> io::Result<c_long> {
    // SAFETY: callers pass only options that take no pointer.
    check(unsafe { prctl(option, value, 0usize, 0usize, 0usize) })
}

/// Installs a seccomp filter. It also sets no-new-privileges, which the kernel requires for that.
pub fn install_filter(program: &[u8]) -> io::Result<()> {
    control(PR_SET_NO_NEW_PRIVS, 1)?;
    let count = u16::try_from(program.len() / INSTRUCTION).map_err(io::Error::other)?;
    // SAFETY: the filter points at `count` whole instructions, which the kernel copies.
    check(unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &Filter(count, program.as_ptr())) })
        .map(drop)
}

pub fn restrict(ruleset: BorrowedFd) -> io::Result<()> {
    // SAFETY: the call takes a descriptor and flags.
    check(unsafe { syscall(SYS_LANDLOCK_RESTRICT_SELF, c_long::from(ruleset.as_raw_fd()), 0usize) })
        .map(drop)
}

pub fn drop_capabilities() -> io::Result<()> {
    // The first number that the kernel does not know ends the set.
    (0..64).take_while(|number| control(PR_CAPBSET_DROP, *number).is_ok()).for_each(drop);
    // SAFETY: version 3 reads a header of two words and six words of sets.
    check(unsafe { syscall(SYS_CAPSET, &[CAPABILITY_VERSION_3, 0], &[0u32; 6]) }).map(drop)
}

pub fn has_no_new_privileges() -> bool {
    control(PR_GET_NO_NEW_PRIVS, 0).is_ok_and(|set| set == 1)
}

pub fn is_filtered() -> bool {
    control(PR_GET_SECCOMP, 0).is_ok_and(|mode| mode == SECCOMP_MODE_FILTER as c_long)
}
