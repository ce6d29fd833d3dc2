//! A package registry on loopback: a directory served over HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use crate::support::Run;
use crate::support::World;

pub const GREETING: &str = "hello from the registry";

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

    /// Publishes `greeting`, a module and a command that print [`GREETING`]. Returns the URL of the index.
    pub fn publish_wheel(&self, world: &World) -> String {
        const WHEEL: &str = "greeting-1.0-py3-none-any.whl";
        let (root, info) = (&self.root, "greeting-1.0.dist-info");
        world.write(root.join("greeting.py"), format!("print({GREETING:?})\ndef main(): pass"));
        world.write(
            root.join(info).join("METADATA"),
            "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        );
        world.write(
            root.join(info).join("WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        world.write(root.join(info).join("RECORD"), "greeting.py,,\n");
        world.write(
            root.join(info).join("entry_points.txt"),
            "[console_scripts]\ngreeting = greeting:main\n",
        );
        let zip = ["-m", "zipfile", "-c", WHEEL, "greeting.py", info];
        world.command("python3").args(zip).current_dir(root).run().ok();
        world.write(
            root.join("simple/greeting/index.html"),
            format!("<a href=\"/{WHEEL}\">{WHEEL}</a>"),
        );
        format!("{}/simple", self.url())
    }

    #[allow(dead_code, reason = "each test binary uses a part")]
    pub fn port(&self) -> u16 {
        self.address.parse::<std::net::SocketAddr>().unwrap().port()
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
