//! The relay's own replies.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::{Request, Response, StatusCode};

use super::body::ReplyBody;
use crate::relay::receipts::Ending;

const MOST_DISCARDED: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// A 403 for a refusal and a 502 for all else, in the JSON shape that model clients show.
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

/// A client that is still sending when its connection closes never reads the reply.
pub async fn discard_body(request: Option<Request<Incoming>>) {
    let Some(request) = request.filter(|request| !request.headers().contains_key(EXPECT)) else {
        return;
    };
    let mut body = Limited::new(request.into_body(), MOST_DISCARDED);
    let discard = async { while body.frame().await.is_some_and(|frame| frame.is_ok()) {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, discard).await;
}
