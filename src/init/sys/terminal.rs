//! Pseudo-terminals.

use std::ffi::{c_int, c_uint, c_ulong};
use std::fs::OpenOptions;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use super::{O_CLOEXEC, check, ioctl, own};

const O_RDWR: c_int = 2;
const O_NOCTTY: c_int = 0o400;
const TIOCSCTTY: c_ulong = 0x540e;
const TIOCSWINSZ: c_ulong = 0x5414;
const TIOCGPTPEER: c_ulong = 0x5441;
const TIOCSPTLCK: c_ulong = 0x4004_5431;
const TIOCGPTN: c_ulong = 0x8004_5430;

/// Opens a new terminal, and returns its master and its slave.
pub fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    let open =
        |path: &str| OpenOptions::new().read(true).write(true).custom_flags(O_NOCTTY).open(path);
    let outer = open("/dev/ptmx")?;
    // SAFETY: TIOCSPTLCK reads one `int`.
    check(unsafe { ioctl(outer.as_raw_fd(), TIOCSPTLCK, &0 as &c_int) })?;
    // SAFETY: TIOCGPTPEER takes flags and returns a new descriptor.
    let peer = unsafe { own(ioctl(outer.as_raw_fd(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) };
    // gVisor has only the older way, by number.
    let inner = peer.or_else(|_| {
        let mut number: c_uint = 0;
        // SAFETY: TIOCGPTN writes one `unsigned int`.
        check(unsafe { ioctl(outer.as_raw_fd(), TIOCGPTN, &mut number) })?;
        open(&format!("/dev/pts/{number}")).map(OwnedFd::from)
    })?;
    Ok((outer.into(), inner))
}

/// Makes `terminal` the controlling terminal of this session.
pub fn control(terminal: BorrowedFd) -> io::Result<()> {
    // SAFETY: TIOCSCTTY takes an integer.
    check(unsafe { ioctl(terminal.as_raw_fd(), TIOCSCTTY, 0usize) }).map(drop)
}

/// Sets the window size. It does nothing on a terminal that has hung up.
pub fn resize(terminal: BorrowedFd, size: [u16; 4]) {
    // SAFETY: `struct winsize` is four 16-bit words, and is only read.
    unsafe { ioctl(terminal.as_raw_fd(), TIOCSWINSZ, &size) };
}
