//! Which headers cross the relay.

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::relay::redact::Redactor;

/// The hop-by-hop and framing headers, which are never forwarded.
const HOP_BY_HOP: [&str; 13] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Headers by which some servers replace the method, path or host that a rule has checked.
const OVERRIDES: [&str; 12] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-prefix",
    "x-forwarded-server",
    "x-forwarded-uri",
    "x-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

/// Headers that are dropped from replies, so that an upstream cannot pass for the relay.
const RELAY_ONLY: [&str; 2] = ["immure-outcome", "immure-refusal"];

fn lists(headers: &HeaderMap, list: HeaderName, token: &str) -> bool {
    let values = headers.get_all(list).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|item| item.trim().eq_ignore_ascii_case(token))
}

/// Compares header names, with `_` equal to `-` as CGI has it.
fn same_name(name: &HeaderName, other: &str) -> bool {
    let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.as_str().bytes().map(fold).eq(other.bytes().map(fold))
}

fn end_to_end(headers: &HeaderMap, dropped: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let passes = |name: &HeaderName| {
        !HOP_BY_HOP.iter().any(|hop| same_name(name, hop))
            && !lists(headers, header::CONNECTION, name.as_str())
            && !dropped(name)
    };
    let passing = headers.iter().filter(|(name, _)| passes(name));
    passing.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The headers that a tunnel passes on.
pub fn unchecked(headers: &HeaderMap) -> HeaderMap {
    end_to_end(headers, |_| false)
}

/// The headers that pass where a rule has checked the request, without those that are `named`.
pub fn checked(headers: &HeaderMap, named: &[&str]) -> HeaderMap {
    end_to_end(headers, |name| {
        named.iter().chain(&OVERRIDES).any(|dropped| same_name(name, dropped))
    })
}

/// Only the headers that are `named`.
pub fn only(headers: &HeaderMap, named: &[&str]) -> HeaderMap {
    end_to_end(headers, |name| !named.contains(&name.as_str()))
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// Whether the body is declared once, as JSON in UTF-8, and with no encoding. A server would read
/// any other body in another way than the relay does.
pub fn is_plain_json(headers: &HeaderMap) -> bool {
    let [declared] = Vec::from_iter(headers.get_all(header::CONTENT_TYPE))[..] else {
        return false;
    };
    let declared =
        declared.to_str().unwrap_or_default().to_ascii_lowercase().replace([' ', '"'], "");
    matches!(&*declared, "application/json" | "application/json;charset=utf-8")
        && super::encoding::of(headers).is_empty()
}

pub fn for_worker(headers: &HeaderMap, redactor: &Redactor) -> HeaderMap {
    let mut kept = end_to_end(headers, |name| {
        RELAY_ONLY.contains(&name.as_str()) || redactor.redact(name.as_ref()).is_some()
    });
    for value in kept.values_mut() {
        if let Some(redacted) = redactor.redact(value.as_bytes()) {
            *value = HeaderValue::from_bytes(&redacted).unwrap_or(HeaderValue::from_static("*"));
        }
    }
    kept
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    lists(headers, header::CONNECTION, "upgrade") && lists(headers, header::UPGRADE, "websocket")
}

pub fn mark_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

pub fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
}
