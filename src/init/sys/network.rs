//! Sets up a sandbox's network namespace from outside the sandbox.

use std::ffi::{c_int, c_ulong};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};

use super::{CLONE_NEWUSER, O_CLOEXEC, check, ioctl, own, setns, setsockopt, socket};

const CLONE_NEWNET: c_int = 0x4000_0000;
const NS_GET_USERNS: c_ulong = 0xb701;
const AF_NETLINK: c_int = 16;
const SOCK_RAW: c_int = 3;
const SOCK_NONBLOCK: c_int = 0o4000;
const SO_REUSEADDR: (c_int, c_int) = (1, 2);
const IP_TRANSPARENT: (c_int, c_int) = (0, 19);
/// Where the negated errno is in an acknowledgement.
const ERRNO_OFFSET: usize = 16;

/// Enters the network namespace `network`, with every capability over it.
///
/// That fails for the caller's own, since no process can enter the user namespace that it is in. So
/// the host's network is never changed.
pub fn join(network: BorrowedFd) -> io::Result<()> {
    // SAFETY: NS_GET_USERNS takes no argument, and returns a new descriptor.
    let owner = unsafe { own(ioctl(network.as_raw_fd(), NS_GET_USERNS)) }?;
    check(setns(owner.as_raw_fd(), CLONE_NEWUSER))?;
    check(setns(network.as_raw_fd(), CLONE_NEWNET)).map(drop)
}

/// Sends netlink `messages`, and fails with the first error among `acknowledged` answers.
pub fn configure(protocol: c_int, messages: &[u8], acknowledged: u32) -> io::Result<()> {
    // SAFETY: socket(2) returns a new descriptor.
    let socket =
        unsafe { own(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | O_CLOEXEC, protocol)) }?;
    let mut socket = File::from(socket);
    // The kernel has queued its answers by the time that this returns.
    socket.write_all(messages)?;
    for _ in 0..acknowledged {
        let mut answer = [0; ERRNO_OFFSET + 4];
        socket.read_exact(&mut answer)?;
        let [.., a, b, c, d] = answer;
        if let errno @ 1.. = -i32::from_ne_bytes([a, b, c, d]) {
            return Err(io::Error::from_raw_os_error(errno));
        }
    }
    Ok(())
}

pub fn share_port(socket: BorrowedFd) -> io::Result<()> {
    enable(socket, SO_REUSEADDR)
}

pub fn make_transparent(socket: BorrowedFd) -> io::Result<()> {
    enable(socket, IP_TRANSPARENT)
}

fn enable(socket: BorrowedFd, (level, name): (c_int, c_int)) -> io::Result<()> {
    // SAFETY: both options are one `int`, which is only read.
    check(unsafe { setsockopt(socket.as_raw_fd(), level, name, &1, 4) }).map(drop)
}
