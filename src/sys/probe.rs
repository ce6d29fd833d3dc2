//! What the proof's synthetic worker needs beyond safe Rust.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use rustix::event::{PollFd, PollFlags, Timespec};

/// What became of a system call that was made behind a tripwire.
#[derive(Debug, PartialEq)]
pub enum Fate {
    /// No filter denied it.
    Passed,
    Denied(i32),
    /// ENOSYS, where the tripwire could only answer ENOSYS too.
    Unclear,
}

/// Makes a system call that the kernel never carries out, to learn whether a filter denies it.
///
/// A thread installs one more filter, which hands that call to a listener. A denial by any other
/// filter takes precedence, so the listener hears only of calls that would have run. That makes
/// it harmless to try `reboot` as root, and tells the filter's EPERM from the kernel's.
pub fn try_call(number: u32, args: [u64; 6]) -> io::Result<Fate> {
    let (send_listener, listener) = mpsc::channel();
    let caller =
        std::thread::Builder::new().spawn(move || -> io::Result<(bool, Option<i32>)> {
            let listener = lay_tripwire(number)?;
            let listening = listener.is_some();
            let _ = send_listener.send(listener);
            let [a, b, c, d, e, f] = args;
            // SAFETY: this thread's tripwire stops exactly this call before the kernel looks at it.
            unsafe { libc::syscall(libc::c_long::from(number), a, b, c, d, e, f) };
            Ok((listening, io::Error::last_os_error().raw_os_error()))
        })?;
    let mut heard = false;
    // Closing the listener ends a call that waits for it.
    if let Ok(Some(listener)) = listener.recv() {
        while !heard && !caller.is_finished() {
            let mut watched = [PollFd::new(&listener, PollFlags::IN)];
            let _ = rustix::event::poll(
                &mut watched,
                Some(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 }),
            );
            heard = watched[0].revents().contains(PollFlags::IN);
        }
    }
    Ok(match caller.join().map_err(|_| io::Error::other("the calling thread died"))?? {
        _ if heard => Fate::Passed,
        (false, Some(libc::ENOSYS)) => Fate::Unclear,
        (_, errno) => Fate::Denied(errno.unwrap_or(0)),
    })
}

/// Installs the filter that intercepts the call `number`, and returns its listener. gVisor has
/// none, and Linux allows one at a time; the call then goes to a tracer that is not there, which
/// gives ENOSYS.
fn lay_tripwire(number: u32) -> io::Result<Option<OwnedFd>> {
    let install = |action, flags: libc::c_ulong| {
        let step = |code, jf, k| libc::sock_filter { code, jt: 0, jf, k };
        let (load_number, if_equal, give) = (step(0x20, 0, 0), step(0x15, 1, number), 0x06);
        let mut code =
            [load_number, if_equal, step(give, 0, action), step(give, 0, libc::SECCOMP_RET_ALLOW)];
        let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: `program` describes `code`, and both outlive the call, which copies them.
        unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) }
    };
    rustix::thread::set_no_new_privs(true)?;
    match install(libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
        // SAFETY: with that flag, success is a new descriptor that nothing else owns.
        fd @ 0.. => Ok(Some(unsafe { OwnedFd::from_raw_fd(fd as i32) })),
        _ if install(libc::SECCOMP_RET_TRACE, 0) == 0 => Ok(None),
        _ => Err(io::Error::last_os_error()),
    }
}

/// `getpid` through the 32-bit entry. A kernel without that entry kills the process.
#[cfg(target_arch = "x86_64")]
pub fn getpid_as_i386() -> io::Result<i32> {
    let mut result: i32 = 20;
    // SAFETY: getpid touches no memory, and the entry changes only the registers named here.
    unsafe {
        std::arch::asm!("int 0x80", inout("eax") result, out("r8") _, out("r9") _, out("r10") _, out("r11") _);
    }
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn getpid_as_i386() -> io::Result<i32> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Forks a process that only sleeps, and ends by itself should nothing kill it.
pub fn fork_sleeper(seconds: u32) -> io::Result<i32> {
    // SAFETY: the child calls only async-signal-safe functions, and never returns.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: as above.
        0 => unsafe {
            libc::sleep(seconds);
            libc::_exit(0)
        },
        pid => Ok(pid),
    }
}

pub fn ignore_sigterm() {
    // SAFETY: SIG_IGN runs no code.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
}

/// A flag that SIGINT, SIGTERM and SIGHUP set from now on, in place of ending the process.
pub fn catch_interrupts() -> &'static AtomicBool {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
    &INTERRUPTED
}
