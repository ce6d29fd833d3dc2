//! What HTTP, TCP and TLS ask of a proxy.

use std::io::Write;
use std::net::Shutdown;

use super::rig::{MODEL, Rig, model};
use super::server::{Certified, Message, Server, eventually, respond, web};
use crate::record::OperationOutcome::Acknowledged;

#[test]
fn a_client_that_shuts_its_sending_side_still_gets_a_slow_reply() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    let mut client = rig.begin(MODEL, "GET /hold");
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    eventually("the request arrives", || server.requests().len() == 1);
    server.release();
    assert_eq!(client.reply().text(), "hello");
    assert_eq!(rig.outcomes(1), [Acknowledged]);
}

#[test]
fn an_error_that_comes_before_the_body_is_read_reaches_the_client() {
    let server = Server::start("127.0.0.2", None, |connection, _| {
        Message::read_head(connection)?;
        respond(connection.get_mut(), "413 Too Large", b"no")
    });
    let rig = Rig::new(&model(&server, ""));
    for _ in 0..5 {
        assert_eq!(rig.post("/", "", vec![0; 20 << 20]).reply().second_word(), "413");
    }
}

#[test]
fn an_upstream_socket_has_keep_alive() {
    let server = Server::web();
    let rig = Rig::new(&model(&server, ""));
    let _client = rig.begin(MODEL, "GET /hold");
    let to_server = format!("0200007F:{:04X}", server.port());
    eventually("the socket's keep-alive timer runs", || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        sockets
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()))
            .any(|fields| fields[2] == to_server && fields[5].starts_with("02:"))
    });
    server.release();
}

#[test]
fn a_self_signed_certificate_is_trusted_for_its_own_name_and_dates_alone() {
    let status = |served: &Certified, trusted: &Certified, name: &str| {
        let (server, mut file) = (
            Server::start("127.0.0.2", Some(served), web),
            tempfile::NamedTempFile::new().unwrap(),
        );
        file.write_all(trusted.authority_pem.as_bytes()).unwrap();
        let grant = model(&server, "").replace("http://127.0.0.2", &format!("https://{name}"));
        let rig = Rig::new(&format!(
            "{grant}[relay]\nca = {:?}\nresolve.{name} = '127.0.0.2'",
            file.path()
        ));
        rig.ask(MODEL, "GET /").second_word().to_owned()
    };
    let [own, other, expired] = [4000, 4000, 2001].map(|year| Certified::self_signed("own", year));
    assert_eq!(status(&own, &own, "own"), "200");
    assert_eq!(
        [
            status(&own, &own, "another"),
            status(&other, &own, "own"),
            status(&expired, &expired, "own")
        ],
        ["502"; 3]
    );
}

#[test]
fn a_redaction_is_counted_and_a_key_that_is_a_word_is_left_alone() {
    let server = Server::web();
    for (key, shown, redactions) in [
        ("sk-first-secret", "***************", 1),
        ("placeholder", "placeholder", 0),
        ("ANYTHING", "ANYTHING", 0),
        ("aBcDeFgH", "********", 1),
    ] {
        let grant = model(&server, "credential = { file = 'DIR/key', header = 'x-api-key' }");
        let rig = Rig::with(&grant, |config| {
            std::fs::write(config.dir.with_file_name("key"), key).unwrap()
        })
        .unwrap();
        assert_eq!(rig.post("/mirror", "", key).reply().text(), shown);
        assert_eq!(rig.receipts(1)[0].redactions, redactions);
        assert_eq!(rig.shutdown().lines().len() as u64, redactions);
    }
}
