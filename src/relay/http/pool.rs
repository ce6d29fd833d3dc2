//! Connections to upstreams, and the idle ones that a grant keeps.
//!
//! No task drives a connection. The operation that uses it does, so that it stops with that
//! operation, and an idle one cannot send at all.

use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;

use super::body::RequestBody;
use crate::base::lock;
use crate::policy::grant::Url;
use crate::relay::net::Stream;

const MAX_IDLE: usize = 8;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BUFFER: usize = 128 << 10;

pub struct Upstream {
    pub sender: SendRequest<RequestBody>,
    connection: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
}

impl Upstream {
    pub async fn new(stream: Stream) -> hyper::Result<Self> {
        let (sender, connection) =
            http1::Builder::new().max_buf_size(MAX_BUFFER).handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, connection: Some(Box::pin(connection.with_upgrades())) })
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
        if self.connection.as_mut().is_some_and(|open| open.as_mut().poll(context).is_ready()) {
            self.connection = None;
        }
    }

    fn is_idle(&mut self) -> bool {
        self.advance(&mut Context::from_waker(Waker::noop()));
        self.connection.is_some() && self.sender.is_ready()
    }
}

/// The idle connections of one grant. `None` once the grant is cancelled.
pub struct Pool(Mutex<Option<Vec<(Url, Instant, Upstream)>>>);

impl Default for Pool {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Pool {
    pub(super) fn take(&self, url: &Url) -> Option<Upstream> {
        let mut guard = lock(&self.0);
        let idle = guard.as_mut()?;
        idle.retain_mut(|(_, since, upstream)| {
            since.elapsed() < IDLE_TIMEOUT && upstream.is_idle()
        });
        let newest = idle.iter().rposition(|(to, ..)| to == url)?;
        Some(idle.remove(newest).2)
    }

    pub(super) fn put(&self, url: &Url, mut upstream: Upstream) {
        if upstream.is_idle()
            && let Some(idle) = lock(&self.0).as_mut()
        {
            if idle.len() == MAX_IDLE {
                idle.remove(0);
            }
            idle.push((url.clone(), Instant::now(), upstream));
        }
    }

    pub fn close(&self) {
        let idle = lock(&self.0).take();
        drop(idle);
    }
}
