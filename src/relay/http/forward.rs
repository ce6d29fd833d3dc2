//! Sends one request upstream and streams its reply back. A redirect is a reply like any other.

use std::error::Error;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::body::{Feed, ReplyBody, RequestBody};
use super::exchange::{Exchange, worker_left};
use super::pool::{Pool, Upstream};
use super::{headers, link};
use crate::base::Result;
use crate::policy::grant::{GrantKind, Url};
use crate::record::OperationOutcome;
use crate::relay::active::Resources;
use crate::relay::net::HelloCheck;
use crate::relay::net::pump::Direction;
use crate::relay::net::{Reach, Stream};
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;
use crate::relay::redact::Redactor;
use crate::relay::secret::InjectedCredential;

/// How long a reply is awaited for a worker that has hung up, to learn the outcome.
const ORPHAN_WAIT: Duration = Duration::from_secs(30);

/// What a grant that forwards HTTP keeps on the host.
#[derive(Default)]
pub struct HttpResources {
    pub credential: Option<InjectedCredential>,
    /// They replace those of the worker. The sensitive ones are redacted from replies.
    pub headers: HeaderMap,
    pub pool: Pool,
}

impl Resources for HttpResources {
    fn close(&self) {
        self.pool.close();
    }
}

impl Exchange {
    pub(super) async fn forward(
        &mut self,
        operation: &Operation,
        resources: &HttpResources,
        url: &Url,
        reach: Reach,
    ) -> Result<(), Ending> {
        let mut request = self.take_request()?;
        let websocket = (request.method() == Method::GET
            && headers::is_websocket(request.headers()))
        .then(|| hyper::upgrade::on(&mut request));
        let is_head = request.method() == Method::HEAD;
        let (request, redactor) =
            rewrite(request, operation, resources, url, reach, websocket.is_some())?;
        let abandoned = async {
            self.link.until_closed().await;
            tokio::time::sleep(ORPHAN_WAIT).await;
        };
        let (mut upstream, response) = tokio::select! {
            answered = send(request, operation, resources, url, reach) => answered?,
            () = abandoned => {
                return Err(Ending::new(OperationOutcome::Unknown, "the worker left, and no reply came"));
            }
        };
        operation.set_status(response.status().as_u16());
        if let (StatusCode::UNAUTHORIZED, Some(credential)) =
            (response.status(), &resources.credential)
        {
            credential.reload(&operation.relay.config).await;
        }
        if !self.link.catch_up().await {
            return Err(worker_left());
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return self.switch(operation, upstream, response, websocket, redactor).await;
        }

        let (body, feed) = ReplyBody::streamed(self.link.clone());
        self.send_head(reply_head(&response, body, &redactor, is_head))?;
        tokio::select! {
            biased;
            streamed = upstream.drive(stream(response.into_body(), feed, redactor, operation)) => streamed?,
            () = self.link.until_closed() => return Err(worker_left()),
        }
        resources.pool.put(url, upstream);
        Ok(())
    }

    async fn switch(
        &mut self,
        operation: &Operation,
        mut upstream: Upstream,
        response: Response<Incoming>,
        asked: Option<OnUpgrade>,
        redactor: Redactor,
    ) -> Result<(), Ending> {
        let unasked =
            || Ending::new(OperationOutcome::Unknown, "the upstream switched protocols unasked");
        let asked =
            asked.filter(|_| headers::is_websocket(response.headers())).ok_or_else(unasked)?;
        let mut head = reply_head(&response, ReplyBody::empty(), &redactor, false);
        headers::mark_websocket(head.headers_mut());
        let upgraded = upstream.drive(hyper::upgrade::on(response)).await.map_err(broke_off)?;
        let parts = upgraded.downcast::<TokioIo<Stream>>().map_err(|_| unasked())?;
        self.send_head(head)?;
        let worker = link::take_over(asked).await.ok_or_else(worker_left)?;
        operation
            .pump(
                worker,
                parts.io.into_inner().after(parts.read_buf),
                HelloCheck::default(),
                redactor,
            )
            .await
    }
}

/// Rewrites the request for the upstream. Also returns a redactor for the secrets that were added.
fn rewrite(
    request: Request<Incoming>,
    operation: &Operation,
    resources: &HttpResources,
    url: &Url,
    reach: Reach,
    websocket: bool,
) -> Result<(Request<RequestBody>, Redactor), Ending> {
    let (parts, incoming) = request.into_parts();
    let grant = match &operation.active.spec.kind {
        GrantKind::Http(grant) => Some(grant),
        _ => None,
    };
    let mut head = headers::for_upstream(&parts.headers, grant);
    let query = parts.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut target = format!("{}{}{query}", url.base, parts.uri.path());
    operation.meter.spend(Direction::FromWorker, target.len() + headers::size(&head))?;

    let unsendable = |error: &dyn Error| Ending::new(OperationOutcome::Failed, error);
    let value = |text: &str| HeaderValue::from_str(text).map_err(|error| unsendable(&error));
    head.insert(header::HOST, value(&url.authority())?);
    match incoming.size_hint().exact() {
        None => head.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        Some(0) if !parts.headers.contains_key(header::CONTENT_LENGTH) => None,
        Some(length) => head.insert(header::CONTENT_LENGTH, length.into()),
    };
    if websocket {
        headers::mark_websocket(&mut head);
    }
    head.extend(resources.headers.clone());
    let sensitive = resources.headers.values().filter(|value| value.is_sensitive());
    let mut secrets: Vec<_> = sensitive.map(|value| value.as_bytes().into()).collect();
    if !secrets.is_empty() {
        head.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    if let Some(credential) = &resources.credential {
        let secret = credential.current();
        head.insert(credential.header.clone(), secret.value);
        secrets.push(secret.bare);
    }
    let dialer = &operation.relay.dialer;
    if dialer.plain_proxy_for(url, reach).is_some() {
        target = format!("http://{}{target}", url.authority());
        if let Some(login) = dialer.proxy_login() {
            head.insert(header::PROXY_AUTHORIZATION, value(login)?);
            secrets.push(login.trim_start_matches("Basic ").as_bytes().into());
        }
    }

    let mut request = Request::new(RequestBody { incoming, meter: operation.meter.clone() });
    *request.method_mut() = parts.method;
    *request.uri_mut() = target.parse().map_err(|error| unsendable(&error))?;
    *request.headers_mut() = head;
    Ok((request, Redactor::new(secrets)))
}

async fn send(
    mut request: Request<RequestBody>,
    operation: &Operation,
    resources: &HttpResources,
    url: &Url,
    reach: Reach,
) -> Result<(Upstream, Response<Incoming>), Ending> {
    loop {
        let idle = resources.pool.take(url);
        let reused = idle.is_some();
        let mut upstream = match idle {
            Some(upstream) => upstream,
            None => Upstream::new(operation.relay.dialer.http(url, reach).await?)
                .await
                .map_err(|error| Ending::new(OperationOutcome::Failed, error))?,
        };
        operation.begin();
        let sending = upstream.sender.try_send_request(request);
        // Only a request of which no byte was written comes back, so none is ever sent twice.
        match upstream.drive(sending).await {
            Ok(response) => return Ok((upstream, response)),
            Err(mut error) => match error.take_message() {
                Some(unsent) if reused => request = unsent,
                Some(_) => {
                    return Err(Ending::new(
                        OperationOutcome::Failed,
                        "the upstream hung up at once",
                    ));
                }
                None => return Err(broke_off(error.into_error())),
            },
        }
    }
}

fn reply_head(
    response: &Response<Incoming>,
    body: ReplyBody,
    redactor: &Redactor,
    is_head: bool,
) -> Response<ReplyBody> {
    let mut reply = Response::new(body);
    *reply.status_mut() = response.status();
    *reply.headers_mut() = headers::for_worker(response.headers(), redactor);
    let length = match response.status().as_u16() {
        101 | 204 | 304 => None,
        _ if is_head => response.headers().get(header::CONTENT_LENGTH).cloned(),
        _ => response.body().size_hint().exact().map(HeaderValue::from),
    };
    reply.headers_mut().extend(length.map(|length| (header::CONTENT_LENGTH, length)));
    reply
}

async fn stream(
    mut body: Incoming,
    feed: Feed,
    mut redactor: Redactor,
    operation: &Operation,
) -> Result<(), Ending> {
    while let Some(frame) = body.frame().await {
        let Ok(chunk) = frame.map_err(broke_off)?.into_data() else { continue };
        operation.meter.spend(Direction::ToWorker, chunk.len())?;
        if !feed.send(redactor.pass(chunk)).await {
            return Err(worker_left());
        }
    }
    let delivered = feed.send(redactor.finish()).await && feed.finish().await;
    delivered.then_some(()).ok_or_else(worker_left)
}

fn broke_off(error: hyper::Error) -> Ending {
    let who = if error.is_user() { "the worker's request" } else { "the upstream" };
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
    Ending::new(OperationOutcome::Unknown, format!("{who} broke off: {error}{cause}"))
}
