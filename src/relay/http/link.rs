//! Lets an operation observe and reset the worker's connection or HTTP/2 stream, which hyper owns.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::base::lock;
use crate::relay::listeners::ConnectionPermit;
use crate::relay::net::{Echo, Stream};

pub struct Link {
    aborted: CancellationToken,
    closed: CancellationToken,
    /// The worker has shut its sending side. Whether it still reads shows only after a write.
    half_closed: CancellationToken,
    awaiting_flush: Mutex<Vec<oneshot::Sender<()>>>,
    echo: Option<Echo>,
    is_http2: bool,
    pub permit: ConnectionPermit,
}

/// The worker's stream, telling its link when it is flushed and when it is gone.
pub struct Watched {
    stream: Stream,
    link: Arc<Link>,
    _closing: DropGuard,
}

impl Link {
    /// The link counts as closed once the guard is dropped.
    fn new(echo: Option<Echo>, permit: ConnectionPermit, is_http2: bool) -> (Arc<Self>, DropGuard) {
        let (aborted, closed, half_closed, awaiting_flush) = Default::default();
        let link =
            Arc::new(Self { aborted, closed, half_closed, awaiting_flush, echo, is_http2, permit });
        (link.clone(), link.closed.clone().drop_guard())
    }

    pub fn to_connection(stream: Stream, permit: ConnectionPermit) -> (Arc<Self>, Watched) {
        let (link, _closing) = Self::new(stream.echo(), permit, false);
        (link.clone(), Watched { stream, link, _closing })
    }

    pub fn to_http2_stream(echo: Option<Echo>, permit: ConnectionPermit) -> (Arc<Self>, DropGuard) {
        Self::new(echo, permit, true)
    }

    pub fn is_http2(&self) -> bool {
        self.is_http2
    }

    pub fn is_half_closed(&self) -> bool {
        self.half_closed.is_cancelled()
    }

    /// Resolves once the worker has shut its sending side, or is gone.
    pub async fn until_silent(&self) {
        self.closed.run_until_cancelled(self.half_closed.cancelled()).await;
    }

    /// Resets the connection, and returns once that is done.
    pub async fn abort(&self) {
        self.aborted.cancel();
        self.until_closed().await;
    }

    pub async fn until_aborted(&self) {
        self.aborted.cancelled().await;
    }

    pub async fn until_closed(&self) {
        self.closed.cancelled().await;
    }

    /// Waits until a close that is in transit has arrived. False if the carrier is gone.
    pub async fn catch_up(&self) -> bool {
        match &self.echo {
            Some(echo) => echo.returns().await,
            None => true,
        }
    }

    /// Fires `flushed` when all that hyper holds now has been written.
    pub fn on_flush(&self, flushed: oneshot::Sender<()>) {
        lock(&self.awaiting_flush).push(flushed);
    }
}

/// Takes the worker's stream from hyper, after an upgrade or a `CONNECT`.
pub async fn take_over(upgrade: OnUpgrade) -> Option<Stream> {
    let parts = upgrade.await.ok()?.downcast::<TokioIo<Watched>>().ok()?;
    Some(parts.io.into_inner().stream.after(parts.read_buf))
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        // hyper flushes whenever it is polled, and reads nothing while it awaits a reply.
        if self.stream.poll_half_closed(context)? {
            self.link.half_closed.cancel();
        }
        for flushed in lock(&self.link.awaiting_flush).drain(..) {
            let _ = flushed.send(());
        }
        Poll::Ready(Ok(()))
    }

    /// Marks the end as orderly, since hyper shuts a connection down only after a whole reply.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.end_orderly();
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
