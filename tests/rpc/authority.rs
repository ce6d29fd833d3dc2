//! Ports, grants, approvals and events.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::client::{Client, each, shell, text};
use crate::in_a_sandbox;
use crate::support::{eventually, once};

/// Answers each request with `hello`. Clients do not proxy 127.0.0.1.
fn server() -> String {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(
                b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello",
            );
        }
    });
    address
}

#[test]
fn a_grant_holds_for_one_sandbox_until_it_is_revoked() {
    once(|world| {
        let (client, server) = (Client::new(world), server());
        let (granted, other) =
            (client.create(json!({ "allow": [server] })), client.create(json!({})));
        let fetch = format!("curl -s http://{server}/");
        assert_eq!(granted.sh(&fetch).ok(), "hello");
        assert!(other.sh(&fetch).ok().contains("unknown_grant"));

        let id = granted.get("revoke_all")[0]["id"].take();
        assert!(granted.sh(&fetch).ok().contains("grant_revoked"));
        granted.ok("renew", json!({ "grant": id, "uses": 1 }));
        assert_eq!(granted.sh(&fetch).ok(), "hello");
        assert!(granted.sh(&fetch).ok().contains("grant_already_consumed"));
        assert_eq!(
            each(&granted.get("receipts"), "refusal"),
            json!([null, "grant_revoked", null, "grant_already_consumed"])
        );

        other.ok(
            "grant",
            json!({ "grants": [{ "id": "docs", "kind": "tunnel", "hosts": [server] }] }),
        );
        assert_eq!(other.sh(&fetch).ok(), "hello");
        other.ok("revoke", json!({ "grant": "docs" }));
        assert_eq!(each(&other.get("grants"), "state"), json!(["revoked"]));
        assert_eq!(
            other.call("revoke", json!({ "grant": "absent" })).unwrap_err()["kind"],
            "not_found"
        );
        assert_eq!(other.call("grant", json!({})).unwrap_err()["kind"], "invalid_input");
    });
}

#[test]
fn questions_come_as_events_and_are_answered() {
    once(|world| {
        let (client, wanted, unwanted) = (Client::new(world), server(), server());
        let sandbox = client.create(json!({ "ask": true }));
        let fetching = sandbox.send(
            "exec",
            shell(&format!("curl -sf http://{unwanted}/ || curl -s http://{wanted}/")),
        );
        let (mut from, mut story) = (json!(0), Vec::new());
        let mut next_page = || {
            let page = sandbox.ok("events", json!({ "from": from, "wait": true }));
            from = page["next"].clone();
            story.extend(
                page["events"].as_array().unwrap().iter().map(|event| event["event"].clone()),
            );
            page
        };
        for answer in ["deny", "approve"] {
            while !each(&next_page()["events"], "event")
                .as_array()
                .unwrap()
                .contains(&json!("asked"))
            {}
            sandbox.ok(answer, json!({ "question": sandbox.get("questions")[0]["id"] }));
        }
        assert_eq!(text(&client.reply(fetching).unwrap()["stdout"]), "hello");
        sandbox.get("stop");
        while next_page()["ended"] == false {}
        story.retain(|event| event != "receipt" && event != "granted");
        assert_eq!(
            Value::from(story),
            json!(["starting", "running", "asked", "answered", "asked", "answered", "ended"])
        );
    });
}

#[test]
fn a_server_inside_is_reached_through_a_published_port() {
    in_a_sandbox(|sandbox| {
        sandbox
            .start(json!({ "command": ["socat", "TCP-LISTEN:7000,fork", "SYSTEM:echo inside"] }));
        let published = sandbox.ok("publish", json!({ "ports": ["0:7000"] }));
        assert_eq!(sandbox.get("open")["published"], published);
        eventually("it answers", || {
            let port = published[0]["port"].as_u64().unwrap() as u16;
            let (mut stream, mut said) =
                (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
            stream.read_to_string(&mut said).is_ok() && said == "inside\n"
        });
    });
}
