//! Frames on a blocking Unix socket.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::sys;
use crate::wire::{self, InitEvent, Wire};

pub fn send(mut socket: &UnixStream, report: &InitEvent, fd: Option<BorrowedFd>) -> io::Result<()> {
    let frame = wire::encode(&wire::encode(report));
    let sent = match fd {
        Some(fd) => sys::socket::send_with_fd(socket.as_fd(), &frame, fd)?,
        None => 0,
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
