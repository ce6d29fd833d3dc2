//! The service behind the proof's grants: an HTTP server on loopback that notes each request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::base::lock;

/// The start of a reply that stays open.
pub const FIRST_CHUNK: &str = "first";
pub const LAST_CHUNK: &str = "0\r\n\r\n";

/// Until [`Server::release`], `/stream` gets only the start of its reply, and `/slow` nothing.
pub struct Server {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    heads: Vec<String>,
    watched: Option<PathBuf>,
    witnessed: String,
    /// Each with the rest of its reply.
    waiting: Vec<(TcpStream, &'static [u8])>,
}

impl State {
    fn witness(&mut self) {
        if let Some(file) = self.watched.take() {
            self.witnessed = std::fs::read_to_string(file).unwrap_or_default();
        }
    }
}

/// The reply to a `POST`, which serves as a model's and as an MCP server's.
const JSON: &str = r#"{"usage": {"input_tokens": 60, "output_tokens": 40}, "result": {"tools": [{"name": "open"}, {"name": "shut"}]}}"#;

pub const WHOLE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\ndone";

impl Server {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Self { address: listener.local_addr()?, state: Arc::default() };
        let state = server.state.clone();
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                lock(&state).witness();
                let state = state.clone();
                std::thread::spawn(move || answer(connection, &state));
            }
        });
        Ok(server)
    }

    /// The requests for `path` that arrived.
    pub fn requests(&self, path: &str) -> Vec<String> {
        let state = lock(&self.state);
        state.heads.iter().filter(|head| head.split(' ').nth(1) == Some(path)).cloned().collect()
    }

    /// Has `file` read when the next connection comes.
    pub fn watch(&self, file: PathBuf) {
        lock(&self.state).watched = Some(file);
    }

    pub fn witnessed(&self) -> String {
        lock(&self.state).witnessed.clone()
    }

    pub fn release(&self) {
        for (mut connection, rest) in lock(&self.state).waiting.drain(..) {
            let _ = connection.write_all(rest);
        }
    }
}

fn answer(mut connection: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(&connection);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let mut head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let length = head
        .to_lowercase()
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut head)?;
    let mut state = lock(state);
    state.heads.push(head.clone());
    if head.starts_with("GET /slow") {
        state.waiting.push((connection, WHOLE));
    } else if head.starts_with("GET /stream") {
        let start = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        write!(connection, "{start}{:x}\r\n{FIRST_CHUNK}\r\n", FIRST_CHUNK.len())?;
        state.waiting.push((connection, LAST_CHUNK.as_bytes()));
    } else if head.starts_with("POST ") {
        write!(
            connection,
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{JSON}",
            JSON.len()
        )?;
    } else {
        connection.write_all(WHOLE)?;
    }
    Ok(())
}

/// A resolver on loopback that answers every query with "no such name".
pub fn start_resolver() -> io::Result<SocketAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = socket.local_addr()?;
    std::thread::spawn(move || {
        let mut message = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut message) {
            message[2..4].copy_from_slice(&[0x81, 0x83]);
            let _ = socket.send_to(&message[..length], client);
        }
    });
    Ok(address)
}
