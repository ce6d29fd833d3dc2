//! The doors that speak HTTP: the proxy, and one for each `http` grant.
//!
//! Every request is parsed, authorised by itself and written anew, so no framing, header or
//! pipelined request of the worker's passes unread.

mod body;
mod forward;
mod headers;
mod link;
mod pool;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::oneshot;

pub use pool::Pool;

use super::Relay;
use super::door::Seat;
use super::mask::Mask;
use super::net::{Reach, Stream, pump};
use super::operation::Operation;
use super::receipts::{Ending, Outcome};
use super::want::Want;
use crate::policy::grant::{Endpoint, GrantKind, Url};
use body::ReplyBody;
use link::Link;

const LARGEST_HEAD: usize = 64 << 10;
/// For a whole head to arrive, and so also how long a connection may idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers one connection, at the door of `grant` or else at the proxy.
pub async fn serve(relay: Relay, grant: Option<Arc<str>>, stream: Stream, seat: Seat) {
    let (link, watched) = Link::new(stream, seat);
    // A task of its own, so that an operation outlives a worker that hangs up on it.
    let service = service_fn(|request: Request<Incoming>| {
        let (reply, replied) = oneshot::channel();
        let exchange = Exchange { link: link.clone(), request: Some(request), reply: Some(reply) };
        relay.spawn(exchange.handle(relay.clone(), grant.clone()));
        replied
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(LARGEST_HEAD)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(watched), service)
        .with_upgrades();
    tokio::select! {
        biased;
        () = link.until_aborted() => {}
        _ = connection => {}
    }
}

/// One request, until it has gone upstream, and the way back, until the reply has begun.
struct Exchange {
    link: Arc<Link>,
    request: Option<Request<Incoming>>,
    reply: Option<oneshot::Sender<Response<ReplyBody>>>,
}

impl Exchange {
    async fn handle(mut self, relay: Relay, grant: Option<Arc<str>>) {
        let Some(request) = &self.request else { return };
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (name, path, query) = (method.as_str(), uri.path(), uri.query().unwrap_or_default());
        let (destination, target) = (destination(&method, &uri), bare_target(&uri));
        let want = match (&grant, &destination) {
            (Some(grant), _) => Want::Http { grant, method: name, path, query },
            (None, Some(url)) => Want::Tunnel { to: &url.endpoint, method: name, path },
            (None, None) => Want::Nowhere { method: name, target: &target },
        };
        if let Want::Tunnel { to, .. } = want {
            tokio::select! {
                biased;
                () = relay.consult(want, to) => {}
                () = self.link.until_closed() => {}
            }
        }
        let ending = match relay.admit(want) {
            Err(refusal) => refusal,
            Ok(operation) => {
                let ending = operation.run(self.perform(&operation, destination.as_ref())).await;
                if self.reply.is_none() && ending.outcome != Outcome::Acknowledged {
                    self.link.abort().await;
                }
                operation.finish(ending.clone());
                ending
            }
        };
        if let Some(reply) = self.reply {
            reply::discard_body(self.request).await;
            let _ = reply.send(reply::error(&relay.explain(&want.describe(), &ending), &ending));
        }
    }

    async fn perform(&mut self, operation: &Operation, named: Option<&Url>) -> Result<(), Ending> {
        match (&operation.held.spec.kind, named) {
            (GrantKind::Http(grant), _) => {
                let reach = Reach::of(&grant.url.endpoint.host, true, grant.private);
                self.forward(operation, &grant.url, reach).await
            }
            (GrantKind::Tunnel(grant), Some(url)) => {
                let to = &url.endpoint;
                let spelled_out = grant.hosts.iter().any(|rule| rule.is_exact() && rule.covers(to));
                let reach = Reach::of(&to.host, spelled_out, grant.private);
                if self.request.as_ref().is_some_and(|request| request.method() == Method::CONNECT)
                {
                    self.connect(operation, to, reach).await
                } else {
                    self.forward(operation, url, reach).await
                }
            }
            _ => Err(Ending::new(Outcome::Failed, "the grant does not carry HTTP")),
        }
    }

    async fn connect(
        &mut self,
        operation: &Operation,
        to: &Endpoint,
        reach: Reach,
    ) -> Result<(), Ending> {
        let upstream = operation.relay.dialer.tunnel(to, reach).await?;
        operation.begin();
        let upgrade = hyper::upgrade::on(self.take_request()?);
        self.send_head(Response::new(ReplyBody::empty()))?;
        let worker = link::take_over(upgrade).await.ok_or_else(worker_left)?;
        pump(worker, upstream, &operation.meter, Mask::default()).await
    }

    fn take_request(&mut self) -> Result<Request<Incoming>, Ending> {
        self.request.take().ok_or_else(|| Ending::new(Outcome::Unknown, "the request is gone"))
    }

    fn send_head(&mut self, response: Response<ReplyBody>) -> Result<(), Ending> {
        self.reply.take().and_then(|reply| reply.send(response).ok()).ok_or_else(worker_left)
    }
}

fn worker_left() -> Ending {
    Ending::new(Outcome::Unacknowledged, "the worker dropped its connection")
}

/// Where a request to the proxy leads. The `Host` header has no say.
fn destination(method: &Method, uri: &hyper::Uri) -> Option<Url> {
    let (tls, default_port) = match (method == Method::CONNECT, uri.scheme_str()) {
        (true, None) => (false, None),
        (false, Some("http")) => (false, Some(80)),
        (false, Some("https")) => (true, Some(443)),
        _ => return None,
    };
    let endpoint = Endpoint::parse(uri.authority()?.as_str(), default_port).ok()?;
    Some(Url { tls, endpoint, base: String::new() })
}

fn bare_target(uri: &hyper::Uri) -> String {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let password_left_out = authority.rsplit_once('@').map(|(_, host)| format!("...@{host}"));
    password_left_out.unwrap_or_else(|| authority.into()) + uri.path()
}
