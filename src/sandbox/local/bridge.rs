//! A connection of the worker's that init carries over pipes.

use std::io::{self, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::relay::{Bridged, Echo};

pub struct Bridge {
    from_worker: Receiver,
    /// The pipe to the worker. Dropping it half-closes the connection.
    to_worker: Option<Sender>,
    reset: PipeWriter,
    echo: Echo,
}

impl Bridge {
    /// Makes a bridge, and the three pipe ends that init takes.
    pub fn new(echo: Echo) -> io::Result<(Self, [OwnedFd; 3])> {
        let [(inward, to_worker), (from_worker, outward), (resets, reset)] =
            [io::pipe()?, io::pipe()?, io::pipe()?];
        let to_worker = Some(Sender::from_owned_fd(to_worker.into())?);
        let bridge = Self {
            from_worker: Receiver::from_owned_fd(from_worker.into())?,
            to_worker,
            reset,
            echo,
        };
        Ok((bridge, [inward.into(), outward.into(), resets.into()]))
    }

    /// Waits until init has joined a connection to it.
    pub async fn joined(mut self) -> io::Result<Box<dyn Bridged>> {
        self.from_worker.read_u8().await?;
        Ok(Box::new(self))
    }
}

impl Bridged for Bridge {
    fn abort(&mut self) {
        if self.to_worker.is_some() {
            let _ = self.reset.write(&[0]);
        }
        self.to_worker = None;
    }

    fn echo(&self) -> Option<Echo> {
        Some(self.echo.clone())
    }
}

impl AsyncRead for Bridge {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.from_worker).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Bridge {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &mut self.to_worker {
            Some(pipe) => Pin::new(pipe).poll_write(cx, bytes),
            None => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.to_worker = None;
        Poll::Ready(Ok(()))
    }
}

impl Bridged for tokio::net::TcpStream {
    fn destination(&self) -> Option<std::net::SocketAddr> {
        self.local_addr().ok()
    }

    fn abort(&mut self) {
        let _ = rustix::net::sockopt::set_socket_linger(&*self, Some(std::time::Duration::ZERO));
    }
}
