//! The relay's own replies.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::{Request, Response, StatusCode};

use super::body::ReplyBody;
use crate::relay::receipts::Ending;

const MAX_DISCARDED: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// Builds a 403 for a refusal or a 502 for a failure, in the JSON shape that model clients show.
pub fn error(message: &str, ending: &Ending) -> Response<ReplyBody> {
    let (status, header, code) = match ending.refusal {
        Some(refusal) => (StatusCode::FORBIDDEN, "immure-refusal", refusal.to_string()),
        None => (StatusCode::BAD_GATEWAY, "immure-outcome", ending.outcome.to_string()),
    };
    let body = serde_json::json!({
        "type": "error",
        "error": { "type": code, "code": code, "message": message },
    });
    let mut response = Response::new(ReplyBody::Whole(Some(format!("{body}\n").into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Ok(code) = HeaderValue::try_from(&code) {
        response.headers_mut().insert(header, code);
    }
    // Of a refused CONNECT, many clients show nothing but the status line.
    let reason = format!("{} (immure: {code})", status.canonical_reason().unwrap_or_default());
    if let Ok(reason) = hyper::ext::ReasonPhrase::try_from(reason) {
        response.extensions_mut().insert(reason);
    }
    response
}

/// Reads and drops the request's body. A client that is still sending would never read the reply.
pub async fn discard_body(request: Option<Request<Incoming>>) {
    let Some(request) = request.filter(|request| !request.headers().contains_key(EXPECT)) else {
        return;
    };
    let mut body = Limited::new(request.into_body(), MAX_DISCARDED);
    let discard = async { while body.frame().await.is_some_and(|frame| frame.is_ok()) {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, discard).await;
}
