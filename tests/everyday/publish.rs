use std::net::{TcpListener, TcpStream};

use crate::support::{Run, eventually, free_port, on_each_engine, once};
use crate::support::{Who, across};

#[test]
fn only_a_published_port_shows_on_the_hosts_loopback_and_only_while_the_attempt_lives() {
    on_each_engine(|world| {
        let (shown, private) = (free_port().to_string(), free_port().to_string());
        let serve = |port: &str| format!("python3 -m http.server --bind localhost {port}");
        let id = world
            .detach(&["--publish", &shown], &format!("{} & {}", serve(&private), serve(&shown)));
        let fetch = |port: &str| format!("curl -sf http://localhost:{port}/README.md");
        eventually("both serve inside", || {
            world.exec(&id, &format!("{} && {}", fetch(&shown), fetch(&private))).status == 0
        });

        assert_eq!(world.unconfined(&fetch(&shown)).ok(), "A project.");
        assert!(TcpStream::connect(format!("127.0.0.1:{private}")).is_err());
        // A listener on every address would answer here too.
        assert!(TcpStream::connect(format!("127.0.0.2:{shown}")).is_err());
        world.immure(["stop", &id]).run().ok();
        assert!(TcpStream::connect(format!("127.0.0.1:{shown}")).is_err());
    });
}

#[test]
fn a_port_that_is_taken_is_refused_before_the_worker_starts() {
    once(|world| {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port().to_string();
        let ran = world.sh(&["--publish", &port], "echo started");
        ran.refused(&[&port]);
        assert_eq!(ran.stdout, "");
    });
}

#[test]
fn a_port_is_mapped_picked_or_added_in_mid_run() {
    across(&[Who::User], &["crun", "gvisor"], |world| {
        let mapped = free_port();
        let flags = ["--name", "w", "--publish", &format!("{mapped}:80"), "--publish", "0:80"];
        world.detach(&flags, "python3 -m http.server 80");
        let added = world.cli("grant w --publish 0:80 --json").json();
        let published = world.inspect("w")["published"].clone();
        assert_eq!((&published[0]["port"], &published[2]), (&mapped.into(), &added[0]));
        for port in published.as_array().unwrap() {
            let fetch = format!("curl -sf http://127.0.0.1:{}/README.md", port["port"]);
            eventually("it is served", || world.unconfined(&fetch).stdout == "A project.\n");
        }
        world
            .cli(&format!("grant w --publish 0:81 --publish {mapped}:81"))
            .refused(&["--publish 0:81"]);
        assert_eq!(world.inspect("w")["published"], published);
        world.cli("run --publish 8080:0 -- true").exits(125).says("port 0 cannot be published");
    });
}
