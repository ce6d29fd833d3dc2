//! Bodies that pass a chunk at a time, so that a slow reader slows the writer.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::{mpsc, oneshot};

use super::link::Link;
use crate::relay::net::pump::Direction;
use crate::relay::operation::Meter;

const MAX_DISCARDED: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

/// Reads and drops a request's body. A client that is still sending would never read the reply.
pub async fn discard(body: Incoming) {
    let mut body = Limited::new(body, MAX_DISCARDED);
    let discard = async { while body.frame().await.is_some_and(|frame| frame.is_ok()) {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, discard).await;
}

/// The body of a request to an upstream.
pub enum RequestBody {
    /// The worker's, metered and without its trailers. It is `None` once it has ended.
    Streamed {
        incoming: Option<Incoming>,
        meter: Arc<Meter>,
        /// Whether what the upstream does not take is discarded, as HTTP/1 needs.
        discards: bool,
    },
    Whole(Bytes),
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let chunk = match self.get_mut() {
            Self::Whole(bytes) => Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty()),
            Self::Streamed { incoming, meter, .. } => {
                let Some(body) = incoming else { return Poll::Ready(None) };
                let frame = ready!(Pin::new(body).poll_frame(context));
                let chunk = frame
                    .transpose()
                    .map_err(io::Error::other)?
                    .and_then(|frame| frame.into_data().ok());
                incoming.take_if(|_| chunk.is_none());
                (meter.spend(Direction::FromWorker, chunk.as_ref().map_or(0, Bytes::len)))
                    .map_err(|_| io::ErrorKind::ConnectionAborted)?;
                chunk
            }
        };
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Streamed { incoming, .. } => incoming.as_ref().is_none_or(Body::is_end_stream),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed { incoming, .. } => {
                incoming.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
            }
        }
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Self::Streamed { incoming, discards: true, .. } = self
            && let Some(rest) = incoming.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(discard(rest));
        }
    }
}

pub enum ReplyBody {
    /// A reply of the relay's own.
    Whole(Option<Bytes>),
    /// A reply of the worker's own server.
    Passed(Incoming),
    Streamed(Streamed),
}

/// An operation's reply. `None` in the channel ends it, and a channel that just closes is an error.
pub struct Streamed {
    frames: mpsc::Receiver<Option<Frame<Bytes>>>,
    link: Arc<Link>,
    flushed: Option<oneshot::Sender<()>>,
    /// How many bytes are still to come, if that is known.
    remaining: Option<u64>,
}

/// The operation's end of a streamed reply.
pub struct Feed {
    frames: mpsc::Sender<Option<Frame<Bytes>>>,
    flushed: oneshot::Receiver<()>,
}

impl ReplyBody {
    pub fn empty() -> Self {
        Self::Whole(None)
    }

    pub fn streamed(link: Arc<Link>, length: Option<u64>) -> (Self, Feed) {
        let (sender, frames) = mpsc::channel(2);
        let (flushed, delivered) = oneshot::channel();
        let body = Streamed { frames, link, flushed: Some(flushed), remaining: length };
        (Self::Streamed(body), Feed { frames: sender, flushed: delivered })
    }
}

impl Feed {
    /// Passes a chunk on. False if the worker has disconnected.
    pub async fn send(&self, chunk: Bytes) -> bool {
        chunk.is_empty() || self.frames.send(Some(Frame::data(chunk))).await.is_ok()
    }

    /// Ends the body, and says whether all of it was written to the worker's connection.
    pub async fn finish(self, trailers: Option<HeaderMap>) -> bool {
        // With a known length, hyper drops the body after its last byte and reads no end.
        let _ = self.frames.send(trailers.map(Frame::trailers)).await;
        self.flushed.await.is_ok()
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let frame = match self.get_mut() {
            Self::Whole(bytes) => bytes.take().map(Frame::data),
            Self::Passed(body) => {
                return Pin::new(body).poll_frame(context).map_err(io::Error::other);
            }
            Self::Streamed(Streamed { frames, remaining, .. }) => {
                let frame =
                    ready!(frames.poll_recv(context)).ok_or(io::ErrorKind::ConnectionAborted)?;
                *remaining = match frame.as_ref().and_then(Frame::data_ref) {
                    Some(chunk) => remaining.map(|left| left.saturating_sub(chunk.len() as u64)),
                    None => Some(0),
                };
                frame
            }
        };
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Streamed(body) => body.link.is_http2() && body.remaining == Some(0),
            other => matches!(other, Self::Whole(None)),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Passed(body) => body.size_hint(),
            Self::Streamed(_) => SizeHint::default(),
        }
    }
}

impl Drop for Streamed {
    /// Under HTTP/1, hyper's next flush writes the end of the body. Under HTTP/2 a body counts as
    /// delivered once the worker's window has taken all of it.
    fn drop(&mut self) {
        let Some(flushed) = self.flushed.take() else { return };
        if !self.link.is_http2() {
            self.link.on_flush(flushed);
        } else if self.remaining == Some(0) {
            let _ = flushed.send(());
        }
    }
}
