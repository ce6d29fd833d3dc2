//! Clients that ignore the proxy reach what is granted, by the same rules.

use crate::server::{Certified, Server, web};
use crate::support::{Run, Who, World, across, eventually, on_each_engine, once};
use crate::{begin, endings, finish, policy, receipts};

const NAMES: &str = "[relay]\nresolve = { 'svc.test' = '127.0.0.2', 'other.test' = '127.0.0.2' }\n";
const GET: &str = "curl -sS --max-time 60 --noproxy '*'";

fn idle(world: &World, flags: &[&str]) {
    world.detach(&[&["--name", "w", &policy(world, NAMES)], flags].concat(), "exec sleep 600");
}

#[test]
fn a_granted_name_leads_to_the_relay_and_any_other_fails_with_its_flag() {
    across(&[Who::User, Who::Root], &["crun", "podman", "bwrap", "gvisor"], |world| {
        let (server, names) = (Server::web(), policy(world, NAMES));
        let (port, allow) = (server.port(), format!("--allow=svc.test:{}", server.port()));
        assert_eq!(
            world.sh(&[&names, &allow], &format!("{GET} http://SVC.test.:{port}/")).ok(),
            "hello"
        );
        let [receipt] = &receipts(world, "last")[..] else { panic!("one connection, one receipt") };
        assert_eq!(receipt["operation"], format!("CONNECT svc.test:{port}"));
        assert_eq!(receipt["outcome"], "acknowledged");

        let ran = world.sh(&[&names, &allow], &format!("{GET} http://other.test:{port}/"));
        ran.exits(6)
            .says("refused look up other.test (unknown_grant); allow it with --allow other.test");
        assert_eq!(server.accepted(), 1);
        assert_eq!(world.unconfined(&format!("{GET} http://{}/", server.address)).ok(), "hello");
    });
}

#[test]
fn names_resolve_from_the_grants_alone_for_every_kind_of_resolver() {
    on_each_engine(|world| {
        let python = "import socket as s; print(s.getaddrinfo('a.nowhere.invalid', 1, s.AF_INET, flags=s.AI_ADDRCONFIG)[0][4][0])";
        let node =
            "dns.promises.resolve4('a.nowhere.invalid').then(found => console.log(found[0]))";
        let script = format!(
            "python3 -c \"{python}\"; node -e \"{node}\"; busybox nslookup -type=a a.nowhere.invalid | grep -o '127.213.*'
             getent ahostsv4 b.nowhere.invalid app.localhost | awk '/STREAM/ {{ print $1 }}'; ip -o link | wc -l"
        );
        let interfaces = world.sh(&[], "ip -o link | wc -l").ok();
        let expected = format!("{}127.213.0.2\n127.0.0.1\n{interfaces}", "127.213.0.1\n".repeat(3));
        assert_eq!(world.sh(&["--allow", "*.nowhere.invalid"], &script).ok(), expected);
        assert!(receipts(world, "last").is_empty());
    });
}

#[test]
fn the_workers_own_servers_keep_the_ports_of_a_granted_host() {
    across(&[Who::User, Who::Root], &["crun", "podman", "bwrap"], |world| {
        let server = Server::web();
        let port = server.port();
        idle(world, &["--allow=svc.test:*"]);
        let script = format!(
            "{GET} http://svc.test:{port}/
             for port in 80 {port}; do
                 python3 -m http.server $port >/dev/null 2>&1 &
                 curl -s --retry 60 --retry-connrefused --retry-delay 1 $(hostname):$port/README.md
             done
             {GET} http://svc.test:{port}/"
        );
        assert_eq!(world.exec("w", &script).ok(), "helloA project.\nA project.\nhello");
        assert_eq!(endings(world, 2), ["svc.test:* acknowledged"; 2]);
    });
}

#[test]
fn the_rest_of_the_workers_loopback_stays_its_own_through_the_proxy_too() {
    across(&[Who::User], &["crun", "gvisor"], |world| {
        let script = "python3 -m http.server 8000 >/dev/null 2>&1 &
            until curl -s localhost:8000 >/dev/null; do sleep 0.1; done
            url=http://127.0.0.2:8000/README.md; curl -s $url; curl -s --proxytunnel $url
            python3 -c \"import urllib.request as r; print(r.urlopen('$url').read().decode(), end='')\"";
        assert_eq!(world.sh(&[], script).ok(), ["A project."; 3].join("\n"));
        assert!(receipts(world, "last").is_empty());
    });
}

#[test]
fn a_grant_is_given_limited_and_revoked_in_mid_run() {
    across(&[Who::User], &["crun", "gvisor"], |world| {
        let server = Server::web();
        let rule = format!("svc.test:{}", server.port());
        idle(world, &[]);
        let get = format!("{GET} http://{rule}/");
        world.exec("w", &get).exits(6);
        world.cli(&format!("grant w --allow {rule} --uses 2")).ok();
        assert_eq!(world.exec("w", &get).ok(), "hello");
        let streaming = begin(world, &format!("{get}stream"));
        eventually("it streams", || server.requests().len() == 2);
        world.cli(&format!("revoke w {rule}")).ok();
        assert_ne!(finish(streaming).status, 0);

        world.exec("w", &get).exits(6);
        // A client that remembers the address is refused too.
        assert_ne!(world.exec("w", &format!("{get} --resolve {rule}:127.213.0.1")).status, 0);
        let of_rule = ["acknowledged", "cancelled", "grant_revoked", "grant_revoked"]
            .map(|end| format!("{rule} {end}"));
        assert_eq!(endings(world, 5), [&["- unknown_grant".into()], &of_rule[..]].concat());
        assert_eq!(server.accepted(), 2);
    });
}

#[test]
fn another_port_is_refused_with_its_flag_or_waits_for_the_user() {
    once(|world| {
        let server = Server::web();
        let (port, get) = (server.port(), format!("{GET} http://svc.test:{}/", server.port()));
        let ran = world.sh(&[&policy(world, NAMES), "--allow=svc.test"], &get);
        assert_ne!(ran.says(&format!("allow it with --allow svc.test:{port}")).status, 0);

        idle(world, &["--ask"]);
        let client = begin(world, &get);
        eventually("it is asked", || world.cli("pending --json").json()[0]["port"] == port);
        assert_eq!(server.accepted(), 0);
        world.cli(&format!("approve svc.test:{port}")).ok();
        assert_eq!(finish(client).ok(), "hello");
    });
}

#[test]
fn a_granted_address_is_reached_and_no_other_has_a_route() {
    once(|world| {
        let setup = "ip addr add 192.0.2.7/32 dev lo && ip addr add 192.0.2.8/32 dev lo";
        world.write(
            "get",
            format!("for last in 7 8; do {GET} http://192.0.2.$last:8000/README.md; done"),
        );
        let script = "python3 -m http.server 8000 >/dev/null 2>&1 & trap \"kill $!\" EXIT
            until curl -s localhost:8000 >/dev/null; do sleep 0.1; done
            sh get; echo; $IMMURE run --allow 192.0.2.7:8000 -- sh get";
        assert_eq!(
            world.on_private_host(setup, script).exits(7).stdout,
            "A project.\nA project.\n\nA project.\n"
        );
    });
}

#[test]
fn localhost_and_port_lead_to_the_hosts_service() {
    across(&[Who::User], &["crun", "podman", "gvisor"], |world| {
        let server = Server::start("127.0.0.1", None, web);
        let (port, get) = (server.port(), format!("curl -sS localhost:{}", server.port()));
        world.sh(&[], &get).exits(7);
        world.sh(&["--allow=localhost:*"], &get).exits(7).says("name each port");
        for flag in [
            format!("--allow=localhost:{port}"),
            format!("--allow=127.0.0.1:{port}"),
            format!("--port={port}"),
        ] {
            assert_eq!(world.sh(&[&flag], &get).ok(), "hello");
            assert_eq!(receipts(world, "last")[0]["outcome"], "acknowledged");
        }
        assert_eq!(
            world.sh(&[&format!("--port=80=localhost:{port}")], "curl -sS localhost").ok(),
            "hello"
        );

        idle(world, &[&format!("--allow=localhost:{port}")]);
        world.cli("revoke w --all").ok();
        assert_ne!(world.exec("w", &get).status, 0);
        world.cli(&format!("grant w --port {port}")).ok();
        assert_eq!(world.exec("w", &get).ok(), "hello");
    });
}

#[test]
fn a_handshake_for_another_name_never_reaches_the_server() {
    once(|world| {
        let certified = Certified::new(&["svc.test", "other.test"]);
        let server = Server::start("127.0.0.2", Some(&certified), web);
        let port = server.port();
        let fronted = |at: &str| {
            format!(
                "curl -ksS --connect-to other.test:{port}:{at}:{port} https://other.test:{port}/"
            )
        };
        idle(world, &[&format!("--allow=svc.test:{port}")]);
        for route in ["", " --noproxy '*'"] {
            assert_eq!(
                world.exec("w", &format!("curl -ksS https://svc.test:{port}/{route}")).ok(),
                "hello"
            );
            world.exec("w", &(fronted("svc.test") + route)).exits(35);
        }
        endings(world, 4);
        for refused in receipts(world, "w").iter().skip(1).step_by(2) {
            assert!(
                refused["detail"].to_string().contains("another name, other.test")
                    && refused["sent"] == 0,
                "{refused}"
            );
            assert_eq!(refused["refusal"], "grant_op_mismatch");
        }
        assert_eq!(server.requests().len(), 2);
        assert_eq!(world.unconfined(&fronted("127.0.0.2")).ok(), "hello");
    });
}

#[test]
fn the_proxy_variables_can_be_dropped() {
    once(|world| {
        let server = Server::web();
        let flags = [
            policy(world, &format!("{NAMES}proxy_variables = false")),
            format!("--allow=svc.test:{}", server.port()),
        ];
        let script = format!("env | grep -i proxy; curl -sS http://svc.test:{}/", server.port());
        assert_eq!(world.worker(&[&flags[0], &flags[1]], &script).run().ok(), "hello");
    });
}
