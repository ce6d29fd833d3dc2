//! Serves one connection of the worker's, in HTTP/1 or HTTP/2.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::timeout;

use super::exchange::Exchange;
use super::link::Link;
use crate::relay::listeners::ConnectionPermit;
use crate::relay::net::{Echo, Stream};
use crate::relay::protocol::Handler;
use crate::relay::shared::Relay;

const MAX_HEAD: usize = 64 << 10;
/// For a whole head to arrive, and so also how long an HTTP/1 connection may idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_STREAMS: u32 = 100;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

tokio::task_local! {
    /// The link of the HTTP/2 stream that this task serves.
    static STREAM: Arc<Link>;
}

/// Serves a port, and gives each of its requests to `handle`.
pub fn handler<F: Future<Output = ()> + Send + 'static>(
    handle: impl Fn(Exchange) -> F + Clone + Send + Sync + 'static,
) -> Handler {
    Box::new(move |relay, stream, permit| Box::pin(serve(relay, stream, permit, handle.clone())))
}

/// Serves a connection in the version that it starts in. There is no upgrade to HTTP/2.
pub async fn serve<F: Future<Output = ()> + Send + 'static>(
    relay: Relay,
    mut stream: Stream,
    permit: ConnectionPermit,
    handle: impl Fn(Exchange) -> F + Clone + Send + Sync + 'static,
) {
    match timeout(HEAD_TIMEOUT, stream.starts_with(HTTP2_PREFACE)).await {
        Ok(true) => serve_http2(relay, stream, permit, handle).await,
        Ok(false) => serve_http1(relay, stream, permit, handle).await,
        Err(_) => {}
    }
}

pub async fn serve_http1<F: Future<Output = ()> + Send + 'static>(
    relay: Relay,
    stream: Stream,
    permit: ConnectionPermit,
    handle: impl Fn(Exchange) -> F,
) {
    let shows_half_close = stream.shows_half_close();
    let (link, watched) = Link::to_connection(stream, permit);
    // A task of its own, so that an operation outlives a worker that hangs up on it.
    let service = service_fn(|request| {
        let (exchange, replied) = Exchange::new(relay.clone(), link.clone(), request);
        relay.spawn(handle(exchange));
        replied
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .half_close(shows_half_close)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(watched), service)
        .with_upgrades();
    tokio::select! {
        biased;
        () = link.until_aborted() => {}
        _ = connection => {}
    }
}

async fn serve_http2<F: Future<Output = ()> + Send + 'static>(
    relay: Relay,
    mut stream: Stream,
    permit: ConnectionPermit,
    handle: impl Fn(Exchange) -> F + Clone + Send + Sync + 'static,
) {
    // Each stream has an end mark of its own, so none is mistaken for whole.
    stream.end_orderly();
    let streams = Streams { relay: relay.clone(), echo: stream.echo(), permit };
    let service = service_fn(move |request| {
        let (relay, handle) = (relay.clone(), handle.clone());
        async move {
            let link = STREAM.try_with(Arc::clone).map_err(io::Error::other)?;
            let (exchange, replied) = Exchange::new(relay.clone(), link, request);
            relay.spawn(handle(exchange));
            replied.await.map_err(io::Error::other)
        }
    });
    let _ = http2::Builder::new(streams)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buf_size(2 * MAX_HEAD)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

/// Runs each HTTP/2 stream as a task with its own link, so that one can be reset alone.
#[derive(Clone)]
struct Streams {
    relay: Relay,
    echo: Option<Echo>,
    permit: ConnectionPermit,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (permits, echo) = (self.permit.semaphore().clone(), self.echo.clone());
        self.relay.spawn(async move {
            // A stream can hold an upstream socket, so it counts as a connection.
            let Ok(permit) = permits.acquire_owned().await else { return };
            let (link, _closing) = Link::to_http2_stream(echo, Arc::new(permit));
            tokio::select! {
                biased;
                () = link.until_aborted() => {}
                () = STREAM.scope(link.clone(), stream) => {}
            }
        });
    }
}
