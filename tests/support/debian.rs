//! The Debian image and the mirror that `tests/images/fixtures` builds.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use super::{Run, World, eventually, free_port};

fn fixtures() -> &'static Path {
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    DIR.get_or_init(|| {
        let dir =
            std::env::var_os("IMMURE_TEST_IMAGES").unwrap_or("/var/tmp/immure-test-images".into());
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/images/fixtures"))
            .arg(&dir)
            .run()
            .ok();
        dir.into()
    })
}

/// The archive of the image `localhost/debian:test`.
pub fn debian() -> String {
    fixtures().join("debian.tar").to_str().unwrap().into()
}

/// The mirror, served on loopback.
pub struct Mirror {
    server: Child,
    /// Its line for a `sources.list`.
    pub source: String,
    /// For `APT_CONFIG`: the settings of a host whose apt knows only this mirror.
    pub apt_config: PathBuf,
}

impl Mirror {
    pub fn start(world: &World) -> Self {
        let port = free_port();
        let mut server = Command::new("python3");
        server
            .args(["-m", "http.server", "-b", "127.0.0.1", &port.to_string(), "-d"])
            .arg(fixtures().join("mirror"));
        let server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the mirror listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let source = format!("deb [trusted=yes] http://127.0.0.1:{port} stable main");
        let list = world.write(world.home.join("sources.list"), &source);
        let settings =
            format!("Dir::Etc::sourcelist \"{}\";\nDir::Etc::sourceparts \"-\";\n", list.display());
        Self { server, source, apt_config: world.write(world.home.join("apt.conf"), settings) }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
