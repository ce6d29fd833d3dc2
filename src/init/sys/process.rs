//! Forking, identity, descriptors and `exec`.

use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_long, c_uint, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{CLONE_NEWUSER, SIGCHLD, c_string, check, fcntl, own, prctl, setns, syscall};

const SYS_CLONE: c_long = if cfg!(target_arch = "x86_64") { 56 } else { 220 };
const SYS_CLOSE_RANGE: c_long = 436;
const PR_SET_DUMPABLE: c_int = 4;
const PR_SET_CHILD_SUBREAPER: c_int = 36;
const F_SETFD: c_int = 2;
const FD_CLOEXEC: c_int = 1;
const SIG_SETMASK: c_int = 2;

unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
    safe fn getegid() -> u32;
    safe fn geteuid() -> u32;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn setresgid(real: u32, effective: u32, saved: u32) -> c_int;
    safe fn setresuid(real: u32, effective: u32, saved: u32) -> c_int;
    safe fn setsid() -> c_int;
    safe fn umask(mask: u32) -> u32;
    #[link_name = "unshare"]
    safe fn c_unshare(flags: c_int) -> c_int;
    fn close(fd: c_int) -> c_int;
    fn dup2(old: c_int, new: c_int) -> c_int;
    fn execve(path: *const c_char, argv: *const *const c_char, env: *const *const c_char) -> c_int;
    fn getrlimit(resource: c_uint, limits: *mut [u64; 2]) -> c_int;
    fn setgroups(count: usize, groups: *const u32) -> c_int;
    fn setrlimit(resource: c_uint, limits: *const [u64; 2]) -> c_int;
    fn signal(signal: c_int, handler: usize) -> usize;
    fn sigprocmask(how: c_int, set: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
}

pub fn exit_now(status: i32) -> ! {
    _exit(status)
}

pub fn ids() -> (u32, u32) {
    (geteuid(), getegid())
}

pub fn new_session() -> io::Result<()> {
    check(setsid()).map(drop)
}

pub fn set_umask(mask: u32) -> u32 {
    umask(mask)
}

pub fn unshare(namespaces: c_int) -> io::Result<()> {
    check(c_unshare(namespaces)).map(drop)
}

pub fn join_users(namespace: BorrowedFd) -> io::Result<()> {
    check(setns(namespace.as_raw_fd(), CLONE_NEWUSER)).map(drop)
}

/// Signals a process group, which may be gone already.
pub fn signal_group(leader: i32, signal: i32) {
    kill(-leader, signal);
}

/// Signals a process, which may be gone already.
pub fn signal_process(pid: i32, signal: i32) {
    kill(pid, signal);
}

/// Orphans below this process become its children.
pub fn become_subreaper() -> io::Result<()> {
    // SAFETY: this option takes one integer and no pointer.
    check(unsafe { prctl(PR_SET_CHILD_SUBREAPER, 1 as c_ulong) }).map(drop)
}

/// Forks into new `namespaces`. Returns the child's pid in the parent, and `None` in the child.
pub fn fork(namespaces: c_int) -> io::Result<Option<i32>> {
    let flags = c_long::from(namespaces | SIGCHLD);
    // SAFETY: without CLONE_VM or a stack this is a plain fork, and init never starts a thread,
    // so the child inherits no lock that is held.
    let pid = check(unsafe { syscall(SYS_CLONE, flags, 0usize, 0usize, 0usize, 0usize) })?;
    Ok((pid != 0).then_some(pid as i32))
}

/// Calls `waitpid`, and returns the pid and status of a child that changed.
pub fn wait(pid: i32, options: c_int) -> io::Result<Option<(i32, i32)>> {
    let mut status = 0;
    // SAFETY: `status` is a live `int`.
    let pid = check(unsafe { waitpid(pid, &mut status, options) })?;
    Ok((pid != 0).then_some((pid as i32, status)))
}

pub fn set_dumpable(dumpable: bool) -> io::Result<()> {
    // SAFETY: this option takes one integer and no pointer.
    check(unsafe { prctl(PR_SET_DUMPABLE, c_ulong::from(dumpable)) }).map(drop)
}

pub fn become_user(id: u32) -> io::Result<()> {
    // SAFETY: with a count of zero the list is not read.
    check(unsafe { setgroups(0, ptr::null()) })?;
    check(setresgid(id, id, id))?;
    check(setresuid(id, id, id))?;
    // Changing uid hands /proc/self to root, and the id maps are still to be written there.
    set_dumpable(true)
}

/// Sets the soft and the hard limit, never above the hard limit in force.
pub fn lower_rlimit(resource: u32, value: u64) -> io::Result<()> {
    let mut limits = [0; 2];
    // SAFETY: `struct rlimit` is two 64-bit words on both targets.
    check(unsafe { getrlimit(resource, &mut limits) })?;
    // SAFETY: as above.
    check(unsafe { setrlimit(resource, &[value.min(limits[1]); 2]) }).map(drop)
}

/// Resets ignored and blocked signals, which would otherwise survive `exec` and reach the worker.
pub fn default_signals() {
    for number in 1..=64 {
        // SAFETY: handler 0 is SIG_DFL, so no code of ours is installed.
        unsafe { signal(number, 0) };
    }
    // SAFETY: the set has the 1024 bits of a `sigset_t`, and the old one is not asked for.
    unsafe { sigprocmask(SIG_SETMASK, &[0; 16], ptr::null_mut()) };
}

/// The right to take over the descriptors that this process was started with. There is one, `main`
/// holds it from its first line, and either use consumes it.
pub struct Startup(());

impl Startup {
    /// `None` after the first call.
    pub fn take() -> Option<Self> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        (!TAKEN.swap(true, Ordering::Relaxed)).then_some(Self(()))
    }

    /// Takes ownership of the inherited descriptor `fd`.
    pub fn inherited(self, fd: c_int) -> io::Result<OwnedFd> {
        // SAFETY: F_SETFD takes an integer, and fails unless `fd` is open.
        check(unsafe { fcntl(fd, F_SETFD, FD_CLOEXEC) })?;
        // SAFETY: it is open, and the holder of `self` keeps no descriptor of its own yet.
        unsafe { own(fd) }
    }

    /// Moves standard input to `fd`, which stays open across `exec`, and closes all above it.
    pub fn move_stdin_to(self, fd: c_int) -> io::Result<OwnedFd> {
        // SAFETY: the holder of `self` keeps no descriptor yet, so none that is closed has an owner.
        let moved =
            unsafe { own(dup2(0, fd)).and_then(|moved| close_from(fd + 1).map(|()| moved)) }?;
        let null = File::open("/dev/null")?;
        // SAFETY: descriptor 0 has no owner in Rust, and stays open.
        check(unsafe { dup2(null.as_raw_fd(), 0) })?;
        Ok(moved)
    }
}

/// Proof that this is a child of [`spawn`], in which no inherited owner of a descriptor is dropped.
pub struct ForkedChild(());

/// Forks a child that runs `body` and exits with its result. `Fn` keeps `body` from dropping what
/// it captures. Returns the child's pid.
pub fn spawn(body: impl Fn(&ForkedChild) -> i32) -> io::Result<i32> {
    Ok(fork(0)?.unwrap_or_else(|| exit_now(body(&ForkedChild(())))))
}

impl ForkedChild {
    /// Makes `stdio` descriptors 0 to 2.
    pub fn set_stdio(&self, stdio: &[OwnedFd; 3]) -> io::Result<()> {
        for (number, fd) in (0..).zip(stdio) {
            // SAFETY: descriptors 0 to 2 have no owner in Rust, and stay open.
            check(unsafe { dup2(fd.as_raw_fd(), number) })?;
        }
        Ok(())
    }

    /// Closes every descriptor above 2 that is not `kept`.
    pub fn close_all_but(&self, kept: &[BorrowedFd]) -> io::Result<()> {
        let last = kept.iter().map(AsRawFd::as_raw_fd).max().unwrap_or(2);
        for fd in (3..last).filter(|fd| kept.iter().all(|kept| kept.as_raw_fd() != *fd)) {
            // SAFETY: this child exits without returning to the owners of these.
            unsafe { close(fd) };
        }
        // SAFETY: as above.
        unsafe { close_from(last + 1) }
    }
}

/// # Safety
/// No descriptor from `first` up is used or dropped afterwards.
unsafe fn close_from(first: c_int) -> io::Result<()> {
    // SAFETY: the call takes three integers; the caller vouches for the descriptors.
    check(unsafe { syscall(SYS_CLOSE_RANGE, c_long::from(first), c_long::from(i32::MAX), 0usize) })
        .map(drop)
}

/// Calls `execve`. Returns only on failure.
pub fn exec(path: &OsStr, argv: &[OsString], env: &[OsString]) -> io::Error {
    let strings = |list: &[OsString]| list.iter().map(c_string).collect::<io::Result<Vec<_>>>();
    let pointers = |list: &[CString]| -> Vec<*const c_char> {
        list.iter().map(|entry| entry.as_ptr()).chain([ptr::null()]).collect()
    };
    let (Ok(path), Ok(argv), Ok(env)) = (c_string(path), strings(argv), strings(env)) else {
        return io::Error::from_raw_os_error(super::EINVAL);
    };
    // SAFETY: both lists end in null and point at strings that outlive the call.
    unsafe { execve(path.as_ptr(), pointers(&argv).as_ptr(), pointers(&env).as_ptr()) };
    io::Error::last_os_error()
}
