//! Bad messages, limits, cancellation and back-pressure.

use std::io::Write;

use serde_json::{Value, json};

use crate::client::{Client, bytes, encode, shell, with};
use crate::support::{Who, World, eventually, once};
use crate::{Nap, in_a_sandbox};

#[test(anywhere)]
fn a_bad_line_gets_its_error_and_the_server_goes_on() {
    let world = World::new(Who::User, "crun");
    let client = Client::new(&world);
    let request = |rest: &str| format!(r#"{{"jsonrpc":"2.0","id":"x",{rest}}}"#).into_bytes();
    let nested = format!(
        r#""method":"cancel","params":{{"request":{}{}}}"#,
        "[".repeat(9999),
        "]".repeat(9999)
    );
    let cases: [(Vec<u8>, i64, Value); 14] = [
        (b"{".into(), -32700, Value::Null),
        (b"\xff\xfe".into(), -32700, Value::Null),
        (b"{} {}".into(), -32700, Value::Null),
        (b"7".into(), -32600, Value::Null),
        (br#"[{"jsonrpc":"2.0","id":1,"method":"list"}]"#.into(), -32600, Value::Null),
        (br#"{"jsonrpc":"2.0","id":[],"method":"list"}"#.into(), -32600, Value::Null),
        (br#"{"id":"x","method":"list"}"#.into(), -32600, json!("x")),
        (request(r#""method":7"#), -32600, json!("x")),
        (request(r#""method":"dance""#), -32601, json!("x")),
        (request(r#""method":"hello","params":[1]"#), -32602, json!("x")),
        (request(r#""method":"list","params":{"al":true}"#), -32602, json!("x")),
        (request(r#""method":"create","params":{"policy":{"network":1}}"#), -32602, json!("x")),
        (request(&nested), -32602, json!("x")),
        (request(r#""method":"hello","params":{"version":2}"#), -32000, json!("x")),
    ];
    for (line, code, id) in cases {
        client.write(&line);
        let reply = client.read();
        assert_eq!((&reply["error"]["code"], &reply["id"]), (&json!(code), &id), "{reply}");
        assert!(reply["error"]["data"]["remedy"].is_string(), "{reply}");
    }
    let limit = client.ok("hello", json!({ "version": 1 }))["limits"]["message"].as_u64().unwrap();
    client.write(&vec![b'x'; limit as usize + 1]);
    assert_eq!(client.read()["error"]["data"]["kind"], "limit_exceeded");

    // Neither an empty line nor a notification gets a reply.
    client.write(b"\n{\"jsonrpc\":\"2.0\",\"method\":\"dance\"}");
    client.write(&request(r#""method":"list""#));
    assert_eq!(client.read(), json!({ "jsonrpc": "2.0", "id": "x", "result": [] }));
    assert_eq!(client.call("open", json!({ "sandbox": "" })).unwrap_err()["kind"], "not_found");
    assert_eq!(
        client.call("process.read", json!({ "handle": "1" })).unwrap_err()["kind"],
        "not_found"
    );
    assert_eq!(client.leave(), Some(0));
}

#[test(anywhere)]
fn the_manual_names_every_method_and_limit() {
    let schema: Value = serde_json::from_str(include_str!("../../schemas/rpc.json")).unwrap();
    let manual = include_str!("../../docs/rpc.md");
    for name in
        ["methods", "limits"].iter().flat_map(|part| schema[part].as_object().unwrap().keys())
    {
        let short = &name[name.find('.').unwrap_or(0)..];
        assert!([name, short].iter().any(|name| manual.contains(&format!("`{name}`"))), "{name}");
    }
}

#[test]
fn cancelling_a_command_ends_its_tree() {
    in_a_sandbox(|sandbox| {
        let (client, nap) = (sandbox.client, Nap::new());
        let sent = sandbox.send("exec", shell(&nap.tree()));
        nap.await_inside(sandbox, 3);
        client.write(
            json!({ "jsonrpc": "2.0", "id": sent.id, "method": "list" }).to_string().as_bytes(),
        );
        assert_eq!(client.read()["error"]["code"], -32600, "an id is in use until its reply");

        client.ok("cancel", json!({ "request": sent.id }));
        assert_eq!(client.reply(sent).unwrap_err()["kind"], "interrupted");
        nap.await_inside(sandbox, 0);
        eventually("it is in the evidence", || {
            sandbox.get("evidence")["execs"][0]["outcome"]["kind"] == "cancelled"
        });
    });
}

#[test]
fn a_cancelled_start_leaves_nothing() {
    once(|world| {
        let client = Client::new(world);
        for delay in [0, 2, 10, 30] {
            let sent = client.send("create", json!({}));
            std::thread::sleep(std::time::Duration::from_millis(delay));
            client.ok("cancel", json!({ "request": sent.id }));
            match client.reply(sent) {
                Err(error) => assert_eq!(error["kind"], "interrupted"),
                Ok(late) => drop(client.ok("close", json!({ "sandbox": late["id"] }))),
            }
            assert_eq!(world.cli("ps --all --json").json(), json!([]));
        }
    });
}

#[test]
fn a_full_server_refuses_requests_but_still_cancels() {
    in_a_sandbox(|sandbox| {
        let client = sandbox.client;
        let most =
            client.ok("hello", json!({ "version": 1 }))["limits"]["requests"].as_u64().unwrap();
        let mut waiting: Vec<_> = (0..most).map(|_| sandbox.send("wait", json!({}))).collect();
        assert_eq!(client.call("list", json!({})).unwrap_err()["kind"], "limit_exceeded");
        let last = waiting.pop().unwrap();
        client.ok("cancel", json!({ "request": last.id }));
        assert_eq!(client.reply(last).unwrap_err()["kind"], "interrupted");
        assert_eq!(sandbox.sh("echo served").ok(), "served");
        for one in waiting {
            client.write(
                json!({ "jsonrpc": "2.0", "method": "cancel", "params": { "request": one.id } })
                    .to_string()
                    .as_bytes(),
            );
            assert_eq!(client.read()["id"], one.id);
        }
    });
}

#[test]
fn a_stream_that_is_not_read_holds_up_only_its_own_command() {
    in_a_sandbox(|sandbox| {
        let client = sandbox.client;
        let loud = sandbox.start(shell("touch began; head -c 4000000 /dev/zero; touch ended"));
        let deaf = sandbox.start(shell("until [ -e listen ]; do sleep 0.02; done; wc -c"));
        let input = json!({ "data": encode(vec![7; 1 << 20]), "close": true });
        let writing = client.send("process.write", with(&deaf, input));
        eventually("it has begun", || sandbox.sh("test -e began").status == 0);
        sandbox.sh("sleep 0.3; test ! -e ended").ok();
        assert!(!client.has_answered(writing.id));

        sandbox.sh("touch listen").ok();
        client.reply(writing).unwrap();
        assert_eq!(bytes(&client.ok("process.read", deaf)["stdout"]), b"1048576\n");
        let parts = std::iter::repeat_with(|| client.ok("process.read", loud.clone()));
        let parts = parts.take_while(|part| part["outcome"].is_null());
        assert_eq!(parts.map(|part| bytes(&part["stdout"]).len()).sum::<usize>(), 4_000_000);
        sandbox.sh("test -e ended").ok();
    });
}

#[test]
fn a_client_that_reads_no_replies_is_not_read_from() {
    in_a_sandbox(|sandbox| {
        let client = sandbox.client;
        let large = sandbox.send("exec", shell("head -c 7000000 /dev/zero"));
        let mut input = client.input.take().unwrap();
        rustix::io::ioctl_fionbio(&input, true).unwrap();
        // Empty lines get no reply, so only a server that has stopped reading lets the pipe stay full.
        let line = [[b' '; 4095].as_slice(), b"\n"].concat();
        eventually("the server reads no more", || {
            while input.write(&line).is_ok() {}
            std::thread::sleep(std::time::Duration::from_millis(300));
            input.write(&line).is_err()
        });
        assert_eq!(bytes(&client.reply(large).unwrap()["stdout"]).len(), 7_000_000);
        rustix::io::ioctl_fionbio(&input, false).unwrap();
        client.input.replace(Some(input));
        assert_eq!(sandbox.sh("echo served").ok(), "served");
    });
}
