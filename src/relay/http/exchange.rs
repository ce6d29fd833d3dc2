//! One HTTP request of the worker, and the way back for its reply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response};
use tokio::sync::oneshot;

use super::body::{self, Feed, ReplyBody, RequestBody};
use super::link::{self, Link};
use super::reply::ErrorStyle;
use crate::base::Size;
use crate::record::OperationOutcome;
use crate::relay::access::AccessRequest;
use crate::relay::net::Stream;
use crate::relay::net::pump::Direction;
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;
use crate::relay::shared::Relay;

/// For a body that is read before its request is decided.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Exchange {
    pub relay: Relay,
    pub link: Arc<Link>,
    pub head: Parts,
    pub style: ErrorStyle,
    pub(super) incoming: Option<Incoming>,
    /// The body, once it has been read. It is sent on in place of `incoming`.
    pub body: Bytes,
    reply: Option<oneshot::Sender<Response<ReplyBody>>>,
}

/// A body in memory, with what holds its share of the relay's allowance for those.
struct Buffered<T> {
    bytes: Vec<u8>,
    _share: T,
}

impl<T> AsRef<[u8]> for Buffered<T> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Exchange {
    pub(super) fn new(
        relay: Relay,
        link: Arc<Link>,
        request: Request<Incoming>,
    ) -> (Self, oneshot::Receiver<Response<ReplyBody>>) {
        let ((head, incoming), (reply, replied)) = (request.into_parts(), oneshot::channel());
        let style = ErrorStyle::for_request(&head.headers);
        (
            Self {
                relay,
                link,
                head,
                style,
                incoming: Some(incoming),
                body: Bytes::new(),
                reply: Some(reply),
            },
            replied,
        )
    }

    /// The first value of a header, or nothing.
    pub fn header(&self, name: impl header::AsHeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The next chunk of the request's body. It is not metered.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, String> {
        let Some(incoming) = &mut self.incoming else { return Ok(None) };
        let frame = incoming
            .frame()
            .await
            .transpose()
            .map_err(|error| format!("the request broke off: {error}"))?;
        let chunk = frame.and_then(|frame| frame.into_data().ok());
        self.incoming.take_if(|_| chunk.is_none());
        Ok(chunk)
    }

    /// Reads the whole body into [`Self::body`], for a rule that has to see it.
    pub async fn read_body(&mut self, limit: usize) -> Result<(), String> {
        let too_large = || format!("its body is over {}", Size(limit as u64));
        let Some(incoming) = &self.incoming else { return Ok(()) };
        let most = incoming.size_hint().exact().unwrap_or(limit as u64);
        let most = u32::try_from(most)
            .ok()
            .filter(|most| *most as usize <= limit)
            .ok_or_else(too_large)?;
        let mut permit = self
            .relay
            .buffers
            .clone()
            .acquire_many_owned(most)
            .await
            .map_err(|error| error.to_string())?;
        let read = async {
            let mut bytes = Vec::new();
            while let Some(chunk) = self.next_chunk().await? {
                if bytes.len() + chunk.len() > most as usize {
                    return Err(too_large());
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        };
        let bytes = tokio::time::timeout(BODY_TIMEOUT, read)
            .await
            .map_err(|_| "its body took over a minute")??;
        drop(permit.split(most as usize - bytes.len()));
        self.body = Bytes::from_owner(Buffered { bytes, _share: permit });
        Ok(())
    }

    /// Puts `bytes` in the place of a body of about that size.
    pub fn replace_body(&mut self, bytes: Vec<u8>) {
        self.body = Bytes::from_owner(Buffered { bytes, _share: self.body.clone() });
    }

    /// Takes the body, to send it on. Its bytes count against the grant.
    pub fn take_body(&mut self, operation: &Operation) -> Result<RequestBody, Ending> {
        operation.meter.spend(Direction::FromWorker, self.body.len())?;
        Ok(match self.incoming.take() {
            None => RequestBody::Whole(std::mem::take(&mut self.body)),
            incoming => RequestBody::Streamed {
                incoming,
                meter: operation.meter.clone(),
                discards: !self.link.is_http2(),
            },
        })
    }

    /// Decides `request`, after any wait for the user or for a budget.
    pub async fn try_admit(&self, request: &dyn AccessRequest) -> Result<Operation, Ending> {
        tokio::select! {
            biased;
            () = self.relay.await_approval(request) => {}
            () = self.link.until_silent() => {}
        }
        tokio::select! {
            biased;
            _turn = self.relay.await_budget(request) => self.relay.admit(request),
            () = self.link.until_closed() => Err(worker_left()),
        }
    }

    /// As [`Self::try_admit`], and answers a request that is refused.
    pub async fn admit(&mut self, request: &dyn AccessRequest) -> Option<Operation> {
        match self.try_admit(request).await {
            Ok(operation) => return Some(operation),
            Err(refusal) => self.report(request, &refusal).await,
        }
        None
    }

    /// Logs the outcome. A reply that has not begun says what went wrong, and one that has is reset.
    pub async fn finish(
        &mut self,
        request: &dyn AccessRequest,
        operation: Operation,
        ending: Ending,
    ) {
        if self.reply.is_none() && ending.outcome != OperationOutcome::Acknowledged {
            self.link.abort().await;
        }
        operation.finish(ending.clone());
        self.report(request, &ending).await;
    }

    /// Tells the worker of an ending, unless it has had a reply.
    pub async fn report(&mut self, request: &dyn AccessRequest, ending: &Ending) {
        if self.reply.is_some() {
            self.answer(self.style.error(&self.relay.explain(request, ending), ending)).await;
        }
    }

    /// Sends a reply of the relay's own, outside any operation.
    pub async fn answer(&mut self, response: Response<Bytes>) {
        let is_coming =
            !self.head.headers.contains_key(header::EXPECT) && self.style != ErrorStyle::Grpc;
        if let Some(incoming) = self.incoming.take().filter(|_| is_coming) {
            body::discard(incoming).await;
        }
        let has_body = self.head.method != hyper::Method::HEAD;
        let _ = self.send_head(response.map(|bytes| {
            ReplyBody::Whole(Some(bytes).filter(|bytes| has_body && !bytes.is_empty()))
        }));
    }

    /// Begins an operation's reply. `length` is that of the body that will be fed.
    pub fn begin_reply(
        &mut self,
        mut head: Response<()>,
        length: Option<u64>,
    ) -> Result<Feed, Ending> {
        if self.head.method != hyper::Method::HEAD && ![204, 304].contains(&head.status().as_u16())
        {
            head.headers_mut().extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
        }
        let (body, feed) = ReplyBody::streamed(self.link.clone(), length);
        self.send_head(head.map(|()| body)).map(|()| feed)
    }

    /// Sends an operation's whole reply, and waits until it is delivered.
    pub async fn respond(
        &mut self,
        operation: &Operation,
        response: Response<Bytes>,
    ) -> Result<(), Ending> {
        let (head, mut bytes) = response.into_parts();
        if self.head.method == hyper::Method::HEAD {
            bytes.clear();
        }
        operation.meter.spend(Direction::ToWorker, bytes.len())?;
        let feed = self.begin_reply(Response::from_parts(head, ()), Some(bytes.len() as u64))?;
        tokio::select! {
            biased;
            is_delivered = async { feed.send(bytes).await && feed.finish(None).await } => is_delivered.then_some(()).ok_or_else(worker_left),
            () = self.link.until_closed() => Err(worker_left()),
        }
    }

    /// Answers a `CONNECT` or an upgrade with `head`, and takes the connection from hyper.
    pub async fn take_over(&mut self, head: Response<()>) -> Result<Stream, Ending> {
        let upgrade = self.head.extensions.remove::<OnUpgrade>().ok_or_else(worker_left)?;
        self.send_head(head.map(|()| ReplyBody::empty()))?;
        link::take_over(upgrade).await.ok_or_else(worker_left)
    }

    pub(super) fn send_head(&mut self, response: Response<ReplyBody>) -> Result<(), Ending> {
        self.reply.take().and_then(|reply| reply.send(response).ok()).ok_or_else(worker_left)
    }
}

/// A reply with status 200.
pub fn ok<T>(content_type: &'static str, body: T) -> Response<T> {
    let mut response = Response::new(body);
    let headers: [(HeaderName, _); 2] =
        [(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-cache")];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A reply that is only its status.
pub fn bare(status: hyper::StatusCode) -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn worker_left() -> Ending {
    Ending::new(OperationOutcome::Unacknowledged, "the worker dropped its connection")
}
