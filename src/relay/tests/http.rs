//! Requests at the door of an `http` grant, and plain ones at the proxy.

use std::io::Read;

use super::rig::{MODEL, PROXY, Rig, assert_refused, model, tunnel};
use super::server::{Message, Server, eventually, read_chunk};
use crate::record::OperationOutcome::{Acknowledged, Failed, Refused, Unacknowledged, Unknown};

const KEY: &str = "credential = { file = 'DIR/key', header = 'x-api-key' }";

#[test]
fn the_credential_replaces_the_workers_and_the_path_goes_below_the_base() {
    let server = Server::web();
    let rig = Rig::new(&format!(
        "[[grant]]\nid = 'model'\nkind = 'http'\nurl = 'http://{}/base/'\nallow = ['POST /v1/*']\n\
         strip = ['cookie']\ncredential = {{ file = 'DIR/key', header = 'Authorization', prefix = 'Bearer ' }}",
        server.address
    ));
    let mut client = rig.connect(MODEL);
    client.send(
        "POST /v1/m?token=t HTTP/1.1\r\nHost: other.test\r\nAuthorization: a\r\nauthorization: b\r\n\
         Cookie: c\r\nX-HTTP-Method-Override: DELETE\r\nX_Original_URL: /admin\r\nX-Kept: yes\r\n\
         Connection: authorization, x-hop\r\nX-Hop: 1\r\nContent-Length: 2\r\n\r\nhi",
    );
    assert_eq!(client.reply().text(), "hello");
    let request = &server.requests()[0];
    assert_eq!(
        (request.line.as_str(), &request.body[..]),
        ("POST /base/v1/m?token=t HTTP/1.1", &b"hi"[..])
    );
    let mut headers: Vec<_> = request.headers.iter().map(|(k, v)| format!("{k}: {v}")).collect();
    headers.sort();
    let host = format!("host: {}", server.address);
    let expected = [
        "accept-encoding: identity",
        "authorization: Bearer sk-first-secret",
        "content-length: 2",
        &host,
        "x-kept: yes",
    ];
    assert_eq!(headers, expected);
    let receipt = &rig.receipts(1)[0];
    assert_eq!((receipt.operation.as_str(), receipt.status), ("POST /v1/m", Some(200)));
    assert_eq!((receipt.outcome, receipt.received), (Some(Acknowledged), 5));
    assert!(receipt.sync_us > 0);
}

#[test]
fn an_echoed_credential_is_blotted_and_a_renewed_one_is_used_after_a_401() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, KEY));
    std::fs::write(rig.dir.path().join("key"), "sk-second-secret").unwrap();
    let reply = rig.ask(MODEL, "GET /bad-key");
    assert_eq!(reply.text(), "bad: ***************.");
    assert_eq!(reply.header("x-got").unwrap(), "***************");
    rig.ask(MODEL, "GET /");
    let keys: Vec<_> = server.requests().iter().filter_map(|r| r.header("x-api-key")).collect();
    assert_eq!(keys, ["sk-first-secret", "sk-second-secret"]);
}

#[test]
fn a_path_with_two_readings_slips_past_no_rule() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, "").replace("* /**", "GET /public/**"));
    for request in [
        "GET /public/../admin",
        "GET /public/%2e%2E/admin",
        "GET /public/..%2fadmin",
        "GET /public/%252e%252e/admin",
        "GET /public/..;/admin",
        "GET /public/..%5cadmin",
        "GET /public/%c0%ae%c0%ae/admin",
        "GET /public/a%00",
        "GET //public/a",
        "GET /publicity",
        "GET /public/a?_method=DELETE",
        "DELETE /public/a",
        "get /public/a",
        "OPTIONS *",
        "CONNECT public:80",
    ] {
        assert_refused(&rig.ask(MODEL, request), "grant_op_mismatch");
    }
    assert_eq!((server.accepted(), rig.relay.grants()[0].used), (0, 0));
    assert_eq!(rig.ask(MODEL, "GET /public/a%20b/c").text(), "hello");
}

#[test]
fn a_request_names_no_origin_but_its_grants() {
    let (server, other) = (Server::web(), Server::web());
    let rig = Rig::new(&model(&server, KEY));
    assert_eq!(rig.ask(MODEL, &format!("GET http://{}/x", other.address)).text(), "hello");
    let mut client = rig.connect(MODEL);
    let elsewhere = format!("http://{}/next", other.address);
    client.send(format!(
        "POST /moved HTTP/1.1\r\nContent-Length: {}\r\n\r\n{elsewhere}",
        elsewhere.len()
    ));
    assert_eq!(client.reply().header("location"), Some(elsewhere));
    assert_eq!((server.requests().len(), other.accepted()), (2, 0));
}

#[test]
fn each_pipelined_request_is_authorised_by_itself() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, "").replace("* /**", "GET /a"));
    let mut client = rig.connect(MODEL);
    client.send("GET /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\n\r\nGET /a HTTP/1.1\r\n\r\n");
    let statuses = [(); 3].map(|()| client.reply().second_word().to_owned());
    assert_eq!(statuses, ["200", "403", "200"]);
    assert_eq!(rig.outcomes(3), [Acknowledged, Refused, Acknowledged]);
    assert_eq!((server.requests().len(), server.accepted()), (2, 1), "one connection serves both");
}

#[test]
fn two_lengths_smuggle_nothing() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, "").replace("* /**", "POST /a"));
    let hidden = "GET /b HTTP/1.1\r\n\r\n";
    let mut client = rig.connect(MODEL);
    client.send(format!(
        "POST /a HTTP/1.1\r\nContent-Length: 0\r\nContent-Length: 19\r\n\r\n{hidden}"
    ));
    assert_eq!(client.reply().second_word(), "400");
    let mut client = rig.connect(MODEL);
    client.send(format!(
        "POST /a HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n13\r\n{hidden}\r\n0\r\n\r\n"
    ));
    assert_eq!(client.reply().text(), "hello");
    let [request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!((request.header("content-length"), request.text()), (None, hidden.into()));
}

#[test]
fn replies_with_no_body_and_large_bodies_keep_the_connection_usable() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, KEY));
    let mut client = rig.begin(MODEL, "HEAD /x");
    assert_eq!(Message::read_head(&mut client.0).unwrap().header("content-length").unwrap(), "5");
    client.send("GET /empty HTTP/1.1\r\n\r\n");
    assert_eq!(client.reply().second_word(), "204");
    for body in
        [Vec::new(), b"sk-first".to_vec(), (0..3_000_000u32).map(|n| (n % 251) as u8).collect()]
    {
        client.send(format!(
            "PUT /mirror HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
            body.len()
        ));
        if !body.is_empty() {
            assert_eq!(client.reply().second_word(), "100");
        }
        client.send(&body);
        assert!(client.reply().body == body);
    }
    assert_eq!(rig.outcomes(5), [Acknowledged; 5]);
}

#[test]
fn an_upstream_that_closed_its_idle_connection_is_dialled_again() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    for _ in 0..3 {
        assert_eq!(rig.ask(MODEL, "GET /close").text(), "hello");
        eventually("the server has closed", || server.open() == 0);
    }
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn bytes_pass_as_they_come_both_ways() {
    let server = Server::start("127.0.0.2", None, |connection, _| {
        Message::read_head(connection)?;
        connection.get_mut().write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        loop {
            let chunk = String::from_utf8(read_chunk(connection)?).unwrap();
            write!(connection.get_mut(), "{:x}\r\n{chunk}\r\n", chunk.len())?;
        }
    });
    let rig = Rig::new(&model(&server, KEY));
    let mut client = rig.connect(MODEL);
    client.send("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
    Message::read_head(&mut client.0).unwrap();
    // The letters with which the secret starts must not make the relay wait for more.
    for letter in ["a", "s", "k"] {
        client.send(format!("1\r\n{letter}\r\n"));
        assert_eq!(read_chunk(&mut client.0).unwrap(), letter.as_bytes());
    }
}

#[test]
fn a_reply_that_breaks_off_never_looks_whole() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    assert!(rig.begin(MODEL, "GET /truncated").is_reset());
    let mut old = rig.connect(MODEL);
    old.send("GET /truncated HTTP/1.0\r\n\r\n");
    assert!(old.is_reset(), "a reply that ends with its connection is reset too");
    let reply = rig.ask(MODEL, "POST /vanish");
    assert_eq!(
        (reply.second_word(), reply.header("immure-outcome").unwrap().as_str()),
        ("502", "unknown")
    );
    assert_eq!(rig.outcomes(3), [Unknown; 3]);
    assert_eq!(server.requests().len(), 3, "nothing was sent twice");
}

#[test]
fn an_upstream_that_is_down_is_a_failure_with_no_effect() {
    let unheard = tokio::net::TcpSocket::new_v4().unwrap();
    unheard.bind("127.0.0.2:0".parse().unwrap()).unwrap();
    let address = unheard.local_addr().unwrap();
    let rig = Rig::new(&tunnel("down", address, ""));
    for request in [format!("GET http://{address}/"), format!("CONNECT {address}")] {
        assert_eq!(rig.ask(PROXY, &request).header("immure-outcome").unwrap(), "failed");
    }
    assert_eq!(rig.outcomes(2), [Failed; 2]);
}

#[test]
fn a_worker_that_hangs_up_leaves_the_effect_unacknowledged() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    for (sent, header) in [(1, ""), (2, "Connection: close\r\n")] {
        let mut client = rig.connect(MODEL);
        client.send(format!("POST /hold HTTP/1.1\r\n{header}Content-Length: 3\r\n\r\npay"));
        drop(client);
        eventually("the request has arrived", || server.requests().len() == sent);
    }
    server.release();
    assert_eq!(rig.outcomes(2), [Unacknowledged; 2]);
    assert!(server.requests().iter().all(|request| request.body == b"pay"));

    let mut client = rig.begin(MODEL, "GET /stream");
    client.0.read_exact(&mut [0; 50]).unwrap();
    drop(client);
    assert_eq!(rig.outcomes(3)[2], Unacknowledged);
}

#[test]
fn a_websocket_carries_the_credential_and_then_bytes() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, KEY));
    let mut client = rig.connect(MODEL);
    client.send("GET /socket HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly");
    let reply = client.reply();
    assert_eq!(
        (reply.second_word(), reply.header("upgrade").unwrap().as_str()),
        ("101", "websocket")
    );
    client.expect("early");
    client.send("<sk-first-secret>");
    client.expect("<***************>");
    assert_eq!(server.requests()[0].header("x-api-key").unwrap(), "sk-first-secret");
    rig.revoke("model");
    assert!(client.is_reset());
}

#[test]
fn no_other_upgrade_turns_a_request_into_a_tunnel() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    let mut client = rig.connect(MODEL);
    client.send("GET /socket HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n");
    assert_eq!(client.reply().second_word(), "502");
    assert_eq!(server.requests()[0].header("upgrade"), None);
}

#[test]
fn the_proxy_goes_by_the_target_and_authorises_each_request() {
    let (granted, other) = (Server::web(), Server::web());
    let rig = Rig::new(&tunnel("docs", granted.address, ""));
    let mut client = rig.connect(PROXY);
    let get = |to: &Server| {
        format!("GET http://{}/a%2fb HTTP/1.1\r\nHost: {}\r\n\r\n", to.address, other.address)
    };
    client.send(get(&granted) + &get(&other));
    assert_eq!(client.reply().text(), "hello");
    assert_refused(&client.reply(), "grant_op_mismatch");
    assert_eq!(granted.requests()[0].line, "GET /a%2fb HTTP/1.1");
    assert_eq!(granted.requests()[0].header("host"), Some(granted.address.to_string()));

    let port = granted.port();
    for host in ["2130706434", "0x7f.2", "0177.0.0.2", "127.2", "a:pw@127.0.0.2", "127.0.0.2."] {
        assert_refused(&rig.ask(PROXY, &format!("CONNECT {host}:{port}")), "unknown_grant");
    }
    assert_refused(&rig.ask(PROXY, "GET /"), "unknown_grant");
    assert!(rig.log().iter().all(|receipt| !receipt.operation.contains("pw")));
    assert_eq!((granted.accepted(), other.accepted()), (1, 0));
}

#[test]
fn a_refusal_reaches_a_client_that_first_sends_a_large_body() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    rig.revoke("model");
    let mut client = rig.connect(MODEL);
    client.send("POST /x HTTP/1.1\r\nContent-Length: 20000000\r\n\r\n");
    client.send(vec![0; 20_000_000]);
    assert_refused(&client.reply(), "grant_revoked");
}
