//! One HTTP request of the worker, and the way back for its reply.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Request, Response};
use tokio::sync::oneshot;

use super::body::ReplyBody;
use super::link::{self, Link};
use crate::base::Result;
use crate::policy::grant::Endpoint;
use crate::record::OperationOutcome;
use crate::relay::net::HelloCheck;
use crate::relay::net::Reach;
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;
use crate::relay::redact::Redactor;

/// One request, until it has gone upstream, and the way back, until the reply has begun.
pub struct Exchange {
    pub link: Arc<Link>,
    pub(super) request: Option<Request<Incoming>>,
    pub(super) reply: Option<oneshot::Sender<Response<ReplyBody>>>,
}

impl Exchange {
    pub(super) async fn connect(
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
        operation.pump(worker, upstream, HelloCheck::expecting(&to.host), Redactor::default()).await
    }

    pub(super) fn take_request(&mut self) -> Result<Request<Incoming>, Ending> {
        self.request
            .take()
            .ok_or_else(|| Ending::new(OperationOutcome::Unknown, "the request is gone"))
    }

    pub(super) fn send_head(&mut self, response: Response<ReplyBody>) -> Result<(), Ending> {
        self.reply.take().and_then(|reply| reply.send(response).ok()).ok_or_else(worker_left)
    }
}

pub fn worker_left() -> Ending {
    Ending::new(OperationOutcome::Unacknowledged, "the worker dropped its connection")
}
