//! Revocation, expiry, limits of use, and the end of the attempt.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;

use super::rig::{MODEL, PROXY, Rig, assert_refused, model, port, tunnel};
use super::server::{Server, eventually};
use crate::record::OperationOutcome::{self, Acknowledged, Cancelled, Refused, Unacknowledged};
use crate::record::{GrantState, Refusal};
use crate::relay::control::RelayRequest;

#[test]
fn a_hundred_racing_uses_of_a_one_use_grant_have_one_effect() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, "uses = 1"));
    let start = Barrier::new(100);
    std::thread::scope(|threads| {
        for _ in 0..100 {
            threads.spawn(|| {
                let mut client = rig.connect(MODEL);
                start.wait();
                client.send("POST /pay HTTP/1.1\r\n\r\n");
                client.reply()
            });
        }
    });
    let receipts = rig.receipts(100);
    let consumed = receipts.iter().filter(|r| r.refusal == Some(Refusal::GrantAlreadyConsumed));
    assert_eq!((consumed.count(), server.requests().len()), (99, 1));
}

#[test]
fn revoke_returns_with_its_operations_cut_and_the_others_going_on() {
    let (web, echo) = (Server::web(), Server::echo());
    let rig = Rig::new(&(model(&web, "") + &tunnel("docs", echo.address, "") + &port(&echo, "")));
    let mut stream = rig.begin(MODEL, "GET /stream");
    stream.0.read_exact(&mut [0; 60]).unwrap();
    let mut waiting = rig.begin(MODEL, "GET /hold");
    eventually("the request is held", || web.requests().len() == 2);
    let mut tunnelled = rig.tunnel(echo.address);
    let mut database = rig.connect(5432);
    database.echoes("a");
    let cancelled = || rig.log().iter().filter(|r| r.outcome == Some(Cancelled)).count();

    rig.revoke("model");
    assert_eq!(cancelled(), 2);
    assert!(stream.is_reset());
    assert_eq!(waiting.reply().header("immure-outcome").unwrap(), "cancelled");
    tunnelled.echoes("b");
    rig.revoke("docs");
    assert_eq!(cancelled(), 3);
    assert!(tunnelled.is_reset());
    database.echoes("c");
    rig.revoke("db");
    assert_eq!(cancelled(), 4);
    assert!(database.is_reset());

    assert_refused(&rig.ask(MODEL, "GET /"), "grant_revoked");
    assert_refused(&rig.ask(PROXY, &format!("CONNECT {}", echo.address)), "grant_revoked");
    assert!(rig.connect_unless_reset(5432).is_none_or(|mut client| client.is_reset()));
    assert_eq!((web.requests().len(), echo.accepted(), echo.bytes()), (2, 2, 3));
    web.release();
}

#[test]
fn what_still_waits_in_the_kernel_is_not_sent_after_revoke() {
    let server = Server::on_socket("127.0.0.2", |mut stream, seen| {
        eventually("the grant is revoked", || seen.released.load(SeqCst));
        while let Ok(length @ 1..) = stream.read(&mut [0; 1 << 16]) {
            seen.bytes.fetch_add(length, SeqCst);
        }
        Ok(())
    });
    let rig = Rig::new(&port(&server, ""));
    let mut socket = rig.connect(5432).0.into_inner();
    std::thread::spawn(move || while socket.write_all(&[0; 1 << 16]).is_ok() {});
    let forwarded = || rig.relay.grants()[0].bytes as usize;
    eventually("more is forwarded than the server has room for", || forwarded() > 1 << 20);
    rig.revoke("db");
    server.release();
    eventually("the server has read all it will get", || server.open() == 0);
    assert!(server.bytes() < forwarded() / 2, "{} of {}", server.bytes(), forwarded());
}

#[test]
fn expiry_cuts_what_is_open_even_if_it_is_silent() {
    let (web, echo) = (Server::web(), Server::echo());
    let soon = "expires = '4s'";
    let rig =
        Rig::new(&(model(&web, soon) + &tunnel("docs", echo.address, soon) + &port(&echo, soon)));
    let mut open = [rig.begin(MODEL, "GET /stream"), rig.connect(5432), rig.tunnel(echo.address)];
    assert!(open.iter_mut().all(|client| client.is_reset()));
    assert_eq!(rig.outcomes(3), [Cancelled; 3]);
    assert_refused(&rig.ask(MODEL, "GET /"), "grant_expired");
}

#[test]
fn max_bytes_counts_both_ways_over_all_connections() {
    let echo = Server::echo();
    let rig = Rig::new(&tunnel("docs", echo.address, "max_bytes = 20"));
    let (mut first, mut second) = (rig.tunnel(echo.address), rig.tunnel(echo.address));
    first.echoes("12345");
    second.echoes("1234");
    second.send("123");
    assert!(first.is_reset() && second.is_reset());
    assert_eq!((echo.bytes(), rig.outcomes(2)), (9, vec![Cancelled; 2]));
    assert_refused(&rig.ask(PROXY, &format!("CONNECT {}", echo.address)), "grant_already_consumed");
}

#[test]
fn max_bytes_stops_an_upload_and_a_download() {
    let web = Server::web();
    let rig = Rig::new(&model(&web, "max_bytes = '1MiB'"));
    assert!(rig.begin(MODEL, "GET /endless").is_reset());
    let rig = Rig::new(&model(&web, "max_bytes = 100"));
    let mut client = rig.connect(MODEL);
    client.send(format!("PUT /a HTTP/1.1\r\nContent-Length: 200\r\n\r\n{:200}", ""));
    assert_eq!(client.reply().header("immure-outcome").unwrap(), "cancelled");
    assert_eq!(web.requests().len(), 1, "the upload never became a request");
}

#[test]
fn a_tls_goodbye_does_not_hide_that_the_reply_before_it_was_lost() {
    let upstream = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    let rig = Rig::new(&tunnel("docs", upstream.local_addr().unwrap(), ""));
    let outcome = |count, reads_the_reply: bool| {
        let mut client = rig.tunnel(upstream.local_addr().unwrap());
        let mut server = upstream.accept().unwrap().0;
        if reads_the_reply {
            server.write_all(b"reply").unwrap();
            client.expect("reply");
        }
        drop(client);
        assert_eq!(server.read(&mut [0]).unwrap(), 0);
        if !reads_the_reply {
            let before = rig.relay.grants()[0].bytes;
            server.write_all(b"reply").unwrap();
            eventually("the reply is passed on", || rig.relay.grants()[0].bytes > before);
        }
        server.write_all(&[0x15, 3, 3, 0, 2, 1, 0]).unwrap();
        drop(server);
        rig.outcomes(count)[count - 1]
    };
    assert_eq!([outcome(1, true), outcome(2, false)], [Acknowledged, Unacknowledged]);
}

#[test]
fn a_tunnel_passes_a_half_close_and_tells_whether_its_reply_was_taken() {
    let (echo, web) = (Server::echo(), Server::web());
    let rig = Rig::new(&(port(&echo, "") + &tunnel("docs", web.address, "")));
    let mut client = rig.connect(5432);
    client.send("all");
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    client.expect("all");
    assert!(!client.is_reset());
    assert_eq!(rig.outcomes(1), [Acknowledged]);

    let mut client = rig.tunnel(web.address);
    client.send("POST /hold HTTP/1.1\r\n\r\n");
    drop(client);
    eventually("the request has arrived", || web.requests().len() == 1);
    web.release();
    assert_eq!(rig.outcomes(2)[1], Unacknowledged);
}

#[test]
fn the_end_of_the_attempt_cancels_and_sums_up() {
    let echo = Server::echo();
    let rig = Rig::new(&port(&echo, ""));
    let mut client = rig.connect(5432);
    client.echoes("a");
    for request in ["CONNECT docs.test:443", "GET http://DOCS.test./a", "CONNECT db.test:5432"] {
        assert_refused(&rig.ask(PROXY, request), "unknown_grant");
    }
    let summary = rig.shutdown();
    assert!(client.is_reset());
    assert_eq!(rig.outcomes(4), [Cancelled, Refused, Refused, Refused]);
    assert_eq!(
        summary.lines(),
        [
            "refused CONNECT docs.test:443 (unknown_grant, 2 times); allow it with --allow docs.test",
            "refused CONNECT db.test:5432 (unknown_grant); allow it with --allow db.test:5432",
            "1 unfinished operation may have taken effect; see `immure receipts`",
        ]
    );
    assert_eq!(summary, crate::relay::read(&rig.relay.config.dir).unwrap().summary);
    assert!(rig.grant(&tunnel("late", "docs.test", "")).is_err());
}

#[test]
fn a_relay_that_is_never_used_writes_nothing() {
    let rig = Rig::new("");
    assert_eq!(rig.shutdown(), Default::default());
    assert!(!rig.relay.config.dir.exists());
}

#[test]
fn an_id_passes_to_a_new_grant_only_when_the_old_one_is_dead() {
    let (old, new) = (Server::web(), Server::web());
    let rig = Rig::new(&model(&old, ""));
    let both = tunnel("docs", "docs.test", "") + &model(&new, "");
    assert!(rig.grant(&both).unwrap_err().to_string().contains("revoke `model` first"));
    assert_eq!(rig.relay.grants().len(), 1, "a refused request gives none of its grants");
    rig.revoke("model");
    rig.grant(&both).unwrap();
    assert_eq!(rig.ask(MODEL, "GET /").text(), "hello");
    assert_eq!((old.accepted(), new.accepted()), (0, 1));
    rig.control(RelayRequest::Revoke { id: None }).unwrap();
    assert!(rig.relay.grants().iter().all(|grant| grant.state == GrantState::Revoked));
    eventually("the idle connection is closed", || new.open() == 0);
}

#[test]
fn a_resumed_attempt_keeps_what_was_used_revoked_or_left_uncounted() {
    let (web, echo) = (Server::web(), Server::echo());
    let policy = model(&web, "uses = 2\nexpires = '1h'")
        + &tunnel("docs", "docs.test", "")
        + &port(&echo, "max_bytes = '1GiB'");
    let crashed = Rig::new(&policy);
    crashed.ask(MODEL, "GET /");
    crashed.revoke("docs");
    let mut open = crashed.connect(5432);
    open.echoes("a");

    let dir = crashed.relay.config.dir.clone();
    let head = crate::relay::read(&dir).unwrap().summary.head;
    let earlier =
        vec![crate::relay::EarlierLog { dir, head, is_open: false, keeps_budgets: false }];
    let resumed = Rig::with(&policy, |config| config.inherit = earlier).unwrap();
    let grants = resumed.relay.grants();
    let states: Vec<_> = grants.iter().map(|grant| grant.state).collect();
    assert_eq!(states, [GrantState::Active, GrantState::Revoked, GrantState::Consumed]);
    assert_eq!(grants[0].expires_at, crashed.relay.grants()[0].expires_at);
    assert_eq!(resumed.ask(MODEL, "GET /").text(), "hello");
    assert_refused(&resumed.ask(MODEL, "GET /"), "grant_already_consumed");
}

#[test]
fn an_upstreams_reset_stays_a_reset_while_the_worker_is_sending() {
    let server = Server::on_socket("127.0.0.2", |mut stream, _| stream.read_exact(&mut [0; 9]));
    let rig = Rig::new(&port(&server, ""));
    for _ in 0..20 {
        let mut socket = rig.connect(5432).0.into_inner();
        while socket.write_all(&[0; 1 << 16]).is_ok() {}
    }
    assert_eq!(rig.outcomes(20), [OperationOutcome::Unknown; 20]);
}

#[test]
fn a_tunnel_that_both_sides_have_shut_down_is_open_until_its_last_byte_is_taken() {
    const SENT: usize = 400_000;
    let server = Server::on_socket("127.0.0.2", |mut stream, seen| {
        stream.shutdown(Shutdown::Write)?;
        eventually("the test is ready", || seen.released.load(SeqCst));
        while let Ok(length @ 1..) = stream.read(&mut [0; 1 << 16]) {
            seen.bytes.fetch_add(length, SeqCst);
        }
        Ok(())
    });
    let rig = Rig::new(&(port(&server, "") + &tunnel("docs", server.address, "")));
    for mut client in [rig.connect(5432), rig.tunnel(server.address)] {
        client.send(vec![0; SENT]);
        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
        assert!(!client.is_reset());
    }
    eventually("all is forwarded", || rig.relay.grants().iter().all(|g| g.bytes == SENT as u64));
    rig.revoke("db");
    server.release();
    eventually("the server has read all it will get", || server.open() == 0);
    assert!((SENT..2 * SENT).contains(&server.bytes()), "{}", server.bytes());
    let mut outcomes = rig.outcomes(2);
    outcomes.sort_by_key(ToString::to_string);
    assert_eq!(outcomes, [Acknowledged, Cancelled]);
}
