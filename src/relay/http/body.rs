//! Bodies that pass a chunk at a time, so that a slow reader slows the writer.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::{mpsc, oneshot};

use super::link::Link;
use crate::relay::net::pump::Direction;
use crate::relay::operation::Meter;

type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

/// The worker's body, metered and without its trailers.
pub struct RequestBody {
    pub incoming: Incoming,
    pub meter: Arc<Meter>,
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.incoming).poll_frame(context));
        let frame = frame.transpose().map_err(io::Error::other)?;
        let Some(Ok(chunk)) = frame.map(Frame::into_data) else { return Poll::Ready(None) };
        (self.meter.spend(Direction::FromWorker, chunk.len()))
            .map_err(|_| io::ErrorKind::ConnectionAborted)?;
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

pub enum ReplyBody {
    /// A reply of the relay's own.
    Whole(Option<Bytes>),
    /// A reply of the worker's own server.
    Passed(Incoming),
    /// An upstream's reply. `None` in the channel ends it, and a channel that just closes is an
    /// error.
    Streamed {
        chunks: mpsc::Receiver<Option<Bytes>>,
        link: Arc<Link>,
        flushed: Option<oneshot::Sender<()>>,
    },
}

/// The operation's end of a streamed reply.
pub struct Feed {
    chunks: mpsc::Sender<Option<Bytes>>,
    flushed: oneshot::Receiver<()>,
}

impl ReplyBody {
    pub fn empty() -> Self {
        Self::Whole(None)
    }

    pub fn streamed(link: Arc<Link>) -> (Self, Feed) {
        let (sender, chunks) = mpsc::channel(2);
        let (flushed, delivered) = oneshot::channel();
        let body = Self::Streamed { chunks, link, flushed: Some(flushed) };
        (body, Feed { chunks: sender, flushed: delivered })
    }
}

impl Feed {
    /// Passes a chunk on. False if the worker has disconnected.
    pub async fn send(&self, chunk: Bytes) -> bool {
        chunk.is_empty() || self.chunks.send(Some(chunk)).await.is_ok()
    }

    /// Ends the body, and says whether all of it was written to the worker's connection.
    pub async fn finish(self) -> bool {
        // With a known length, hyper drops the body after its last byte and reads no end.
        let _ = self.chunks.send(None).await;
        self.flushed.await.is_ok()
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let chunk = match self.get_mut() {
            Self::Whole(bytes) => bytes.take(),
            Self::Passed(body) => {
                return Pin::new(body).poll_frame(context).map_err(io::Error::other);
            }
            Self::Streamed { chunks, .. } => {
                ready!(chunks.poll_recv(context)).ok_or(io::ErrorKind::ConnectionAborted)?
            }
        };
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Passed(body) => body.size_hint(),
            Self::Streamed { .. } => SizeHint::default(),
        }
    }
}

impl Drop for ReplyBody {
    /// Asks to be told of hyper's next flush, which writes the end of the body.
    fn drop(&mut self) {
        if let Self::Streamed { link, flushed, .. } = self {
            flushed.take().into_iter().for_each(|flushed| link.on_flush(flushed));
        }
    }
}
