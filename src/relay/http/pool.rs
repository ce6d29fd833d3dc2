//! Connections to upstreams, and the idle ones that a grant keeps.
//!
//! No task drives a connection. The one operation that uses it does, so that it stops with that
//! operation, and an idle one cannot send at all. So HTTP/2 streams do not share a connection.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use super::body::RequestBody;
use crate::base::{BoxFuture, lock};
use crate::policy::grant::Url;
use crate::relay::net::Stream;

const MAX_IDLE: usize = 8;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BUFFER: usize = 128 << 10;
const HTTP2_WINDOW: u32 = 1 << 20;

/// An origin, and whether HTTP/2 was asked of it.
pub(super) type PoolKey = (Url, bool);

pub(super) struct Upstream {
    sender: Sender,
    tasks: Vec<BoxFuture<()>>,
    spawned: mpsc::UnboundedReceiver<BoxFuture<()>>,
}

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

/// Hands hyper's background tasks to their connection.
#[derive(Clone)]
struct Spawner(mpsc::UnboundedSender<BoxFuture<()>>);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        let _ = self.0.send(Box::pin(async { drop(task.await) }));
    }
}

impl Upstream {
    pub async fn new(stream: Stream, is_http2: bool) -> hyper::Result<Self> {
        use hyper::rt::Executor;
        let (spawner, spawned) = mpsc::unbounded_channel();
        let (spawner, io) = (Spawner(spawner), TokioIo::new(Patient { stream, failure: None }));
        let sender = if is_http2 {
            let mut builder = http2::Builder::new(spawner.clone());
            builder
                .initial_stream_window_size(HTTP2_WINDOW)
                .initial_connection_window_size(HTTP2_WINDOW);
            let (sender, connection) = builder.max_send_buf_size(MAX_BUFFER).handshake(io).await?;
            spawner.execute(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) =
                http1::Builder::new().max_buf_size(MAX_BUFFER).handshake(io).await?;
            spawner.execute(connection.with_upgrades());
            Sender::Http1(sender)
        };
        Ok(Self { sender, tasks: Vec::new(), spawned })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    /// Sends a request and awaits the head of its reply. One of which no byte was written comes back.
    pub async fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> Result<Response<Incoming>, TrySendError<Request<RequestBody>>> {
        let sending: BoxFuture<_> = match &mut self.sender {
            Sender::Http1(sender) => Box::pin(sender.try_send_request(request)),
            Sender::Http2(sender) => Box::pin(sender.try_send_request(request)),
        };
        self.drive(sending).await
    }

    /// Awaits `step` while the connection reads and writes. Its errors surface in `step`.
    pub async fn drive<T>(&mut self, step: impl Future<Output = T>) -> T {
        let mut step = pin!(step);
        std::future::poll_fn(|context| {
            self.advance(context);
            step.as_mut().poll(context)
        })
        .await
    }

    fn advance(&mut self, context: &mut Context<'_>) {
        while let Poll::Ready(Some(task)) = self.spawned.poll_recv(context) {
            self.tasks.push(task);
        }
        self.tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
    }

    fn is_idle(&mut self) -> bool {
        // Twice, since under HTTP/2 one task learns of a close from the other.
        (0..2).for_each(|_| self.advance(&mut Context::from_waker(Waker::noop())));
        match &self.sender {
            Sender::Http1(sender) => self.tasks.len() == 1 && sender.is_ready(),
            // A third task would be sending the body of the last request.
            Sender::Http2(sender) => self.tasks.len() == 2 && sender.is_ready(),
        }
    }
}

/// A connection whose failed write waits for the read side, where a reply may have come first. An
/// upstream that refuses a large body answers and closes without reading it.
pub(super) struct Patient {
    pub stream: Stream,
    failure: Option<io::ErrorKind>,
}

impl Patient {
    fn write<T>(
        &mut self,
        write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.failure.is_none() {
            match ready!(write(Pin::new(&mut self.stream))) {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
                    ) =>
                {
                    self.failure = Some(error.kind())
                }
                written => return Poll::Ready(written),
            }
        }
        Poll::Pending
    }
}

impl AsyncRead for Patient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        // The kernel reports a reset only once, and a write has had it.
        let reset = self.failure.filter(|kind| {
            *kind == io::ErrorKind::ConnectionReset && buffer.filled().len() == before
        });
        Poll::Ready(reset.map_or(Ok(()), |kind| Err(kind.into())))
    }
}

impl AsyncWrite for Patient {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|stream| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// The idle connections of one grant. `None` once the grant is cancelled.
pub struct Pool(Mutex<Option<Vec<(PoolKey, Instant, Upstream)>>>);

impl Default for Pool {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Pool {
    pub(super) fn take(&self, key: &PoolKey) -> Option<Upstream> {
        let mut guard = lock(&self.0);
        let idle = guard.as_mut()?;
        idle.retain_mut(|(_, since, upstream)| {
            since.elapsed() < IDLE_TIMEOUT && upstream.is_idle()
        });
        let newest = idle.iter().rposition(|(to, ..)| to == key)?;
        Some(idle.remove(newest).2)
    }

    pub(super) fn put(&self, key: PoolKey, mut upstream: Upstream) {
        if upstream.is_idle()
            && let Some(idle) = lock(&self.0).as_mut()
        {
            if idle.len() == MAX_IDLE {
                idle.remove(0);
            }
            idle.push((key, Instant::now(), upstream));
        }
    }

    pub fn close(&self) {
        let idle = lock(&self.0).take();
        drop(idle);
    }
}
