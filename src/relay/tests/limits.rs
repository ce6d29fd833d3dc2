//! Clients that misbehave, and a log that cannot be written.

use std::io::{Read, Write};
use std::time::Duration;

use super::rig::{CALL, MODEL, PROXY, Rig, assert_refused, model, port};
use super::server::{Server, eventually};
use crate::relay::control::RelayRequest;
use crate::relay::exec::wire::{self, CallReply};
use crate::relay::receipts::LOG;
use crate::relay::state::Allowance;

#[test]
fn garbage_and_oversized_heads_are_turned_away_with_no_receipt() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    for (bytes, status) in [
        ("\x16\x03\x01\x02\0\x01\0".into(), "400"),
        ("GET /\x1b[2J HTTP/1.1\r\n\r\n".into(), "400"),
        (format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(101)), "431"),
        (format!("GET / HTTP/1.1\r\na: {}", "b".repeat(64 << 10)), "431"),
    ] {
        let mut client = rig.connect(MODEL);
        let _ = client.0.get_mut().write_all(String::as_bytes(&bytes));
        assert_eq!(client.reply().second_word(), status);
    }
    for bytes in [&b"GET / HT"[..], b"IMC1\xff\xff\xff\xff", b"IMC1\0\0\0\x04\0\0\0\x09"] {
        let mut client = rig.connect(CALL);
        client.send(bytes);
        assert_eq!(CallReply::read(&mut client.0).unwrap().status, wire::REFUSED);
    }
    assert_eq!((rig.log().len(), server.accepted()), (0, 0));
}

#[test]
fn stalled_clients_fill_the_seats_until_their_time_is_up_and_revoke_still_answers() {
    let echo = Server::echo();
    let rig = Rig::new(&port(&echo, ""));
    let mut working = rig.connect(5432);
    working.echoes("a");
    let mut stalled: Vec<_> = (0..255).map(|n| rig.connect([PROXY, CALL][n % 2])).collect();
    stalled.iter_mut().for_each(|client| client.send("GET"));
    let is_served = || {
        let Some(mut client) = rig.connect_unless_reset(PROXY) else { return false };
        let _ = client.0.get_mut().write_all(b"GET / HTTP/1.0\r\n\r\n");
        client.0.read_exact(&mut [0]).is_ok()
    };
    // A probe can take the last seat from a client that still waits in the other door's backlog.
    let mut late = Vec::new();
    eventually("a newcomer is turned away", || {
        late.push(rig.connect_unless_reset(PROXY));
        !is_served()
    });
    drop(late);
    working.echoes("b");
    rig.revoke("db");
    assert!(working.is_reset());
    assert!(stalled.iter_mut().all(|client| client.is_reset()));
    assert!(is_served());
}

#[test]
fn a_reader_that_stops_stops_the_upstream() {
    let server = Server::web();
    let rig = Rig::new(&(model(&server, "") + &port(&server, "")));
    let (_reply, mut raw) = (rig.begin(MODEL, "GET /endless"), rig.connect(5432));
    raw.send("GET /endless HTTP/1.1\r\n\r\n");
    let mut before = 0;
    eventually("the server is held up", || {
        std::thread::sleep(Duration::from_millis(300));
        let now = server.bytes();
        assert!(now < 128 << 20, "more than the kernel's buffers hold");
        server.requests().len() == 2 && std::mem::replace(&mut before, now) == now
    });
}

#[test]
fn a_flood_of_refusals_is_counted_and_not_all_written() {
    let rig = Rig::new("");
    let mut client = rig.connect(PROXY);
    for n in 0..3000 {
        client.send(format!("GET http://h{n}.test/{} HTTP/1.1\r\n\r\n", "x".repeat(2000)));
        assert_refused(&client.reply(), "unknown_grant");
    }
    let summary = rig.shutdown();
    assert_eq!((summary.refused, summary.operations + summary.suppressed), (3000, 3000));
    assert!((1000..1500).contains(&summary.operations), "{}", summary.operations);
    assert!(rig.relay.config.dir.join(LOG).metadata().unwrap().len() < 2 << 20);
    assert_eq!((summary.refusals.len(), summary.lines().len()), (32, 9));
}

#[test]
fn the_allowance_for_refusals_refills_and_has_an_end() {
    let mut allowance = Allowance::default();
    let mut taken_at = |second| {
        let now = jiff::Timestamp::from_second(second).unwrap();
        (0..2000).filter(|_| allowance.take(now)).count()
    };
    assert_eq!([taken_at(5000), taken_at(5000), taken_at(5007)], [1000, 0, 7]);
    assert_eq!((1..20).map(|day| taken_at(day * 86_400)).sum::<usize>(), 10_000 - 1007);
}

#[test]
fn with_no_receipt_there_is_no_effect_and_a_revocation_still_holds() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, "uses = 2"));
    let log = rig.relay.config.dir.join(LOG);
    let writing_to = |file| rig.relay.state().log.redirect(file);

    writing_to(std::fs::File::open(&log).unwrap());
    let reply = rig.ask(MODEL, "POST /pay");
    assert!(reply.text().contains("the receipt log cannot be written"), "{}", reply.text());
    assert_eq!((server.accepted(), rig.relay.grants()[0].used), (0, 0));
    let revoke = RelayRequest::Revoke { id: None };
    assert!(rig.control(revoke).unwrap_err().to_string().contains("the revocation holds"));
    assert_refused(&rig.ask(MODEL, "POST /pay"), "grant_revoked");

    writing_to(std::fs::File::options().write(true).open(&log).unwrap());
    assert!(rig.shutdown().error.unwrap().contains("turned away"));
    let history = crate::relay::read(&rig.relay.config.dir).unwrap();
    assert!(history.grants(jiff::Timestamp::now())[0].revoked, "it was written once it could be");
}
