//! Frames on a blocking Unix socket.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::sys;
use crate::wire::{self, Wire};

pub fn send(socket: &UnixStream, value: &impl Wire, fd: Option<BorrowedFd>) -> io::Result<()> {
    send_with(socket, value, fd.as_slice())
}

pub fn send_with(mut socket: &UnixStream, value: &impl Wire, fds: &[BorrowedFd]) -> io::Result<()> {
    let frame = wire::encode(&wire::encode(value));
    let sent = match fds {
        [] => 0,
        _ => sys::socket::send_with_fds(socket.as_fd(), &frame, fds)?,
    };
    socket.write_all(&frame[sent..])
}

/// Receives a value with its descriptors, or `None` once the supervisor is gone.
pub fn receive<T: Wire>(mut socket: &UnixStream) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let mut head = [0u8; 4];
    let (read, fds) = match sys::socket::receive_with_fds(socket.as_fd(), &mut head) {
        Ok((0, _)) => return Ok(None),
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
        received => received?,
    };
    socket.read_exact(&mut head[read..])?;
    let length = u32::from_le_bytes(head) as usize;
    if length > wire::MAX_REQUEST_SIZE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    socket.read_exact(&mut body)?;
    Ok(Some((wire::decode(&body).ok_or(io::ErrorKind::InvalidData)?, fds)))
}

pub fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(sys::EINVAL)
}
