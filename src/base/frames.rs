//! Length-prefixed frames on a Unix socket, with descriptors and the sender's pid.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream as StdStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

/// The most descriptors in one frame.
const MAX_FDS: usize = 4;

pub struct Frames {
    socket: UnixStream,
    longest: usize,
    /// Keeps the frames of concurrent senders whole.
    sending: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub struct Frame {
    pub bytes: Vec<u8>,
    pub fds: Vec<OwnedFd>,
    /// The sender's pid, as the kernel gave it in this process's PID namespace.
    pub sender: Option<i32>,
}

impl Frames {
    /// Refuses to receive a frame over `longest` bytes.
    pub fn new(socket: UnixStream, longest: usize) -> Self {
        Self { socket, longest, sending: tokio::sync::Mutex::default() }
    }

    /// Makes a socket pair. The first end learns each sender's pid, and the second is blocking.
    pub fn pair(longest: usize) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = StdStream::pair()?;
        rustix::net::sockopt::set_socket_passcred(&ours, true)?;
        ours.set_nonblocking(true)?;
        Ok((Self::new(UnixStream::from_std(ours)?, longest), theirs.into()))
    }

    pub async fn send(&self, bytes: &[u8], mut fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let frame = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
        let mut rest = &frame[..];
        let _whole = self.sending.lock().await;
        while !rest.is_empty() {
            let write = || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
                let mut control = SendAncillaryBuffer::new(&mut space);
                if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
                    return Err(io::ErrorKind::InvalidInput.into());
                }
                let data = [IoSlice::new(rest)];
                Ok(rustix::net::sendmsg(&self.socket, &data, &mut control, SendFlags::NOSIGNAL)?)
            };
            rest = &rest[self.socket.async_io(Interest::WRITABLE, write).await?..];
            fds = &[];
        }
        Ok(())
    }

    /// Receives one frame. `None` once the other end has closed. Dropping the future in mid-frame
    /// loses the framing.
    pub async fn receive(&self) -> io::Result<Option<Frame>> {
        let mut frame = Frame::default();
        let mut head = [0; 4];
        if !self.fill(&mut head, &mut frame).await? {
            return Ok(None);
        }
        let length = u32::from_le_bytes(head) as usize;
        if length > self.longest {
            return Err(io::Error::other(format!("a frame is over {} bytes", self.longest)));
        }
        let mut bytes = vec![0; length];
        Ok(self.fill(&mut bytes, &mut frame).await?.then_some(Frame { bytes, ..frame }))
    }

    async fn fill(&self, mut buffer: &mut [u8], frame: &mut Frame) -> io::Result<bool> {
        while !buffer.is_empty() {
            let read = || {
                let mut space = [MaybeUninit::uninit();
                    rustix::cmsg_space!(ScmRights(MAX_FDS), ScmCredentials(1))];
                let mut control = RecvAncillaryBuffer::new(&mut space);
                let mut data = [IoSliceMut::new(buffer)];
                let got = rustix::net::recvmsg(
                    &self.socket,
                    &mut data,
                    &mut control,
                    RecvFlags::CMSG_CLOEXEC,
                )?;
                for message in control.drain() {
                    match message {
                        RecvAncillaryMessage::ScmRights(fds) => frame.fds.extend(fds),
                        RecvAncillaryMessage::ScmCredentials(sender) if got.bytes > 0 => {
                            frame.sender = Some(sender.pid.as_raw_nonzero().get());
                        }
                        _ => {}
                    }
                }
                frame.fds.truncate(MAX_FDS);
                Ok(got.bytes)
            };
            match self.socket.async_io(Interest::READABLE, read).await {
                Ok(0) => return Ok(false),
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(false),
                read => buffer = &mut buffer[read?..],
            }
        }
        Ok(true)
    }
}
