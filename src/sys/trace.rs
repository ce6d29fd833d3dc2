//! What the proof's synthetic worker does as a debugger would.

use std::io;
use std::ptr::null_mut;

use libc::{c_int, c_long, c_void};

/// The exit status of a child whose call the tracer did not change.
const UNCHANGED: c_int = 255;

fn check(result: c_long) -> io::Result<c_long> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Becomes the tracer of `pid` without stopping it, and lets it go again.
pub fn seize(pid: i32) -> io::Result<()> {
    // SAFETY: PTRACE_SEIZE with no options reads and writes no memory.
    let seize =
        move || check(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0usize, 0usize) }).map(drop);
    // A tracer is a thread, and its end detaches.
    std::thread::spawn(seize).join().map_err(|_| io::Error::other("the tracing thread died"))?
}

/// Succeeds if the memory of `pid` may be read. It asks for an address that nothing maps.
pub fn reach_memory(pid: i32) -> io::Result<()> {
    let mut byte = 0u8;
    let ours = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let theirs = libc::iovec { iov_base: null_mut(), iov_len: 1 };
    // SAFETY: `ours` describes `byte`, and `theirs` is an address of the other process.
    match check(unsafe { libc::process_vm_readv(pid, &ours, 1, &theirs, 1, 0) } as c_long) {
        Err(error) if error.raw_os_error() != Some(libc::EFAULT) => Err(error),
        _ => Ok(()),
    }
}

/// Has a traced child call `getppid`, and turns that into `unshare(0)`, which changes nothing.
/// Fails with the errno that the child got.
pub fn unshare_by_tracer() -> io::Result<()> {
    // SAFETY: the child makes only system calls and never returns, so no lock or allocator matters.
    let child = check(unsafe { libc::fork() }.into())? as i32;
    if child == 0 {
        // SAFETY: none of these calls takes a pointer but the one to errno, which is always valid.
        unsafe {
            if libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) == -1 {
                libc::_exit(UNCHANGED);
            }
            libc::kill(libc::getpid(), libc::SIGSTOP);
            libc::_exit(match libc::syscall(libc::SYS_getppid, 0usize) {
                0 => 0,
                -1 => *libc::__errno_location(),
                _ => UNCHANGED,
            })
        }
    }
    let resume = |request| {
        // SAFETY: with no signal to deliver, these requests read no memory.
        check(unsafe { libc::ptrace(request, child, 0usize, 0usize) }).and_then(|_| wait(child))
    };
    let mut status = wait(child)?;
    if libc::WIFSTOPPED(status) {
        resume(libc::PTRACE_SYSCALL)?;
        replace_call(child, libc::SYS_unshare)?;
        status = resume(libc::PTRACE_CONT)?;
    }
    match libc::WEXITSTATUS(status) {
        _ if !libc::WIFEXITED(status) => Err(io::Error::other("the traced child did not exit")),
        0 => Ok(()),
        UNCHANGED => Err(io::Error::other("the call was not changed")),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

fn wait(child: i32) -> io::Result<c_int> {
    let mut status = 0;
    // SAFETY: `status` is a live `int`.
    check(unsafe { libc::waitpid(child, &mut status, 0) }.into()).map(|_| status)
}

#[cfg(target_arch = "x86_64")]
fn replace_call(child: i32, number: c_long) -> io::Result<()> {
    let register = libc::ORIG_RAX as usize * size_of::<c_long>();
    // SAFETY: PTRACE_POKEUSER takes an offset and a value, and neither is used as a pointer.
    check(unsafe { libc::ptrace(libc::PTRACE_POKEUSER, child, register, number as *mut c_void) })
        .map(drop)
}

#[cfg(target_arch = "aarch64")]
fn replace_call(child: i32, number: c_long) -> io::Result<()> {
    const NT_ARM_SYSTEM_CALL: usize = 0x404;
    let mut number = number as c_int;
    let value =
        libc::iovec { iov_base: (&raw mut number).cast::<c_void>(), iov_len: size_of::<c_int>() };
    // SAFETY: `value` describes `number`, which is only read.
    check(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, child, NT_ARM_SYSTEM_CALL, &value) })
        .map(drop)
}
