//! A scripted model on loopback. It plays the same steps to any agent, in that agent's dialect.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::dialect::Dialect;

/// One turn of the model.
#[derive(Clone)]
pub enum Step {
    /// Calls the agent's shell tool.
    Shell(String),
    /// Calls the agent's own tool for writing a file.
    Write(PathBuf, &'static str),
    /// Calls a tool of Claude Code or opencode by its name.
    Tool(&'static str, Value),
    /// Has Codex run JavaScript, through which it reaches its tools.
    Script(&'static str),
    Say(&'static str),
    /// Streams text until the connection is cut.
    Ramble,
}

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: String,
}

#[derive(Default)]
struct Shared {
    requests: Mutex<Vec<Request>>,
    rambling: AtomicUsize,
}

pub struct Model {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Model {
    pub fn start(script: Vec<Step>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = Arc::clone(&model.shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (script, shared) = (script.clone(), Arc::clone(&shared));
                thread::spawn(move || answer(&stream, &script, &shared));
            }
        });
        model
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// All that the agent has told the model, its tools' output included.
    pub fn heard(&self) -> String {
        self.requests().into_iter().map(|request| request.body).collect()
    }

    /// How many endless replies are being streamed.
    pub fn rambling(&self) -> usize {
        self.shared.rambling.load(Ordering::SeqCst)
    }
}

fn answer(mut stream: &TcpStream, script: &[Step], shared: &Shared) -> io::Result<()> {
    let request = read_request(&mut BufReader::new(stream))?;
    shared.requests.lock().unwrap().push(request.clone());
    let target = request.head.split(' ').nth(1).unwrap_or_default();
    let mut begin = |status: &str, kind: &str| {
        write!(stream, "HTTP/1.1 {status}\r\ncontent-type: {kind}\r\nconnection: close\r\n\r\n")
    };
    let (Some(dialect), Ok(body)) = (Dialect::of(target), request.body.parse::<Value>()) else {
        return begin("404 Not Found", "application/json");
    };

    // Agents also ask for titles and the like, without their tools.
    let aside =
        Step::Say(r#"{"title": "Test", "complexity_reasoning": "", "complexity_score": 1}"#);
    let turn = dialect.turn(&body);
    let step = turn.map_or(&aside, |turn| script.get(turn).unwrap_or(&Step::Say("No more steps.")));
    let events = dialect.reply(step, &body, turn.unwrap_or(0));
    if target.contains(":generateContent") {
        begin("200 OK", "application/json")?;
        return write!(stream, "{}", events[0]);
    }

    begin("200 OK", "text/event-stream")?;
    let mut send = |event: &Value| match event["type"].as_str() {
        Some(name) => stream.write_all(format!("event: {name}\ndata: {event}\n\n").as_bytes()),
        None => stream.write_all(format!("data: {event}\n\n").as_bytes()),
    };
    events.iter().try_for_each(&mut send)?;
    if let (Step::Ramble, Some(more)) = (step, events.last()) {
        shared.rambling.fetch_add(1, Ordering::SeqCst);
        while send(more).is_ok() {
            thread::sleep(Duration::from_millis(100));
        }
        shared.rambling.fetch_sub(1, Ordering::SeqCst);
    }
    Ok(())
}

fn read_request(reader: &mut impl BufRead) -> io::Result<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let lower = head.to_ascii_lowercase();
    let mut body = Vec::new();
    if lower.contains("\ntransfer-encoding: chunked") {
        loop {
            let mut line = String::new();
            reader.read_line(&mut line)?;
            let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
            reader.by_ref().take(size).read_to_end(&mut body)?;
            reader.read_line(&mut line)?;
            if size == 0 {
                break;
            }
        }
    } else if let Some(size) = lower.lines().find_map(|line| line.strip_prefix("content-length:")) {
        let size = size.trim().parse().map_err(io::Error::other)?;
        reader.by_ref().take(size).read_to_end(&mut body)?;
    }
    Ok(Request { head, body: String::from_utf8_lossy(&body).into() })
}
