//! Giving, refusing and revoking, as a running worker sees them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::server::Server;
use crate::support::{Run, eventually, everywhere, on_each_engine, once, processes_with};
use crate::{begin, endings, exec, finish, http, policy, receipts, start};

#[test]
fn a_worker_sees_each_refusal_code_and_the_upstream_sees_nothing() {
    everywhere(|world| {
        let server = Server::web();
        let grants =
            [("open", ""), ("gone", ""), ("late", "expires = '1ms'"), ("single", "uses = 1")];
        start(world, &grants.map(|(id, more)| http(id, &server, more)).concat());
        assert_eq!(world.cli("revoke w gone").ok(), "revoked gone");
        let script = format!(
            "ask() {{ curl -si \"$@\" | tr -d '\\r' | sed -n 's/^immure-refusal: //p; /^hello$/p'; }}
             ask http://{}/; ask $LATE; ask $GONE; ask -X DELETE $OPEN; curl -s $SINGLE; echo; ask $SINGLE",
            server.address
        );
        assert_eq!(
            world.exec("w", &script).ok(),
            "unknown_grant\ngrant_expired\ngrant_revoked\ngrant_op_mismatch\nhello\ngrant_already_consumed"
        );
        assert_eq!(server.requests().len(), 1);
        assert_eq!(
            endings(world, 6),
            [
                "- unknown_grant",
                "late grant_expired",
                "gone grant_revoked",
                "open grant_op_mismatch",
                "single acknowledged",
                "single grant_already_consumed"
            ]
        );
    });
}

#[test]
fn with_no_grant_a_client_fails_at_once_and_the_run_names_the_flag() {
    on_each_engine(|world| {
        let server = Server::web();
        let (address, fetch) =
            (server.address.to_string(), format!("curl -fsS http://{}/", server.address));
        assert_eq!(world.unconfined(&fetch).ok(), "hello");
        world.sh(&[], &fetch).exits(22).says(&format!("allow it with --allow {address}"));
        assert_eq!(server.accepted(), 1);
        assert_eq!(world.sh(&["--allow", &address], &fetch).ok(), "hello");
    });
}

#[test]
fn a_hundred_racing_workers_get_one_effect_from_a_one_use_grant() {
    on_each_engine(|world| {
        let server = Server::web();
        start(world, &http("pay", &server, "uses = 1"));
        world
            .exec("w", "curl -s -Z --parallel-immediate --parallel-max 100 -d x \"$PAY/[1-100]\"")
            .ok();
        let refused = endings(world, 100).into_iter().filter(|e| e == "pay grant_already_consumed");
        assert_eq!((refused.count(), server.requests().len()), (99, 1));
    });
}

fn cut_all_four_kinds(world: &crate::support::World, limit: &str, cut: impl Fn(&str)) {
    let (web, other) = (Server::web(), Server::web());
    let marker = format!("sleep 600.{}", web.port());
    start(world, &http("other", &other, ""));
    let address = web.address;
    let grants = http("model", &web, limit)
        + &format!("[[grant]]\nid = 'docs'\nkind = 'tunnel'\nhosts = ['{address}']\n{limit}\n")
        + &format!(
            "[[grant]]\nid = 'db'\nkind = 'port'\nlisten = 5432\nto = '{address}'\n{limit}\n"
        )
        + &exec(world, "slow", "setsid sleep $1 & sleep $1", limit);
    let file = world.write(world.outside.join("more.toml"), grants);
    let bystander = begin(world, "curl -s $OTHER/hold");
    let given = world.cli(&format!("grant w --json --file {}", file.display())).json();
    let clients = [
        ("model", format!("curl -sN http://127.0.0.1:{}/stream", given[0]["port"]), 56),
        ("docs", format!("curl -sN --proxytunnel http://{address}/stream"), 56),
        ("db", "curl -sN http://127.0.0.1:5432/stream".into(), 56),
        ("slow", format!("immure call slow text=600.{}", web.port()), 125),
    ];
    let clients = clients.map(|(id, script, status)| (id, begin(world, &script), status));
    eventually("all four are under way", || {
        web.requests().len() == 3 && processes_with(&marker).len() == 2
    });
    for (id, client, status) in clients {
        cut(id);
        finish(client).exits(status);
        assert!(endings(world, 1).contains(&format!("{id} cancelled")));
    }
    assert_eq!(processes_with(&marker), [0; 0]);
    eventually("the server's connections have ended", || web.open() == 0);
    other.release();
    assert_eq!(finish(bystander).ok(), "hello");
}

#[test]
fn revocation_cuts_a_stream_a_tunnel_a_port_and_a_command_and_others_go_on() {
    everywhere(|world| {
        cut_all_four_kinds(world, "", |id| drop(world.cli(&format!("revoke w {id}")).ok()))
    });
}

#[test]
fn expiry_cuts_them_too() {
    on_each_engine(|world| cut_all_four_kinds(world, "expires = '10s'", |_| ()));
}

#[test]
fn a_worker_that_hangs_up_leaves_the_effect_unacknowledged() {
    on_each_engine(|world| {
        let server = Server::web();
        start(world, &http("pay", &server, ""));
        let send = r#"printf 'POST /hold HTTP/1.1\r\nContent-Length: 3\r\n\r\npay' > /dev/tcp/127.0.0.1/${PAY##*:}"#;
        world.immure(["exec", "w", "--", "bash", "-c", send]).run().ok();
        server.release();
        assert_eq!(endings(world, 1), ["pay unacknowledged"]);
        assert_eq!(server.requests()[0].text(), "pay");
    });
}

#[test]
fn flags_add_grants_and_only_the_host_can_give_one_again() {
    once(|world| {
        let server = Server::web();
        let address = server.address;
        let fetch = format!("curl -fs http://{address}/");
        start(world, "");
        let table = world.cli(&format!("grant w --allow {address} --uses 1 --expires 5m")).ok();
        assert!(table.contains("tunnel  active  0 of 1"), "{table}");
        assert!(world.exec("w", "immure grants").ok().contains("1 use left"));
        assert_eq!(world.exec("w", &fetch).ok(), "hello");

        let from_inside = format!("immure grant w --allow {address}");
        world.exec("w", &from_inside).exits(125).says("not a command inside");
        world.exec("w", &fetch).exits(22);
        world.cli(&format!("grant --again {address} --uses 2")).ok();
        world.exec("w", &format!("{fetch} && {fetch} && ! {fetch}")).ok();

        world.cli(&format!("grant --allow {address} --port 8080={address}")).ok();
        assert_eq!(world.exec("w", "curl -s localhost:8080").ok(), "hello");
        world.cli("grant --id pair --allow a.test --allow b.test").ok();
        world.cli("revoke --all").ok();
        world.exec("w", &fetch).exits(22);
        let inside = world.exec("w", "immure grants --json").json();
        world.cli("stop w").ok();
        for grants in [inside, world.cli("grants --json").json()] {
            let grants = grants.as_array().unwrap();
            let ids: Vec<_> = grants.iter().map(|grant| grant["id"].as_str().unwrap()).collect();
            let id = address.to_string();
            assert_eq!(ids, [&id, &id, &format!("{id}+2"), "port-8080", "pair"]);
            assert!(grants.iter().all(|grant| grant["state"] == "revoked"));
        }
    });
}

#[test]
fn a_mistake_is_refused_with_its_remedy_and_grants_nothing() {
    once(|world| {
        start(world, "[[grant]]\nid = 'docs'\nkind = 'tunnel'\nhosts = ['docs.test']");
        world.cli("revoke w doc").refused(&["no grant `doc`", "docs"]);
        world.cli("revoke docs").refused(&["immure revoke last docs"]);
        world.cli("grant w --allow https://a.test/").refused(&["no scheme"]);
        world.cli("grant w --allow a.test --id docs").refused(&["revoke `docs` first"]);
        world.cli("grant w --again docs").refused(&["revoke `docs` first"]);
        world.cli("call docs").refused(&["only inside"]);
        let grant = "[[grant]]\nid = 'all'\nkind = 'tunnel'\nhosts = ['*']\n";
        let mixed =
            world.write(world.outside.join("mixed.toml"), format!("engine = 'podman'\n{grant}"));
        world.cli(&format!("grant w --file {}", mixed.display())).refused(&["no other setting"]);
        world.write("wide.toml", grant);
        world.cli("grant w --file wide.toml").refused(&["not trusted"]);
        assert_eq!(world.cli("grants w --json").json().as_array().unwrap().len(), 1);

        world.cli("trust wide.toml").ok();
        world.cli("grant w --file wide.toml").ok();
        world.cli("stop w").ok();
        world.cli("grant w --allow a.test").refused(&["not running"]);
    });
}

#[test]
fn follow_prints_each_receipt_as_it_comes_and_ends_with_the_attempt() {
    once(|world| {
        start(world, "");
        let mut follow =
            world.immure(["receipts", "w", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(follow.stdout.take().unwrap()).lines().skip(1).map(Result::unwrap);
        world
            .exec("w", "immure call \"$(printf 'a\\033[2J\\nb')\"")
            .exits(125)
            .says("unknown_grant");
        let line = lines.next().unwrap();
        assert!(
            line.contains("refused (unknown_grant)") && line.contains(r"a\x1b[2J\nb"),
            "{line}"
        );
        world.cli("stop w").ok();
        assert_eq!((lines.next(), follow.wait().unwrap().success()), (None, true));
    });
}

#[test]
fn receipts_refuses_a_log_that_was_changed() {
    once(|world| {
        let server = Server::web();
        world.sh(&[&policy(world, &http("model", &server, ""))], "curl -s $MODEL/a $MODEL/b").ok();
        assert_eq!(receipts(world, "last").len(), 2);
        let id = world.inspect("last")["id"].as_str().unwrap().to_owned();
        let path = world.attempt_dir(&id).join("relay/receipts.jsonl");
        let log = world.read(&path);
        let lines: Vec<_> = log.split_inclusive('\n').collect();
        let without_first = [&lines[..1], &lines[3..]].concat().concat();
        for changed in
            [log.replace("GET /a", "GET /c"), without_first, lines[..3].concat(), String::new()]
        {
            world.write(&path, changed);
            world.cli("receipts").exits(125).says("fails its check");
        }
    });
}
