//! The HTTP server behind the proxy and behind each `http` grant.
//!
//! Every request is parsed, authorised by itself and written anew, so no framing, header or
//! pipelined request of the worker's passes unread.

mod body;
pub mod exchange;
pub mod forward;
mod headers;
mod link;
mod own;
mod pool;
mod reply;

use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::oneshot;

use self::exchange::Exchange;
use self::link::Link;
use super::access::AccessRequest;
use super::listeners::ConnectionPermit;
use super::net::{Reach, Stream};
use super::operation::Operation;
use super::receipts::Ending;
use super::shared::Relay;
use crate::base::Result;
use crate::policy::grant::{GrantKind, Url};
use crate::record::OperationOutcome;

const MAX_HEAD: usize = 64 << 10;
/// For a whole head to arrive, and so also how long a connection may idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves one connection. `handle` gets each request, with its method and its URI.
pub async fn serve<F: Future<Output = ()> + Send + 'static>(
    relay: Relay,
    stream: Stream,
    permit: ConnectionPermit,
    handle: impl Fn(Relay, Exchange, Method, hyper::Uri) -> F,
) {
    let (link, watched) = Link::new(stream, permit);
    // A task of its own, so that an operation outlives a worker that hangs up on it.
    let service = service_fn(|request: Request<Incoming>| {
        let (reply, replied) = oneshot::channel();
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let exchange = Exchange { link: link.clone(), request: Some(request), reply: Some(reply) };
        relay.spawn(handle(relay.clone(), exchange, method, uri));
        replied
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(watched), service)
        .with_upgrades();
    tokio::select! {
        biased;
        () = link.until_aborted() => {}
        _ = connection => {}
    }
}

/// Where an authorised request goes.
pub struct Target {
    pub url: Url,
    pub reach: Reach,
    /// Whether bytes are carried as they are from here on, as after `CONNECT`.
    pub is_tunnel: bool,
}

impl Exchange {
    /// Authorises `request`, and forwards it to the `target` that its grant gives.
    pub async fn run(
        mut self,
        relay: &Relay,
        request: &dyn AccessRequest,
        target: impl FnOnce(&GrantKind) -> Option<Target>,
    ) {
        let ending = match relay.admit(request) {
            Err(refusal) => refusal,
            Ok(operation) => {
                let target = target(&operation.active.spec.kind);
                let ending = operation.run(self.perform(&operation, target)).await;
                if self.reply.is_none() && ending.outcome != OperationOutcome::Acknowledged {
                    self.link.abort().await;
                }
                operation.finish(ending.clone());
                ending
            }
        };
        if let Some(reply) = self.reply {
            reply::discard_body(self.request).await;
            let _ = reply.send(reply::error(&relay.explain(request, &ending), &ending));
        }
    }

    async fn perform(
        &mut self,
        operation: &Operation,
        target: Option<Target>,
    ) -> Result<(), Ending> {
        match (target, operation.active.resources()) {
            (Some(Target { url, reach, is_tunnel: true }), _) => {
                self.connect(operation, &url.endpoint, reach).await
            }
            (Some(Target { url, reach, .. }), Some(upstreams)) => {
                self.forward(operation, upstreams, &url, reach).await
            }
            _ => Err(Ending::new(OperationOutcome::Failed, "the grant does not carry HTTP")),
        }
    }
}
