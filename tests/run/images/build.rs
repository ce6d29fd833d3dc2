//! A one-layer image of the static busybox, as an archive or from a registry on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Run, World};

pub struct Image {
    layer: tar::Builder<Vec<u8>>,
    pub settings: Value,
}

fn append(archive: &mut tar::Builder<Vec<u8>>, path: &str, bytes: &[u8]) {
    let mut header = header(tar::EntryType::Regular, bytes.len());
    archive.append_data(&mut header, path, bytes).unwrap();
}

fn header(kind: tar::EntryType, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

fn digest(bytes: &[u8]) -> String {
    let hex: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{hex}")
}

impl Image {
    /// `/edition` holds `edition`.
    pub fn busybox(edition: &str) -> Self {
        let busybox = Command::new("sh").args(["-c", "command -v busybox"]).run().ok();
        let empty = Self {
            layer: tar::Builder::new(Vec::new()),
            settings: json!({ "Env": ["PATH=/bin"] }),
        };
        let image = empty
            .file("bin/busybox", &std::fs::read(busybox).unwrap())
            .file("edition", edition.as_bytes());
        (["sh", "cat", "ls", "id", "touch", "sleep"].iter())
            .fold(image, |image, applet| image.link(&format!("bin/{applet}"), "busybox"))
    }

    pub fn file(mut self, path: &str, bytes: &[u8]) -> Self {
        append(&mut self.layer, path, bytes);
        self
    }

    pub fn link(mut self, path: &str, target: &str) -> Self {
        self.layer.append_link(&mut header(tar::EntryType::Symlink, 0), path, target).unwrap();
        self
    }

    /// The layer and the configuration.
    fn blobs(self) -> [Vec<u8>; 2] {
        let layer = self.layer.into_inner().unwrap();
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": self.settings,
            "rootfs": { "type": "layers", "diff_ids": [digest(&layer)] },
        });
        [layer, config.to_string().into()]
    }

    /// Writes it as `docker save` would.
    pub fn save(self, world: &World, tags: &[&str]) -> PathBuf {
        let [layer, config] = self.blobs();
        let manifest =
            json!([{ "Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"] }]);
        let mut archive = tar::Builder::new(Vec::new());
        append(&mut archive, "layer.tar", &layer);
        append(&mut archive, "config.json", &config);
        append(&mut archive, "manifest.json", manifest.to_string().as_bytes());
        world.write(world.outside.join("an image:1,2.tar"), archive.into_inner().unwrap())
    }

    /// Serves it over plain HTTP as `ADDRESS/tools:latest`, and returns the address.
    pub fn serve(self) -> String {
        const OCI: &str = "application/vnd.oci.image";
        let [layer, config] = self.blobs();
        let describe = |kind: &str, blob: &[u8]| json!({ "mediaType": format!("{OCI}.{kind}"), "digest": digest(blob), "size": blob.len() });
        let manifest = json!({
            "schemaVersion": 2,
            "config": describe("config.v1+json", &config),
            "layers": [describe("layer.v1.tar", &layer)],
        });
        let blob = |bytes: Vec<u8>| (format!("/v2/tools/blobs/{}", digest(&bytes)), bytes);
        let manifest = ("/v2/tools/manifests/latest".into(), manifest.to_string().into());
        let pages = [("/v2/".into(), Vec::new()), manifest, blob(config), blob(layer)];
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let mut reader = BufReader::new(&client);
                // podman tries TLS first, whose greeting has no end of line to wait for.
                let is_http = reader.fill_buf().is_ok_and(|start| start.starts_with(b"G"));
                let lines = reader.lines().take(if is_http { 99 } else { 0 }).map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head.first().and_then(|line| line.split(' ').nth(1));
                let page = pages.iter().find(|(known, _)| Some(known.as_str()) == path);
                let (status, body) = page.map_or((404, &[][..]), |(_, body)| (200, body));
                let head = format!(
                    "HTTP/1.1 {status} -\r\nContent-Type: {OCI}.manifest.v1+json\r\n\
                     Content-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                let _ = client.write_all(&[head.as_bytes(), body].concat());
            }
        });
        address
    }
}
