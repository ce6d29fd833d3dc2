//! Servers with one fixed reply.

use std::io::{Read, Write};
use std::net::TcpListener;

/// A server that answers each request with `head`, and then holds the connection open if `held`.
/// It is not on 127.0.0.1, which a worker's clients never send to the proxy.
pub fn server(head: &'static str, held: bool) -> String {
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

pub fn hello_server() -> String {
    server("HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello", false)
}
