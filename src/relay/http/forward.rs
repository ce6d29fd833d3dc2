//! Passes the worker's request on to an upstream, and streams the reply back.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::{self, HeaderMap};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;

use super::exchange::{Exchange, worker_left};
use super::headers;
use super::pool::{Patient, Pool};
use super::upstream::{Outgoing, Reply, broke_off};
use crate::policy::grant::Url;
use crate::record::OperationOutcome;
use crate::relay::net::Reach;
use crate::relay::net::pump::{Direction, Filter};
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;

/// How long a reply is awaited for a worker that has hung up or shut its sending side.
const ORPHAN_WAIT: Duration = Duration::from_secs(30);
/// How long a reply may pause after the worker has shut its sending side in the middle of it.
const HANG_UP_WAIT: Duration = Duration::from_millis(100);

impl Exchange {
    pub fn is_websocket(&self) -> bool {
        self.head.method == Method::GET && headers::is_websocket(&self.head.headers)
    }

    /// Makes the request for `path` at `origin`, with the worker's query and body.
    pub fn outgoing(
        &mut self,
        operation: &Operation,
        origin: &Url,
        path: &str,
        reach: Reach,
        mut headers: HeaderMap,
    ) -> Result<Outgoing, Ending> {
        let target = self.head.uri.query().map_or(path.into(), |query| format!("{path}?{query}"));
        operation.meter.spend(Direction::FromWorker, target.len() + headers::size(&headers))?;
        if self.header(header::CONTENT_LENGTH) == "0" {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        if self.is_websocket() {
            headers::mark_websocket(&mut headers);
        }
        Ok(Outgoing {
            method: self.head.method.clone(),
            headers,
            body: self.take_body(operation)?,
            prefers_http2: self.link.is_http2(),
            ..Outgoing::get(origin, target, reach)
        })
    }

    /// Awaits `step`. If the worker leaves, it is given some time yet, to learn the outcome.
    pub async fn unless_abandoned<T>(
        &self,
        step: impl Future<Output = Result<T, Ending>>,
    ) -> Result<T, Ending> {
        let abandoned = async {
            self.link.until_silent().await;
            tokio::time::sleep(ORPHAN_WAIT).await;
        };
        tokio::select! {
            done = step => done,
            () = abandoned => Err(Ending::new(OperationOutcome::Unknown, "the worker left, and no reply came")),
        }
    }

    /// Streams `reply` to the worker through `filter`.
    pub async fn pass(
        &mut self,
        operation: &Operation,
        pool: &Pool,
        reply: Reply,
        filter: impl Filter,
    ) -> Result<(), Ending> {
        if !self.link.catch_up().await {
            return Err(worker_left());
        }
        if reply.response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return self.switch(operation, reply, filter).await;
        }
        let mut head = reply.head();
        let Reply { response, mut length, redactor, mut upstream, key } = reply;
        if self.head.method == Method::HEAD {
            let announced = response.headers().get(header::CONTENT_LENGTH);
            head.headers_mut()
                .extend(announced.map(|length| (header::CONTENT_LENGTH, length.clone())));
            length = Some(0);
        }
        // A length would end the stream before its trailers.
        length.take_if(|length| *length > 0 && headers::is_grpc(response.headers()));
        let was_half_closed = self.link.is_half_closed();
        let (feed, link) = (self.begin_reply(head, length)?, &self.link);
        let stream = async {
            let (mut body, mut filter, mut trailers) =
                (response.into_body(), (filter, redactor), None);
            loop {
                let frame = tokio::select! {
                    biased;
                    frame = body.frame() => frame,
                    () = async { link.until_silent().await; tokio::time::sleep(HANG_UP_WAIT).await }, if !was_half_closed => return Err(worker_left()),
                };
                let chunk =
                    match frame.transpose().map_err(broke_off)?.map(|frame| frame.into_data()) {
                        Some(Ok(chunk)) => chunk,
                        Some(Err(frame)) => {
                            trailers = frame
                                .trailers_ref()
                                .filter(|_| link.is_http2())
                                .map(|all| headers::for_worker(all, &filter.1));
                            continue;
                        }
                        None => break,
                    };
                operation.meter.spend(Direction::ToWorker, chunk.len())?;
                let chunk = filter
                    .filter(chunk)
                    .map_err(|why| Ending::new(OperationOutcome::Cancelled, why))?;
                if !feed.send(chunk).await {
                    return Err(worker_left());
                }
            }
            let is_delivered = feed.send(filter.rest()).await && feed.finish(trailers).await;
            is_delivered.then_some(()).ok_or_else(worker_left)
        };
        tokio::select! {
            biased;
            streamed = upstream.drive(stream) => streamed?,
            () = link.until_closed() => return Err(worker_left()),
        }
        pool.put(key, upstream);
        Ok(())
    }

    async fn switch(
        &mut self,
        operation: &Operation,
        mut reply: Reply,
        filter: impl Filter,
    ) -> Result<(), Ending> {
        let unasked =
            || Ending::new(OperationOutcome::Unknown, "the upstream switched protocols unasked");
        if !self.is_websocket() || !headers::is_websocket(reply.response.headers()) {
            return Err(unasked());
        }
        let mut head = reply.head();
        headers::mark_websocket(head.headers_mut());
        let upgraded =
            reply.upstream.drive(hyper::upgrade::on(reply.response)).await.map_err(broke_off)?;
        let parts = upgraded.downcast::<TokioIo<Patient>>().map_err(|_| unasked())?;
        let upstream = parts.io.into_inner().stream.after(parts.read_buf);
        operation.pump(self.take_over(head).await?, upstream, (), (filter, reply.redactor)).await
    }
}
