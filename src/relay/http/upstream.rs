//! Sends one request to an upstream. A redirect is a reply like any other.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response};

use super::body::RequestBody;
use super::pool::{Pool, PoolKey, Upstream};
use super::{encoding, headers};
use crate::policy::grant::Url;
use crate::record::OperationOutcome;
use crate::relay::net::Reach;
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;
use crate::relay::redact::Redactor;

pub struct Outgoing {
    pub method: Method,
    pub origin: Url,
    pub reach: Reach,
    /// The path and the query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: RequestBody,
    /// What the host has added, and is redacted from the reply.
    pub secrets: Vec<Arc<[u8]>>,
    pub prefers_http2: bool,
}

/// An upstream's reply, of which the head has arrived.
pub struct Reply {
    pub response: Response<Incoming>,
    /// The length to announce. A caller whose filter changes it sets it to `None`.
    pub length: Option<u64>,
    pub redactor: Redactor,
    pub(super) upstream: Upstream,
    pub(super) key: PoolKey,
}

impl Outgoing {
    /// A `GET` with no header.
    pub fn get(origin: &Url, target: String, reach: Reach) -> Self {
        let (headers, secrets, body) =
            (HeaderMap::new(), Vec::new(), RequestBody::Whole(Bytes::new()));
        Self {
            method: Method::GET,
            origin: origin.origin(),
            reach,
            target,
            headers,
            body,
            secrets,
            prefers_http2: false,
        }
    }

    /// Adds headers of the host's in place of the worker's. The sensitive ones are redacted.
    pub fn add_headers(&mut self, headers: &HeaderMap) {
        self.headers.extend(headers.clone());
        for value in headers.values().filter(|value| value.is_sensitive()) {
            // A scheme such as `Bearer` is no part of the secret.
            let bare = value.as_bytes().splitn(2, |byte| *byte == b' ').last();
            self.secrets.extend(bare.map(Into::into));
            self.ask_for_plain_reply();
        }
    }

    /// Asks for a reply that is not compressed, so that it can be read and redacted.
    pub fn ask_for_plain_reply(&mut self) {
        self.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    }

    pub async fn send(mut self, operation: &Operation, pool: &Pool) -> Result<Reply, Ending> {
        let (dialer, origin) = (&operation.relay.dialer, &self.origin);
        let is_proxied = dialer.plain_proxy_for(origin, self.reach).is_some();
        if let Some(login) = dialer.proxy_login().filter(|_| is_proxied) {
            self.headers
                .insert(header::PROXY_AUTHORIZATION, login.parse().map_err(Ending::failed)?);
            self.secrets.push(login.trim_start_matches("Basic ").as_bytes().into());
        }
        // Without TLS nothing can be negotiated, and only a gRPC server is sure to speak HTTP/2.
        let wants_http2 =
            self.prefers_http2 && (origin.tls || (headers::is_grpc(&self.headers) && !is_proxied));
        let key = (origin.clone(), wants_http2);
        let mut request = Request::new(self.body);
        (*request.method_mut(), *request.headers_mut()) = (self.method, self.headers);
        loop {
            let idle = pool.take(&key);
            let is_reused = idle.is_some();
            let mut upstream = match idle {
                Some(upstream) => upstream,
                None => {
                    let stream = dialer
                        .http(origin, self.reach, wants_http2)
                        .await
                        .map_err(|error| operation.undialled(error))?;
                    let is_http2 =
                        if origin.tls { stream.has_agreed_on_http2() } else { wants_http2 };
                    Upstream::new(stream, is_http2).await.map_err(Ending::failed)?
                }
            };
            let prefix =
                if is_proxied || upstream.is_http2() { origin.to_string() } else { String::new() };
            *request.uri_mut() = (prefix + &self.target).parse().map_err(Ending::failed)?;
            frame(&mut request, origin, upstream.is_http2())?;
            operation.begin();
            match upstream.send(request).await {
                Ok(response) => {
                    operation.set_status(response.status().as_u16());
                    let (length, redactor) =
                        (response.body().size_hint().exact(), operation.redactor(self.secrets));
                    return Ok(Reply { response, length, redactor, upstream, key });
                }
                // Only a request of which no byte was written comes back, so none is sent twice.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if is_reused => request = unsent,
                    Some(_) => return Err(Ending::failed("the upstream hung up at once")),
                    None => return Err(broke_off(error.into_error())),
                },
            }
        }
    }
}

/// Writes the headers that belong to the connection's version of HTTP.
fn frame(request: &mut Request<RequestBody>, origin: &Url, is_http2: bool) -> Result<(), Ending> {
    let length = request.body().size_hint().exact();
    let head = request.headers_mut();
    if let Some(length) = length.filter(|length| *length > 0) {
        head.insert(header::CONTENT_LENGTH, length.into());
    }
    if is_http2 {
        head.remove(header::HOST);
        head.remove(header::TRANSFER_ENCODING);
        if headers::is_grpc(head) {
            head.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        return Ok(());
    }
    head.insert(header::HOST, origin.authority().parse().map_err(Ending::failed)?);
    if length.is_none() {
        head.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // HTTP/2 clients send each cookie as a header, and HTTP/1 allows only one.
    let cookies = Vec::from_iter(head.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes));
    if cookies.len() > 1 {
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..])).map_err(Ending::failed)?;
        head.insert(header::COOKIE, joined);
    }
    Ok(())
}

impl Reply {
    /// The first value of a header, or nothing.
    pub fn header(&self, name: impl header::AsHeaderName) -> &str {
        self.response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The status and the headers that the worker gets.
    pub fn head(&self) -> Response<()> {
        let mut head = Response::new(());
        *head.status_mut() = self.response.status();
        *head.headers_mut() = headers::for_worker(self.response.headers(), &self.redactor);
        head
    }

    /// Reads the whole reply, decoded and redacted.
    pub async fn collect(mut self, pool: &Pool, limit: usize) -> Result<Response<Bytes>, Ending> {
        let unreadable = |why: String| {
            Ending::new(
                OperationOutcome::Unknown,
                format!("the upstream's reply cannot be read: {why}"),
            )
        };
        let (mut head, encoding) = (self.head(), encoding::of(self.response.headers()));
        let body =
            self.upstream.drive(Limited::new(self.response.into_body(), limit).collect()).await;
        let body = body.map_err(|error| unreadable(error.to_string()))?.to_bytes();
        pool.put(self.key, self.upstream);
        head.headers_mut().remove(header::CONTENT_ENCODING);
        let body = match encoding.is_empty() || body.is_empty() {
            true => body,
            false => {
                encoding::decode(&encoding, &body, limit).map_err(unreadable)?.into_owned().into()
            }
        };
        Ok(head.map(|()| self.redactor.redact(&body).map_or(body, Into::into)))
    }
}

pub(super) fn broke_off(error: hyper::Error) -> Ending {
    let who = if error.is_user() { "the worker's request" } else { "the upstream" };
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
    Ending::new(OperationOutcome::Unknown, format!("{who} broke off: {error}{cause}"))
}
