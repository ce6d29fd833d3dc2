//! Usage in each provider's replies, budgets, and logins.

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::rig::{MODEL, Rig, assert_refused, model};
use super::server::{Message, Server, eventually, respond};
use crate::record::Usage;
use crate::relay::control::{GrantLimits, RelayRequest};
use crate::relay::{Config, EarlierLog};

const PRICES: &str = "[models.small]\ninput = 10\noutput = 100\ncache_read = 1\ncache_write = 20";

/// Answers each request with these bytes. At `/open` the stream then stays open, and at `/hold` it waits first.
fn provider(head: &'static str, body: impl Into<Vec<u8>>) -> Server {
    let body = body.into();
    Server::start("127.0.0.2", None, move |connection, seen| {
        let request = Message::read(connection)?;
        seen.requests.lock().unwrap().push(request.clone());
        let wait = |path| {
            eventually("the release", || {
                request.second_word() != path || seen.released.load(SeqCst)
            })
        };
        wait("/hold");
        connection.get_mut().write_all(format!("HTTP/1.1 {head}\r\n\r\n").as_bytes())?;
        body.chunks(7).try_for_each(|chunk| connection.get_mut().write_all(chunk))?;
        wait("/open");
        Ok(())
    })
}

fn events(events: &[Value]) -> String {
    events.iter().map(|event| format!("event: x\r\ndata: {event}\r\n\r\n")).collect()
}

fn with_prices(config: &mut Config) {
    let dir = config.context.config_dir().unwrap();
    std::fs::create_dir_all(&dir)
        .and_then(|()| std::fs::write(dir.join("prices.toml"), PRICES))
        .unwrap();
}

fn priced(server: &Server, more: &str) -> Rig {
    Rig::with(&model(server, more), with_prices).unwrap()
}

fn counts(usage: Option<Usage>) -> [u64; 5] {
    let usage = usage.unwrap();
    [
        usage.input_tokens,
        usage.cache_read_tokens,
        usage.output_tokens,
        usage.cost_microusd,
        usage.estimated_tokens,
    ]
}

/// 10 tokens in, 90 from the cache, and 5 out.
const USED: [u64; 5] = [10, 90, 5, 690, 0];
const ASK: &str = r#"{"model": "small", "max_tokens": 1000}"#;

fn anthropic() -> [Value; 3] {
    let usage = json!({ "input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1 });
    let delta = |output| json!({ "type": "message_delta", "usage": { "output_tokens": output } });
    [
        json!({ "type": "message_start", "message": { "model": "small-20260101", "usage": usage } }),
        delta(3),
        delta(5),
    ]
}

fn completed() -> Value {
    let usage = json!({ "input_tokens": 100, "input_tokens_details": { "cached_tokens": 90 }, "output_tokens": 5 });
    json!({ "type": "response.completed", "response": { "model": "small", "usage": usage } })
}

#[test]
fn each_providers_usage_is_read_with_its_cache_counted_once() {
    let chat = json!({ "model": "small", "choices": [], "usage": { "prompt_tokens": 100, "prompt_tokens_details": { "cached_tokens": 90 }, "completion_tokens": 5 } });
    let gemini = |output| json!({ "modelVersion": "small", "usageMetadata": { "promptTokenCount": 100, "cachedContentTokenCount": 90, "candidatesTokenCount": output, "thoughtsTokenCount": 2 } });
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(events(&anthropic()).as_bytes()).unwrap();
    let zstd = ruzstd::encoding::compress_to_vec(
        chat.to_string().as_bytes(),
        ruzstd::encoding::CompressionLevel::Fastest,
    );
    for server in [
        provider("200 OK", events(&anthropic())),
        provider("200 OK", json!({ "model": "small", "usage": { "input_tokens": 4, "iterations": [{ "input_tokens": 6, "cache_read_input_tokens": 90, "output_tokens": 5 }, { "input_tokens": 4 }] } }).to_string()),
provider("200 OK", events(&[completed()])),
        provider("200 OK", events(&[chat]) + "data: [DONE]\n\n"),
        provider("200 OK", events(&[gemini(1), gemini(3)])),
        provider("200 OK", format!("{:#}", json!([gemini(1), gemini(3)]))),
        provider("200 OK\r\nContent-Encoding: gzip", gzip.finish().unwrap()),
        provider("200 OK\r\nContent-Encoding: zstd", zstd),
    ] {
        for budget in ["", "budget = '1M'"] {
            let rig = priced(&server, budget);
            rig.post("/", "", ASK).reply();
            assert_eq!(counts(rig.receipts(1)[0].usage), USED);
            assert!(rig.shutdown().lines()[0].contains("105 tokens, $0.0007"));
        }
    }
}

#[test]
fn usage_is_found_in_fragmented_websocket_messages_which_a_budget_refuses() {
    let message = completed().to_string();
    let (first, rest) = message.as_bytes().split_at(9);
    let frames =
        [&[0x01, 9], first, &[0x89, 1, b'!'], &[0x80, 126, 0, rest.len() as u8], rest].concat();
    let server = provider("101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket", frames.repeat(2));
    let upgrade = "GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let (rig, limited) = (priced(&server, ""), priced(&server, "budget = '1M'"));
    let [mut client, mut refused] = [&rig, &limited].map(|rig| rig.connect(MODEL));
    client.send(upgrade);
    refused.send(upgrade);
    assert_refused(&refused.reply(), "grant_op_mismatch");
    assert!(!client.is_reset());
    drop(client);
    assert_eq!(counts(rig.receipts(1)[0].usage), USED.map(|count| 2 * count));
}

#[test]
fn a_spent_budget_refuses_with_403_also_after_a_resume() {
    let server = provider("200 OK", events(&anthropic()));
    for budget in ["budget = '200'", "budget = '0.001usd'"] {
        let rig = priced(&server, budget);
        let statuses = [(); 3].map(|()| rig.post("/", "", ASK).reply().second_word().to_owned());
        assert_eq!(statuses, ["200", "200", "403"]);
        let earlier = EarlierLog {
            dir: rig.relay.config.dir.clone(),
            head: rig.shutdown().head,
            is_open: false,
            keeps_budgets: false,
        };
        let resumed = Rig::with(&model(&server, budget), |config| {
            with_prices(config);
            config.inherit = vec![earlier]
        });
        assert_refused(&resumed.unwrap().post("/", "", ASK).reply(), "grant_already_consumed");
    }
}

#[test]
fn parallel_requests_reserve_first_and_so_overshoot_by_at_most_one() {
    let server = provider("200 OK", events(&anthropic()));
    let rig = priced(&server, "budget = '300'");
    let mut clients = [(); 10].map(|()| rig.post("/hold", "", ASK));
    eventually("one request is sent", || server.requests().len() == 1);
    // What is not billed does not wait.
    assert_eq!(rig.post("/v1/messages/count_tokens", "", ASK).reply().second_word(), "200");
    server.release();
    assert_eq!(
        clients
            .iter_mut()
            .map(|client| client.reply())
            .filter(|reply| reply.second_word() == "200")
            .count(),
        3
    );
}

#[test]
fn a_hang_up_after_the_final_count_is_charged_that_and_a_cut_stream_its_reservation() {
    for (sent, expected) in
        [(events(&[completed()]), USED), (events(&anthropic()[..1]), [10, 90, 1000, 100_190, 999])]
    {
        let server = provider("200 OK", sent.clone());
        let rig = priced(&server, "budget = '1M'");
        let mut client = rig.post("/open", "", ASK);
        Message::read_head(&mut client.0).unwrap();
        let mut received = 0;
        while received < sent.len() {
            received += super::server::read_chunk(&mut client.0).unwrap().len();
        }
        drop(client);
        assert_eq!(counts(rig.receipts(1)[0].usage), expected);
        server.release();
    }
}

#[test]
fn an_error_is_free_and_a_reply_without_usage_is_not() {
    let failed = r#"{"type": "response.failed", "response": {"usage": null}}"#;
    for (status, body, tokens) in [
        ("429 Slow", "{}", None),
        ("200 OK", failed, None),
        ("200 OK", "{}", Some(1013)),
        ("200 OK", r#"{"usage": {}}"#, Some(1013)),
    ] {
        let rig = priced(&provider(status, body), "budget = '1M'");
        rig.post("/", "", ASK).reply();
        assert_eq!(rig.receipts(1)[0].usage.map(|usage| usage.estimated_tokens), tokens);
    }
}

#[test]
fn a_chat_stream_is_made_to_report_and_money_needs_a_known_model() {
    let server = provider("200 OK", "{}");
    let rig = priced(&server, "budget = '50usd'");
    for body in [
        r#"{"model": "other"}"#,
        "{}",
        r#"{"model": "small", "model": "other"}"#,
        "model=small",
        r#"{"model": "small", "background": true}"#,
    ] {
        assert_refused(&rig.post("/", "", body).reply(), "grant_op_mismatch");
    }
    assert_refused(
        &rig.post("/v1beta/models/other:generateContent", "", ASK).reply(),
        "grant_op_mismatch",
    );
    assert_refused(
        &rig.post("/v1beta/models/small:generateContent?%24fields=candidates", "", ASK).reply(),
        "grant_op_mismatch",
    );
    assert_refused(&rig.post("/v1/messages/batches", "", ASK).reply(), "grant_op_mismatch");
    rig.post(
        "/v1/chat/completions",
        "",
        r#"{"model": "small", "stream": true, "stream_options": {"include_usage": false}}"#,
    )
    .reply();
    let [sent] = &server.requests()[..] else { panic!("one request passes") };
    assert!(sent.text().contains(r#""include_usage":true"#));
}

#[test]
fn a_login_is_read_anew_never_renewed_and_refused_once_it_has_expired() {
    let server = Server::start("127.0.0.2", None, |connection, seen| {
        seen.requests.lock().unwrap().push(Message::read(connection)?);
        respond(connection.get_mut(), "401 No\r\nConnection: close", b"")
    });
    let login = |token: &str, expires: i64| {
        json!({ "a": { "token": token, "refresh": "never-sent", "until": expires } }).to_string()
    };
    let grant = model(
        &server,
        "credential = { file = 'DIR/key', header = 'x-key', json = { token = 'a.token', expires = 'a.until', renew = 'sign in again' } }",
    );
    let start = |text: String| {
        Rig::with(&grant, |config| std::fs::write(config.dir.with_file_name("key"), text).unwrap())
    };
    for unusable in [login("token-1", 1), "{}".into(), "never-sent".into()] {
        let error = start(unusable).err().unwrap().to_string();
        assert!(error.contains("sign in again") && !error.contains("never-sent"), "{error}");
    }
    let rig = start(login("token-1", 9 << 40)).unwrap();
    for next in [login("token-2", 9 << 40), login("token-3", 1)] {
        rig.ask(MODEL, "GET /");
        std::fs::write(rig.dir.path().join("key"), next).unwrap();
    }
    assert!(rig.ask(MODEL, "GET /").text().contains("the login has expired; sign in again"));
    assert_eq!(
        Vec::from_iter(server.requests().iter().filter_map(|request| request.header("x-key"))),
        ["token-1", "token-2"]
    );
}

#[test]
fn a_budget_is_given_anew_while_it_is_active_or_once_it_is_spent() {
    let rig = priced(&provider("200 OK", events(&anthropic())), "budget = '200'");
    let renew = |budget: &str| {
        let limits = GrantLimits { budget: budget.parse().ok(), ..GrantLimits::default() };
        rig.control(RelayRequest::Renew { id: "model".into(), limits }).unwrap();
    };
    for budget in ["100", "0.0001usd"] {
        renew(budget);
        assert_eq!(rig.post("/", "", ASK).reply().second_word(), "200");
        assert!(
            rig.post("/", "", ASK).reply().text().contains("immure grant w --again model --budget")
        );
    }
}
