//! A package registry on loopback: a directory served over HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use crate::support::World;

pub struct Registry {
    pub root: PathBuf,
    /// As `--allow` takes it.
    pub address: String,
}

impl Registry {
    pub fn start(world: &World) -> Self {
        // Not 127.0.0.1, which is the worker's own and so never goes to the proxy.
        let listener = TcpListener::bind("127.0.0.2:0").unwrap();
        let root = world.make_dir(world.outside.join("registry"));
        let registry =
            Self { root: root.clone(), address: listener.local_addr().unwrap().to_string() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let root = root.clone();
                std::thread::spawn(move || serve(&stream, &root));
            }
        });
        registry
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

fn serve(mut stream: &TcpStream, root: &Path) -> Option<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let mut words = head.first()?.split(' ');
    let (method, target) = (words.next()?, words.next()?);
    let (file, kind) = match target.ends_with('/') {
        true => (format!(".{target}index.html"), "text/html"),
        false => (format!(".{target}"), "application/octet-stream"),
    };
    let body = std::fs::read(root.join(file));
    let status = if body.is_ok() { "200 OK" } else { "404 Not Found" };
    let body = body.unwrap_or_default();
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {}\r\n\
         cache-control: max-age=3600\r\nconnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { &body }].concat()).ok()
}
