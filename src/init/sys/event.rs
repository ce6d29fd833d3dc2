//! Waiting for descriptors and signals.

use std::ffi::{c_int, c_ulong};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr;
use std::time::Duration;

use super::{O_CLOEXEC, check, fcntl, own};

const POLLIN: i16 = 1;
const POLLOUT: i16 = 4;
const F_GETFL: c_int = 3;
const F_SETFL: c_int = 4;
const O_NONBLOCK: c_int = 0o4000;
const SIG_BLOCK: c_int = 0;

/// `struct pollfd`.
#[repr(C)]
struct Watched {
    fd: c_int,
    wanted: i16,
    happened: i16,
}

unsafe extern "C" {
    fn poll(watched: *mut Watched, count: c_ulong, milliseconds: c_int) -> c_int;
    fn signalfd(fd: c_int, set: *const [u64; 16], flags: c_int) -> c_int;
    fn sigprocmask(how: c_int, set: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
}

#[derive(Default)]
pub struct Poll(Vec<Watched>);

/// One descriptor's place in a [`Poll`].
#[derive(Clone, Copy)]
pub struct Slot(usize);

impl Poll {
    pub fn read(&mut self, fd: BorrowedFd) -> Slot {
        self.add(fd, POLLIN)
    }

    pub fn write(&mut self, fd: BorrowedFd) -> Slot {
        self.add(fd, POLLOUT)
    }

    fn add(&mut self, fd: BorrowedFd, wanted: i16) -> Slot {
        self.0.push(Watched { fd: fd.as_raw_fd(), wanted, happened: 0 });
        Slot(self.0.len() - 1)
    }

    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let rounded_up =
            |time: Duration| c_int::try_from(time.as_millis() + 1).unwrap_or(c_int::MAX);
        let milliseconds = timeout.map_or(-1, rounded_up);
        // SAFETY: the pointer and the count describe the vector.
        match check(unsafe { poll(self.0.as_mut_ptr(), self.0.len() as c_ulong, milliseconds) }) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }

    pub fn ready(&self, slot: Slot) -> bool {
        self.0[slot.0].happened != 0
    }
}

/// Signals, read from a descriptor.
pub struct Signals(File);

impl Signals {
    pub fn catch(signals: impl Iterator<Item = i32>) -> io::Result<Self> {
        let mut set = [0u64; 16];
        signals.for_each(|signal| set[0] |= 1 << (signal - 1));
        // SAFETY: the set has the 1024 bits of a `sigset_t`, and the old one is not asked for.
        check(unsafe { sigprocmask(SIG_BLOCK, &set, ptr::null_mut()) })?;
        // SAFETY: as above, and with -1 the call returns a new descriptor.
        unsafe { own(signalfd(-1, &set, O_CLOEXEC)) }.map(|fd| Self(fd.into()))
    }

    pub fn next(&self) -> io::Result<i32> {
        let mut info = [0u8; 128];
        (&self.0).read_exact(&mut info)?;
        Ok(i32::from_ne_bytes([info[0], info[1], info[2], info[3]]))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn never_block(fd: BorrowedFd) -> io::Result<()> {
    // SAFETY: F_GETFL takes no argument.
    let flags = check(unsafe { fcntl(fd.as_raw_fd(), F_GETFL) })? as c_int;
    // SAFETY: F_SETFL takes an integer.
    check(unsafe { fcntl(fd.as_raw_fd(), F_SETFL, flags | O_NONBLOCK) }).map(drop)
}
