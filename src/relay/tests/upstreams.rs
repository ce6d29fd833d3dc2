//! TLS, addresses, and an upstream proxy.

use std::io::Write;

use super::rig::{MODEL, PROXY, Rig, assert_refused, model, tunnel};
use super::server::{Certified, Message, Server, echo, respond, web};

fn https_policy(name: &str, port: u16) -> String {
    format!(
        "[relay]\nresolve = {{ '{name}' = '127.0.0.2' }}\n\
         [[grant]]\nid = 'model'\nkind = 'http'\nurl = 'https://{name}:{port}'\nallow = ['GET /']\n\
         credential = {{ file = 'DIR/key', header = 'x-api-key' }}"
    )
}

fn trusting(policy: &str, authority: &Certified) -> Rig {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(authority.authority_pem.as_bytes()).unwrap();
    Rig::with(policy, |config| config.settings.ca = Some(file.path().into())).unwrap()
}

#[test]
fn a_credential_goes_only_to_a_server_that_proves_its_name() {
    let certified = Certified::new(&["models.test"]);
    let server = Server::start("127.0.0.2", Some(&certified), web);
    let policy = https_policy("models.test", server.port());
    for distrustful in [
        Rig::new(&policy),
        trusting(&policy, &Certified::new(&["models.test"])),
        trusting(&https_policy("other.test", server.port()), &certified),
    ] {
        let reply = distrustful.ask(MODEL, "GET /");
        assert_eq!(reply.header("immure-outcome").unwrap(), "failed", "{}", reply.text());
    }
    assert!(server.requests().is_empty());

    let rig = trusting(&policy, &certified);
    assert_eq!([(); 2].map(|()| rig.ask(MODEL, "GET /").text()), ["hello"; 2]);
    assert_eq!(server.requests()[1].header("x-api-key").unwrap(), "sk-first-secret");
}

#[test]
fn what_a_grant_needs_of_the_host_is_checked_before_it_is_given() {
    let server = Server::web();
    let from = |source: &str| model(&server, &format!("credential = {{ {source}, header = 'k' }}"));
    for (policy, stderr_tail) in [
        (from("env = 'IMMURE_TEST_UNSET'"), "export IMMURE_TEST_UNSET"),
        (from("file = 'DIR/absent'"), "cannot read the credential"),
        (from("file = 'DIR'"), "not a regular file"),
        ("[relay]\nca = 'DIR/key'".into(), "no certificate"),
    ] {
        let error = Rig::with(&policy, |_| ()).err().unwrap().to_string();
        assert!(error.contains(stderr_tail), "{error}");
    }
    let shared = Rig::with(&from("file = 'DIR/key'"), |config| {
        config.forbidden.push(config.dir.parent().unwrap().into());
    });
    assert!(shared.err().unwrap().to_string().contains("the worker can change"));
}

#[test]
fn ipv6_is_dialled_and_a_mapped_address_is_its_ipv4_one() {
    let v4 = Server::echo();
    let rig = Rig::new(&tunnel("four", v4.address, ""));
    rig.tunnel(format!("[::ffff:127.0.0.2]:{}", v4.port())).echoes("4");
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("unproved: this host has no IPv6 loopback");
    }
    let v6 = Server::start("::1", None, echo);
    rig.grant(&tunnel("six", v6.address, "")).unwrap();
    rig.tunnel(format!("[0:0::1]:{}", v6.port())).echoes("6");
}

#[test]
fn a_wildcard_reaches_this_host_only_when_it_is_private() {
    let server = Server::start("127.0.0.1", None, echo);
    let (port, any) = (server.port(), format!("*:{}", server.port()));
    let rig = Rig::new(&tunnel("any", &any, ""));
    for host in ["localhost", "app.localhost", "127.0.0.1"] {
        let reply = rig.ask(PROXY, &format!("CONNECT {host}:{port}"));
        assert_refused(&reply, "grant_op_mismatch");
        assert!(reply.text().contains(&format!("immure grant w --allow {host}:{port} --private")));
    }
    assert_eq!(server.accepted(), 0);
    rig.grant(&tunnel("inner", &any, "private = true")).unwrap();
    rig.tunnel(format!("app.localhost:{port}")).echoes("in");
}

#[test]
fn an_upstream_proxy_carries_tunnels_and_plain_requests() {
    let proxy = Server::start("127.0.0.2", None, |connection, seen| {
        let request = Message::read(connection)?;
        seen.requests.lock().unwrap().push(request.clone());
        match request.second_word() {
            "docs.test:443" => {
                connection.get_mut().write_all(b"HTTP/1.1 200 Connected\r\n\r\ngreeting")?;
                echo(connection, seen)
            }
            "barred.test:443" => respond(connection.get_mut(), "407 Login", b""),
            _ => respond(connection.get_mut(), "200 OK", b"proxied"),
        }
    });
    let direct = Server::echo();
    let settings =
        format!("[relay]\nproxy = 'http://{}'\nproxy_auth_env = 'CARGO_PKG_NAME'\n", proxy.address);
    let rig =
        Rig::new(&(settings + &tunnel("all", "*.test", "") + &tunnel("near", direct.address, "")));

    let mut tunnelled = rig.tunnel("DOCS.test.:443");
    tunnelled.expect("greeting");
    tunnelled.echoes("through");
    assert_eq!(rig.ask(PROXY, "GET http://docs.test/a?b").text(), "proxied");
    assert!(rig.ask(PROXY, "CONNECT barred.test:443").text().contains("proxy_auth_env"));
    rig.tunnel(direct.address).echoes("loopback stays direct");

    let lines: Vec<_> = proxy.requests().iter().map(|request| request.line.clone()).collect();
    let expected = ["CONNECT docs.test:443", "GET http://docs.test/a?b", "CONNECT barred.test:443"];
    assert_eq!(lines, expected.map(|line| format!("{line} HTTP/1.1")));
    let login = Some("Basic aW1tdXJl".to_owned());
    assert!(proxy.requests().iter().all(|request| request.header("proxy-authorization") == login));
}
