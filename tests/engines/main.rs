//! One behaviour suite for every engine, and what is particular to each.

#[macro_use]
extern crate test_attribute;

#[path = "../support/mod.rs"]
mod support;

mod behaviour;
mod choice;
mod endings;
mod landlock;
mod remote;

use std::io::{Read, Write};
use std::net::TcpListener;

use support::{Who, World};

const ENGINES: [&str; 6] = ["crun", "podman", "bwrap", "gvisor", "landlock", "direct"];

fn on_every_engine(test: impl Fn(&World)) {
    support::across(&[Who::User, Who::Root], &ENGINES, test);
}

/// A server that answers each request with `head`, and then holds the connection open if `held`.
/// It is not on 127.0.0.1, which a worker's clients never send to the proxy.
fn server(head: &'static str, held: bool) -> String {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let _ = client.read(&mut [0; 4096]);
                let _ = client.write_all(head.as_bytes());
                while held && client.read(&mut [0; 4096]).is_ok_and(|read| read > 0) {}
            });
        }
    });
    address
}

fn hello_server() -> String {
    server("HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello", false)
}
