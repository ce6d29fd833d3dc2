//! Everyday clients find the proxy by themselves, and reach only what is granted.

use crate::server::{Certified, Message, Server, respond};
use crate::support::{Run, World, on_each_engine, recent_node};
use crate::{policy, receipts};

/// Runs `script` with `$URL` at a granted server and then at another, both serving a repository.
fn reaches_only_the_granted_server(flags: &[&str], script: &str) {
    on_each_engine(|world| {
        let certified = Certified::new(&["granted.test", "other.test", "127.0.0.2"]);
        let [granted, other] = [(); 2].map(|()| file_server(world, &certified));
        world.write("ca.crt", &certified.authority_pem);
        let policy = policy(
            world,
            "[relay]\nresolve = { 'granted.test' = '127.0.0.2', 'other.test' = '127.0.0.2' }",
        );
        let allow = format!("--allow=granted.test:{}", granted.port());
        let at =
            |host: &str, server: &Server| format!("URL=https://{host}:{}; {script}", server.port());
        let flags = [flags, &[&policy, &allow]].concat();

        assert_eq!(world.sh(&flags, &at("granted.test", &granted)).ok(), "A project.");
        let used = receipts(world, "last");
        assert!(
            !used.is_empty() && used.iter().all(|receipt| receipt["refusal"].is_null()),
            "{used:?}"
        );
        for host in ["other.test", "127.0.0.2"] {
            assert_ne!(world.sh(&flags, &at(host, &other)).says("unknown_grant").status, 0);
        }
        assert_eq!(other.accepted(), 0);
        assert_eq!(world.unconfined(&at("127.0.0.2", &other)).ok(), "A project.");
    });
}

fn file_server(world: &World, certified: &Certified) -> Server {
    world.unconfined("git update-server-info").ok();
    let root = world.checkout.clone();
    Server::start("127.0.0.2", Some(certified), move |connection, _| {
        loop {
            let request = Message::read(connection)?;
            let path = request.second_word().split('?').next().unwrap();
            match std::fs::read(root.join(&path[1..])) {
                Ok(bytes) => respond(connection.get_mut(), "200 OK", &bytes)?,
                Err(_) => respond(connection.get_mut(), "404 Not Found", b"")?,
            }
        }
    })
}

#[test]
fn curl_reaches_only_the_granted_server() {
    reaches_only_the_granted_server(&[], "curl -fsS --cacert ca.crt $URL/README.md");
}

#[test]
fn git_clones_over_https_only_from_the_granted_server() {
    let clone =
        "GIT_SSL_CAINFO=$PWD/ca.crt git clone -q $URL/.git ~/clone && cat ~/clone/README.md";
    reaches_only_the_granted_server(&[], clone);
}

#[test]
fn python_reaches_only_the_granted_server() {
    let get = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())";
    reaches_only_the_granted_server(
        &[],
        &format!("SSL_CERT_FILE=ca.crt python3 -c '{get}' $URL/README.md"),
    );
}

#[test]
fn node_reaches_only_the_granted_server() {
    let Some(node) = recent_node() else { return };
    let prefix = node.ancestors().nth(2).unwrap().to_str().unwrap();
    let flags: &[&str] = if node.starts_with("/usr") { &[] } else { &["--read", prefix] };
    let get = "fetch(process.argv[1]).then(reply => reply.text()).then(console.log)";
    let script = format!("NODE_EXTRA_CA_CERTS=ca.crt {} -e '{get}' $URL/README.md", node.display());
    reaches_only_the_granted_server(flags, &script);
}

#[test]
fn the_workers_own_loopback_stays_direct() {
    on_each_engine(|world| {
        let script = "python3 -m http.server -b 127.0.0.1 8000 2>/dev/null >&2 &
                      curl -fs --retry 60 --retry-connrefused --retry-delay 1 localhost:8000/README.md";
        assert_eq!(world.worker(&[], script).run().ok(), "A project.");
        assert!(receipts(world, "last").is_empty());
    });
}
