//! An `http` grant at its real URL, and its rules for queries, slashes and GraphQL.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustls::{ClientConnection, StreamOwned};

use super::rig::{Client, MODEL, PROXY, Rig, assert_refused, model, tunnel};
use super::server::{Message, Server, eventually};
use crate::relay::Certifier;
use crate::relay::control::{ApprovalScope, RelayRequest};

/// Opens a connection through the proxy to `api.test`, and shakes hands as `name`.
fn secure(
    rig: &Rig,
    name: &str,
) -> std::io::Result<BufReader<StreamOwned<ClientConnection, TcpStream>>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(rig.relay.config.certifier.as_ref().unwrap().certificate().into()).unwrap();
    #[allow(deprecated)]
    let config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let mut tls =
        ClientConnection::new(config.into(), name.to_owned().try_into().unwrap()).unwrap();
    let mut socket = rig.tunnel("api.test:443").0.into_inner();
    tls.write_tls(&mut socket)?;
    // The Finished message is left unsent, so that it arrives together with the first request.
    while tls.is_handshaking() {
        if tls.read_tls(&mut socket)? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
        tls.process_new_packets().map_err(std::io::Error::other)?;
    }
    Ok(BufReader::new(StreamOwned::new(tls, socket)))
}

#[test]
fn the_connect_target_the_handshake_and_the_host_header_must_agree() {
    let grant = "[[grant]]\nid = 'api'\nkind = 'http'\nurl = 'https://api.test'\nallow = []\n[relay]\nresolve.'api.test' = '127.0.0.2'";
    let rig = Rig::with(grant, |config| config.certifier = Certifier::new().ok()).unwrap();
    assert!(secure(&rig, "other.test").is_err());
    assert!(rig.receipts(1)[0].detail.as_ref().unwrap().contains("another name, other.test"));
    for (request, reason) in [
        ("/ HTTP/1.1\r\nHost: API.test", "it allows nothing"),
        ("/ HTTP/1.1\r\nHost: other.test", "another host"),
        ("/ HTTP/1.1\r\nHost: api.test:8443", "another host"),
        ("https://other.test/ HTTP/1.1\r\nHost: api.test", "another host"),
    ] {
        let mut client = secure(&rig, "api.test").unwrap();
        client
            .get_mut()
            .conn
            .writer()
            .write_all(format!("GET {request}\r\n\r\n").as_bytes())
            .unwrap();
        client.get_mut().flush().unwrap();
        assert!(Message::read(&mut client).unwrap().text().contains(reason), "{request}");
    }
}

fn get(rig: &Rig, server: &Server, target: &str) -> Client {
    let mut client = rig.connect(PROXY);
    client.send(format!("GET http://{}{target} HTTP/1.1\r\nHost: {0}\r\n\r\n", server.address));
    client
}

/// A grant at its real URL that allows `rules`.
fn at_origin(server: &Server, rules: &str) -> String {
    model(server, "").replace("allow = ['* /**']", rules)
}

#[test]
fn rules_match_the_query_and_an_encoded_slash_only_if_asked_to() {
    let server = Server::web();
    let status =
        |rig: &Rig, target: &str| get(rig, &server, target).reply().second_word().to_owned();
    let rules = "allow = ['GET /search?repo=me/*', 'GET /pkg/*']";
    let [plain, slashed] = ["", "encoded_slashes = true"]
        .map(|more| Rig::new(&at_origin(&server, &format!("{rules}\n{more}"))));
    assert_eq!(
        ["/search?repo=me/a", "/search?repo=you/a", "/search", "/pkg/@a%2fb"]
            .map(|target| status(&plain, target)),
        ["200", "403", "403", "403"]
    );
    assert_eq!(
        ["/pkg/@a%2fb", "/pkg/..%2fsecret"].map(|target| status(&slashed, target)),
        ["200", "403"]
    );
    assert_eq!(
        Vec::from_iter(server.requests().iter().map(Message::second_word)),
        ["/search?repo=me/a", "/pkg/@a%2fb"]
    );
}

#[test]
fn an_upgrade_to_http2_is_not_passed_on() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    let upgrade =
        "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n";
    assert_eq!(rig.post("/", upgrade, "").reply().line, "HTTP/1.1 200 OK");
    assert_eq!(
        ["upgrade", "http2-settings"].map(|name| server.requests()[0].header(name)),
        [None, None]
    );
}

#[test]
fn a_graphql_endpoint_passes_queries_and_named_mutations_whatever_else_is_allowed() {
    let server = Server::web();
    let rig =
        Rig::new(&model(&server, "graphql = { path = '/graphql', mutations = ['addComment'] }"));
    let post = |path, kind: &str, query: &str| {
        rig.post(path, &format!("Content-Type: {kind}\r\n"), format!(r#"{{"query": "{query}"}}"#))
            .reply()
    };
    for path in ["/graphql", "/GraphQL/", "/%67raphql"] {
        assert_refused(
            &post(path, "application/json", "mutation { addComment: updateRef { id } }"),
            "grant_op_mismatch",
        );
    }
    assert_refused(&post("/graphql/below", "application/json", "{ a }"), "grant_op_mismatch");
    assert_refused(
        &post("/graphql?query=mutation", "application/json", "{ a }"),
        "grant_op_mismatch",
    );
    assert_refused(
        &post("/graphql", "application/x-www-form-urlencoded", "{ a }"),
        "grant_op_mismatch",
    );
    assert_refused(&rig.ask(MODEL, "GET /graphql"), "grant_op_mismatch");
    assert_eq!(server.accepted(), 0);
    for query in ["{ a }", "mutation { addComment { id } }"] {
        assert_eq!(post("/graphql", "application/json", query).text(), "hello");
    }
    assert_eq!(rig.receipts(9)[8].operation, "POST /graphql (mutation addComment)");
}

#[test]
fn a_tunnel_to_the_same_host_stays_as_it_is() {
    let server = Server::web();
    let rig = Rig::new(&(at_origin(&server, "allow = []") + &tunnel("wide", server.address, "")));
    assert_eq!(rig.ask(PROXY, &format!("GET http://{}/", server.address)).text(), "hello");
    assert_eq!(rig.receipts(1)[0].kind, "tunnel");
}

#[test]
fn an_approval_allows_that_request_alone_and_ends_with_its_grant() {
    let server = Server::web();
    let rig = Rig::with(&at_origin(&server, "allow = []"), |config| {
        config.ask = Some(Duration::from_secs(60))
    })
    .unwrap();
    let begin = |target| get(&rig, &server, target);
    let question = || {
        eventually("a question", || !rig.relay.pending().is_empty());
        rig.relay.pending().remove(0)
    };
    let mut client = begin("/a?b=1");
    assert!(question().subject().starts_with("GET /a?b=1 at http://"));
    rig.control(RelayRequest::Approve { question: question().id, scope: ApprovalScope::Attempt })
        .unwrap();
    assert_eq!([client.reply().text(), begin("/a?b=1").reply().text()], ["hello"; 2]);
    let mut other = begin("/a?b=2");
    question();
    rig.revoke("model");
    assert_refused(&other.reply(), "grant_revoked");
    assert_refused(&begin("/a?b=1").reply(), "grant_revoked");
    assert_eq!(server.requests().len(), 2);
}
