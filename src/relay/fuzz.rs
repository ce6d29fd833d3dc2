//! What `make fuzz` runs on the relay's parsers. Each target asserts what the relay relies on.

use bytes::Bytes;
use serde_json::Value;

use super::exec::wire::{CallRequest, HEAD};
use super::mcp::message::{Message, Need};
use super::mcp::view::View;
use super::net::HelloCheck;
use super::net::pump::Filter;
use super::packages::{index, shape};
use super::redact::Redactor;
use super::usage::report::Report;
use super::usage::split::Splitter;
use super::{git, graphql};
use crate::policy::grant::{Ecosystem, Endpoint, HttpGrant, RequestPath};

/// Runs the target `name`. False if the relay has none of that name.
pub fn run(name: &str, bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    match name {
        "address" => address(&text),
        "json" => json(bytes),
        "packages" => packages(bytes, &text),
        "stream" => stream(bytes),
        "wire" => wire(bytes),
        _ => return false,
    }
    true
}

/// Hosts, paths and queries.
fn address(text: &str) {
    if let Ok(endpoint) = Endpoint::parse(text, Some(80)) {
        assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
    }
    let grant = HttpGrant::new(
        "http://a".parse().unwrap(),
        vec!["GET /open/**?mode=read&*".parse().unwrap()],
    );
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    if RequestPath::parse_with_encoded_slashes(path)
        .is_ok_and(|parsed| grant.allow[0].matches("GET", &parsed))
    {
        let decoded = percent_encoding::percent_decode_str(path).decode_utf8().unwrap();
        assert!(
            format!("{decoded}/").starts_with("/open/")
                && decoded.split(['/', '\\']).all(|part| part != "..")
        );
    }
    if grant.allow[0].matches_query(query) {
        assert!(
            query
                .split(['&', ';'])
                .filter_map(|pair| pair.strip_prefix("mode="))
                .all(|value| percent_encoding::percent_decode_str(value).eq(*b"read"))
        );
    }
}

/// GraphQL and MCP requests.
fn json(bytes: &[u8]) {
    let as_request = serde_json::json!({ "query": String::from_utf8_lossy(bytes) }).to_string();
    for name in [bytes, as_request.as_bytes()].into_iter().flat_map(graphql::mutations).flatten() {
        assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
    }
    let Some(message) = Message::parse(bytes).ok().filter(|message| !message.line.is_empty())
    else {
        return;
    };
    assert!(!message.line.contains(&b'\n') && !message.line.contains(&b'\r'));
    let sent: Value = serde_json::from_slice(&message.line).unwrap();
    assert!(sent["result"]["roots"].is_null() && sent["params"]["capabilities"]["roots"].is_null());
    if sent["method"] == "tools/call" {
        assert_eq!(message.need, Need::Tool(sent["params"]["name"].as_str().unwrap().into()));
    }
}

/// A registry's paths and indexes.
fn packages(bytes: &[u8], text: &str) {
    for ecosystem in
        [Ecosystem::Npm, Ecosystem::Pip, Ecosystem::Cargo, Ecosystem::Go, Ecosystem::Maven]
    {
        assert!(shape::role(ecosystem, text).is_none() || !text.contains("/../"));
        assert!(shape::index_for(ecosystem, text).is_none_or(|index| !index.contains("/..")));
    }
    let _ = (index::cargo(bytes), index::resolve("http://a/b/", text));
    let cutoff = jiff::Timestamp::from_second(1_600_000_000).ok();
    for read in [index::npm, index::pip] {
        if let Ok(index::Listing { files, filtered: Some(shown) }) = read(bytes, cutoff) {
            assert_eq!(read(&shown, None).unwrap().files.len(), files.len());
        }
    }
}

/// Replies as they stream. Where the chunks end must not matter.
fn stream(bytes: &[u8]) {
    let [whole, cut] =
        [bytes.len().max(1), usize::from(bytes.last().unwrap_or(&0) % 7 + 1)].map(|size| {
            let mut messages = Vec::new();
            for mut splitter in [Splitter::default(), Splitter::websocket()] {
                bytes.chunks(size).for_each(|chunk| {
                    splitter.feed(chunk, &mut |message| messages.push(message.to_vec()))
                });
                splitter.flush(&mut |message| messages.push(message.to_vec()));
            }
            let mut events = (
                View { grants: vec!["server:open".parse().unwrap()], enabled: Default::default() }
                    .events(),
                Redactor::new([b"sk-12345678"[..].into()]),
            );
            let shown: Result<Vec<_>, _> = bytes
                .chunks(size)
                .map(|chunk| events.filter(Bytes::copy_from_slice(chunk)))
                .collect();
            (messages, shown.map(|chunks| chunks.concat().len() + events.rest().len()))
        });
    assert_eq!(whole, cut);
    let mut report = Report::default();
    whole
        .0
        .iter()
        .filter_map(|message| serde_json::from_slice(message).ok())
        .for_each(|message| report.read(&message));
}

/// A push's commands, a call, and the start of a TLS handshake.
fn wire(bytes: &[u8]) {
    if let Ok(Some((updates, length))) = git::wire::commands(bytes) {
        assert!(length <= bytes.len());
        assert!(updates.iter().all(|update| update.name.starts_with("refs/")
            && !update.name.contains([':', '*', ' ', '\n'])));
    }
    if let Some(request) = CallRequest::decode(bytes) {
        assert_eq!(request.encode()[HEAD..], *bytes);
    }
    let (mut check, mut passed) = (HelloCheck::expecting(&"a.test".parse().unwrap()), Vec::new());
    for chunk in bytes.chunks(usize::from(bytes.last().unwrap_or(&0) % 64 + 1)) {
        let Some(Ok(chunk)) =
            (!check.is_idle()).then(|| check.filter(Bytes::copy_from_slice(chunk)))
        else {
            break;
        };
        passed.extend(chunk);
    }
    assert!(bytes.starts_with(&passed));
}

#[test]
fn every_seed_passes_its_target() {
    let seeds = include_str!("../../fuzz/seeds").lines().filter_map(|line| line.split_once(' '));
    let ran = seeds.filter(|(name, seed)| {
        run(name, &Vec::from_iter(percent_encoding::percent_decode_str(seed)))
    });
    assert!(ran.count() >= 15);
}
