//! A connection that ends in a reset unless it is marked as having ended normally.
//!
//! A reset throws away what the kernel has not sent yet, and the peer cannot take it for the end of
//! a whole reply. As the default, it also covers a supervisor that is killed.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use rustix::net::sockopt;
use tokio::io::AsyncReadExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::echo::Echo;

/// A worker's connection that reaches the relay by some other way than a socket of its own.
pub trait Bridged: AsyncRead + AsyncWrite + Send + Unpin {
    /// Makes the worker see a reset, not an orderly end.
    fn abort(&mut self);

    /// The address that the worker connected to, if that is known.
    fn destination(&self) -> Option<SocketAddr> {
        None
    }

    /// The way to make a round trip, if a close takes time to arrive.
    fn echo(&self) -> Option<Echo> {
        None
    }
}

pub struct Stream {
    transport: Transport,
    /// Bytes that were read ahead, which are returned first.
    unread: Bytes,
    orderly: bool,
}

enum Transport {
    Tcp(TcpStream),
    Bridged(Box<dyn Bridged>),
    Tls(Box<TlsStream<Stream>>),
}

impl Stream {
    fn new(transport: Transport) -> Self {
        Self { transport, unread: Bytes::new(), orderly: false }
    }

    pub fn tcp(stream: TcpStream) -> Self {
        // These fail only on a socket that is already dead.
        let _ = stream.set_nodelay(true);
        let _ = sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
        Self::new(Transport::Tcp(stream))
    }

    pub fn bridged(stream: Box<dyn Bridged>) -> Self {
        Self::new(Transport::Bridged(stream))
    }

    pub fn tls(stream: impl Into<TlsStream<Self>>) -> Self {
        Self::new(Transport::Tls(Box::new(stream.into())))
    }

    pub fn has_agreed_on_http2(&self) -> bool {
        matches!(&self.transport, Transport::Tls(stream) if stream.get_ref().1.alpn_protocol() == Some(b"h2"))
    }

    pub fn after(mut self, unread: Bytes) -> Self {
        self.unread = unread;
        self
    }

    /// The address that the peer connected to.
    pub fn destination(&self) -> Option<SocketAddr> {
        match &self.transport {
            Transport::Tcp(stream) => stream.local_addr().ok(),
            Transport::Bridged(stream) => stream.destination(),
            Transport::Tls(_) => None,
        }
    }

    /// Resolves when the peer has closed, unless it first sends more than is worth keeping. What it
    /// sent can still be read, also if this is cancelled.
    pub async fn read_ahead_to_end(&mut self) {
        const MAX_AHEAD: usize = 64 << 10;
        while self.unread.len() < MAX_AHEAD {
            if !self.read_ahead().await {
                return;
            }
        }
        std::future::pending().await
    }

    /// Whether the peer begins with `prefix`. What it sent can still be read.
    pub async fn starts_with(&mut self, prefix: &[u8]) -> bool {
        while self.unread.len() < prefix.len()
            && prefix.starts_with(&self.unread)
            && self.read_ahead().await
        {}
        self.unread.starts_with(prefix)
    }

    /// Reads a chunk, and keeps it for the next read. False at the end.
    async fn read_ahead(&mut self) -> bool {
        let mut chunk = Vec::with_capacity(4096);
        let read = match &mut self.transport {
            Transport::Tcp(stream) => stream.read_buf(&mut chunk).await,
            Transport::Bridged(stream) => stream.read_buf(&mut chunk).await,
            Transport::Tls(stream) => stream.read_buf(&mut chunk).await,
        };
        self.unread = [&self.unread[..], &chunk].concat().into();
        matches!(read, Ok(1..))
    }

    /// Whether a peer that has only shut its sending side can be told from one that is gone.
    pub fn shows_half_close(&self) -> bool {
        matches!(self.transport, Transport::Tcp(_))
    }

    /// Whether the peer has shut its sending side. It is an error if a write has found it gone.
    pub fn poll_half_closed(&self, context: &mut Context<'_>) -> io::Result<bool> {
        let Transport::Tcp(stream) = &self.transport else { return Ok(false) };
        match stream.poll_peek(context, &mut ReadBuf::new(&mut [0]))? {
            Poll::Ready(0) => stream.peer_addr().map(|_| true),
            _ => Ok(false),
        }
    }

    pub fn echo(&self) -> Option<Echo> {
        match &self.transport {
            Transport::Bridged(stream) => stream.echo(),
            Transport::Tls(stream) => stream.get_ref().0.echo(),
            Transport::Tcp(_) => None,
        }
    }

    /// Lets the connection end in the ordinary way when it is dropped.
    pub fn end_orderly(&mut self) {
        self.orderly = true;
        match &mut self.transport {
            Transport::Tcp(stream) => drop(sockopt::set_socket_linger(stream, None)),
            Transport::Tls(stream) => stream.get_mut().0.end_orderly(),
            Transport::Bridged(_) => {}
        }
    }

    /// For a connection that both sides have shut down: whether the peer has taken every byte.
    pub fn is_drained(&self) -> bool {
        match &self.transport {
            Transport::Tcp(stream) => stream.peer_addr().is_err(),
            Transport::Tls(stream) => stream.get_ref().0.is_drained(),
            Transport::Bridged(_) => true,
        }
    }

    fn writer(self: Pin<&mut Self>) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(match &mut self.get_mut().transport {
            Transport::Tcp(stream) => stream,
            Transport::Bridged(stream) => stream,
            Transport::Tls(stream) => stream,
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let (Transport::Bridged(stream), false) = (&mut self.transport, self.orderly) {
            stream.abort();
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..length]);
            self.unread.advance(length);
            return Poll::Ready(Ok(()));
        }
        match &mut self.transport {
            Transport::Tcp(stream) => Pin::new(stream).poll_read(context, buffer),
            Transport::Bridged(stream) => Pin::new(stream).poll_read(context, buffer),
            Transport::Tls(stream) => Pin::new(stream).poll_read(context, buffer),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        !matches!(self.transport, Transport::Bridged(_))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // tokio hides that the peer is gone, and with it that the last bytes found no reader.
        if let Transport::Tcp(stream) = &self.transport {
            stream.peer_addr()?;
        }
        self.writer().poll_shutdown(context)
    }
}
