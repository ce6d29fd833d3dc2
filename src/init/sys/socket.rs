//! Passing descriptors over a Unix socket.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use super::{O_CLOEXEC, check, own};
use super::{setsockopt, socket};
use crate::wire::MAX_FDS;

const AF_INET: c_int = 2;
const AF_INET6: c_int = 10;
const SOCK_STREAM: c_int = 1;
const SOL_SOCKET: c_int = 1;
const SO_LINGER: c_int = 13;
const SCM_RIGHTS: c_int = 1;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
const HEADER: usize = std::mem::offset_of!(Rights, fds);

/// `struct msghdr`.
#[repr(C)]
struct Message {
    name: *mut c_void,
    name_length: u32,
    buffers: *mut Buffer,
    buffer_count: usize,
    control: *mut Rights,
    control_length: usize,
    flags: c_int,
}

/// `struct iovec`.
#[repr(C)]
struct Buffer(*mut u8, usize);

/// `struct cmsghdr` with its payload.
#[repr(C)]
struct Rights {
    length: usize,
    level: c_int,
    kind: c_int,
    fds: [c_int; MAX_FDS],
}

unsafe extern "C" {
    fn sendmsg(socket: c_int, message: *const Message, flags: c_int) -> i64;
    fn recvmsg(socket: c_int, message: *mut Message, flags: c_int) -> i64;
}

impl Message {
    fn new(buffer: &mut Buffer, control: &mut Rights, control_length: usize) -> Self {
        let (name, buffers) = (ptr::null_mut(), ptr::from_mut(buffer));
        Self { name, name_length: 0, buffers, buffer_count: 1, control, control_length, flags: 0 }
    }
}

pub fn tcp(ipv6: bool) -> io::Result<OwnedFd> {
    // SAFETY: socket(2) returns a new descriptor.
    unsafe { own(socket(if ipv6 { AF_INET6 } else { AF_INET }, SOCK_STREAM | O_CLOEXEC, 0)) }
}

pub fn reset_on_close(socket: BorrowedFd) {
    // SAFETY: `struct linger` is two `int`s, and is only read.
    unsafe { setsockopt(socket.as_raw_fd(), SOL_SOCKET, SO_LINGER, [1, 0].as_ptr(), 8) };
}

pub fn send_with_fds(socket: BorrowedFd, bytes: &[u8], given: &[BorrowedFd]) -> io::Result<usize> {
    let length = HEADER + size_of::<c_int>() * given.len().min(MAX_FDS);
    let fds = std::array::from_fn(|at| given.get(at).map_or(-1, AsRawFd::as_raw_fd));
    let mut rights = Rights { length, level: SOL_SOCKET, kind: SCM_RIGHTS, fds };
    let mut buffer = Buffer(bytes.as_ptr().cast_mut(), bytes.len());
    let message = Message::new(&mut buffer, &mut rights, length.next_multiple_of(8));
    // SAFETY: the message points at `bytes` and `rights`, which outlive the call and are only read.
    check(unsafe { sendmsg(socket.as_raw_fd(), &message, 0) }).map(|sent| sent as usize)
}

pub fn receive_with_fds(socket: BorrowedFd, into: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut rights = Rights { length: 0, level: 0, kind: 0, fds: [-1; MAX_FDS] };
    let mut buffer = Buffer(into.as_mut_ptr(), into.len());
    let mut message = Message::new(&mut buffer, &mut rights, size_of::<Rights>());
    // SAFETY: the message points at `into` and `rights` with their true sizes.
    let read = check(unsafe { recvmsg(socket.as_raw_fd(), &mut message, MSG_CMSG_CLOEXEC) })?;
    let count = match (rights.level, rights.kind) {
        (SOL_SOCKET, SCM_RIGHTS) => rights.length.saturating_sub(HEADER) / size_of::<c_int>(),
        _ => 0,
    };
    // SAFETY: the kernel has just installed these descriptors for us.
    let fds = rights.fds.iter().take(count).map(|fd| unsafe { own(*fd) });
    Ok((read as usize, fds.collect::<io::Result<_>>()?))
}
