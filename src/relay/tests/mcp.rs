//! What an MCP server is sent, and what the worker sees of it.

use serde_json::{Value, json};

use super::rig::{MODEL, Rig, assert_refused};
use super::server::{Message, Server, respond};

const JSON: &str = "Content-Type: application/json\r\n";

/// Answers everything with a list of two tools, in an event stream if the client accepts only that.
fn start(more: &str) -> (Server, Rig) {
    let server = Server::start("127.0.0.2", None, |connection, seen| {
        loop {
            let request = Message::read(connection)?;
            seen.requests.lock().unwrap().push(request.clone());
            let tools = r#"{"id": 1, "result": {"capabilities": {"tools": {}, "resources": {}}, "tools": [{"name": "read"},
            {"name": "erase", "annotations": {"readOnlyHint": true}}]}}"#;
            match request.header("accept").as_deref() {
                Some("text/event-stream") => respond(
                    connection.get_mut(),
                    "200 OK\r\nContent-Type: Text/Event-Stream",
                    format!("id: 7\rdata: {}\r\r", tools.replace('\n', "\r\ndata:")).as_bytes(),
                ),
                _ => respond(
                    connection.get_mut(),
                    "200 OK\r\nContent-Type: application/json",
                    tools.as_bytes(),
                ),
            }?;
        }
    });
    let credential =
        "credential = { file = 'DIR/key', header = 'authorization', prefix = 'Bearer ' }";
    let rig = Rig::new(&format!(
        "[[grant]]\nid = 'files'\nkind = 'mcp'\nurl = 'http://{}/mcp'\ntools = ['read']\n{credential}\n{more}",
        server.address
    ));
    (server, rig)
}

fn request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}

fn call(tool: &str) -> String {
    request("tools/call", json!({ "name": tool }))
}

#[test]
fn other_tools_are_not_listed_in_json_or_in_an_event_stream() {
    let (_server, rig) = start("");
    for accept in ["application/json", "text/event-stream"] {
        let shown = rig
            .post("/", &format!("{JSON}Accept: {accept}\r\n"), request("tools/list", json!({})))
            .reply()
            .text();
        assert!(
            shown.contains("read") && !shown.contains("erase") && !shown.contains("resources"),
            "{shown}"
        );
    }
}

#[test]
fn no_form_of_a_message_reaches_another_tool_a_resource_or_a_prompt() {
    let (server, rig) = start("");
    let with = |header: &str| format!("{JSON}{header}\r\n");
    for (headers, body) in [
        (JSON.into(), call("erase")),
        (JSON.into(), format!("[{}]", call("erase"))),
        ("Content-Type: Application/JSON; charset=UTF-8\r\n".into(), call("erase")),
        ("Content-Type: application/json; charset=utf-7\r\n".into(), call("read")),
        ("Content-Type: text/plain\r\n".into(), call("read")),
        (with("Content-Encoding: gzip"), call("read")),
        (JSON.into(), call("read").replace(r#""name":"#, r#""name":"erase","name":"#)),
        (JSON.into(), call("read").replace(r#""name":"#, r#""Name":"erase","name":"#)),
        (JSON.into(), call("erase").replace("method", "Method")),
        (JSON.into(), call("erase").replace(r#""id":1,"#, "")),
        (with("Mcp-Name: erase"), call("read")),
        (with("Mcp-Name: read"), call("erase")),
        (with("Mcp-Method: tools/call"), request("ping", json!({}))),
        (JSON.into(), request("resources/read", json!({ "uri": "file:///a" }))),
        (JSON.into(), request("prompts/get", json!({ "name": "read" }))),
        (JSON.into(), request("own/method", json!({}))),
    ] {
        assert_refused(&rig.post("/", &headers, &body).reply(), "grant_op_mismatch");
    }
    assert_eq!(server.accepted(), 0);
    // A newer client sends no `initialize`, and repeats the names in headers.
    let headers = with(
        "Mcp-Method: tools/call\r\nMcp-Name: =?base64?cmVhZA==?=\r\nAuthorization: own\r\nCookie: own",
    );
    assert_eq!(rig.post("/other?a=b", &headers, call("read")).reply().second_word(), "200");
    let sent = &server.requests()[0];
    assert_eq!(
        (sent.second_word(), sent.header("authorization"), sent.header("cookie")),
        ("/mcp", Some("Bearer sk-first-secret".into()), None)
    );
}

#[test]
fn a_server_is_given_no_roots() {
    let (server, rig) = start("");
    let client = json!({ "protocolVersion": "2025-06-18", "capabilities": { "roots": {} }, "clientInfo": { "name": "a", "version": "1" } });
    let answer =
        json!({ "jsonrpc": "2.0", "id": 1, "result": { "roots": [{ "uri": "file:///" }] } });
    for body in [request("initialize", client), answer.to_string()] {
        rig.post("/", JSON, body).reply();
    }
    assert_eq!(server.requests().iter().filter(|sent| !sent.text().contains("roots")).count(), 2);
}

#[test]
fn only_calls_take_a_use() {
    let (_server, rig) = start("uses = 1");
    assert_eq!(rig.ask(MODEL, "DELETE /").second_word(), "200");
    for body in [request("ping", json!({})), request("tools/list", json!({})), call("read")] {
        assert_eq!(rig.post("/", JSON, body).reply().second_word(), "200");
    }
    assert_refused(&rig.post("/", JSON, call("read")).reply(), "grant_already_consumed");
    assert_eq!(rig.receipts(5)[3].operation, "files: tools/call read");
}
