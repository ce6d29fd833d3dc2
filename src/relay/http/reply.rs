//! The relay's refusals and failures, in the form that each sort of client shows to its user.

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use super::headers;
use crate::relay::receipts::Ending;

#[derive(Clone, Copy, PartialEq)]
pub enum ErrorStyle {
    /// For the clients of models and of REST interfaces.
    Json,
    /// For git and package managers, some of which show only the status line.
    Text,
    Grpc,
}

impl ErrorStyle {
    pub(super) fn for_request(headers: &HeaderMap) -> Self {
        if headers::is_grpc(headers) { Self::Grpc } else { Self::Json }
    }

    /// Builds a 403 for a refusal or a 502 for a failure. SDKs would retry a 429 without end.
    pub(super) fn error(self, message: &str, ending: &Ending) -> Response<Bytes> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let (status, grpc_status, header, code) = match ending.refusal {
            Some(refusal) => (StatusCode::FORBIDDEN, "7", "immure-refusal", refusal.to_string()),
            None => (StatusCode::BAD_GATEWAY, "14", "immure-outcome", ending.outcome.to_string()),
        };
        let ascii = utf8_percent_encode(message, ESCAPED).to_string();
        let mut headers = vec![(header, &*code)];
        // Of a refused CONNECT, many clients show nothing but the status line.
        let mut reason =
            format!("{} (immure: {code})", status.canonical_reason().unwrap_or_default());
        let (status, content_type, body) = match self {
            Self::Json => {
                let error = json!({ "type": code, "code": code, "message": message });
                (
                    status,
                    "application/json",
                    format!("{}\n", json!({ "type": "error", "error": error, "message": message })),
                )
            }
            Self::Text => {
                reason.clone_from(&ascii);
                headers.push(("npm-notice", &ascii));
                (status, "text/plain; charset=utf-8", format!("{message}\n"))
            }
            Self::Grpc => {
                headers.extend([("grpc-status", grpc_status), ("grpc-message", &ascii)]);
                (StatusCode::OK, "application/grpc", String::new())
            }
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        for (name, value) in headers {
            if let Ok(value) = HeaderValue::from_str(value) {
                response.headers_mut().insert(name, value);
            }
        }
        if let Ok(reason) = hyper::ext::ReasonPhrase::try_from(reason) {
            response.extensions_mut().insert(reason);
        }
        response
    }
}
