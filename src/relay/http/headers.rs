//! Which headers cross the relay.

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::policy::grant::HttpGrant;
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

pub fn for_upstream(headers: &HeaderMap, grant: Option<&HttpGrant>) -> HeaderMap {
    let Some(grant) = grant else { return end_to_end(headers, |_| false) };
    let credential = grant.credential.as_ref().map(|credential| credential.header.as_str());
    let mut kept = end_to_end(headers, |name| {
        let named = grant.strip.iter().map(String::as_str).chain(credential);
        named.chain(OVERRIDES).any(|dropped| same_name(name, dropped))
    });
    // An echo of the credential can be redacted only in a reply that is not compressed.
    if credential.is_some() {
        kept.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        kept.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    }
    kept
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
