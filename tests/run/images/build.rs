//! An image of the static busybox, as an archive or from a registry on loopback.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Run, World, eventually, free_port};

pub struct Image {
    /// The finished layers, lowest first.
    below: Vec<Vec<u8>>,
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
            below: Vec::new(),
            layer: tar::Builder::new(Vec::new()),
            settings: json!({ "Env": ["PATH=/bin"] }),
        };
        let image = empty
            .file("bin/busybox", &std::fs::read(busybox).unwrap())
            .file("edition", edition.as_bytes());
        "sh cat ls id touch sleep rm mkdir dd grep env chown unshare wget ln head find"
            .split(' ')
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

    /// Starts another layer.
    pub fn layer(mut self) -> Self {
        let done = std::mem::replace(&mut self.layer, tar::Builder::new(Vec::new()));
        self.below.push(done.into_inner().unwrap());
        self
    }

    /// With the users root and dev, who is in the group tools.
    pub fn with_users(self) -> Self {
        self.file("etc/passwd", b"root:x:0:0::/root:/bin/sh\ndev:x:1500:1600::/home/dev:/bin/sh\n")
            .file("etc/group", b"root:x:0:\ntools:x:1600:\n")
            .file("home/dev/.profile", b"of the image")
    }

    /// Writes it as `docker save` would.
    pub fn save(self, world: &World, tags: &[&str]) -> PathBuf {
        let Self { below: layers, settings, .. } = self.layer();
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": settings,
            "history": vec![json!({ "created": "2026-01-01T00:00:00Z" }); layers.len()],
            "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|layer| digest(layer))) },
        });
        let names = Vec::from_iter((0..layers.len()).map(|at| format!("{at}.tar")));
        let manifest = json!([{ "Config": "config.json", "RepoTags": tags, "Layers": names }]);
        let mut archive = tar::Builder::new(Vec::new());
        names.iter().zip(&layers).for_each(|(name, layer)| append(&mut archive, name, layer));
        append(&mut archive, "config.json", config.to_string().as_bytes());
        append(&mut archive, "manifest.json", manifest.to_string().as_bytes());
        world.write(world.outside.join("an image:1,2.tar"), archive.into_inner().unwrap())
    }

    /// Has immure unpack it as `localhost/NAME`.
    pub fn load(self, world: &World, name: &str) -> String {
        let archive = self.save(world, &[&format!("localhost/{name}:latest")]);
        world.immure(["build", "--image"]).arg(archive).run().ok()
    }

    /// Starts a registry that has it as `ADDRESS/tools:latest`.
    pub fn serve(self, world: &World) -> Registry {
        let address = format!("127.0.0.1:{}", free_port());
        let (dir, blobs) =
            (world.make_dir(world.dir.join("registry")), world.make_dir(world.dir.join("blobs")));
        let settings = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}}}}}\nhttp: {{addr: '{address}'}}\n",
            dir.display()
        );
        let mut server = world.command("docker-registry");
        server.arg("serve").arg(world.write(dir.join("config.yml"), settings));
        let server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let registry = Registry { server, address };
        eventually("the registry listens", || TcpStream::connect(&registry.address).is_ok());
        world.command("tar").arg("-xf").arg(self.save(world, &[])).arg("-C").arg(&blobs).run().ok();
        let describe = |kind: &str, name: &str| {
            let bytes = std::fs::read(blobs.join(name)).unwrap();
            let upload = "to=$(curl -fsX POST -o /dev/null -w '%header{location}' $0/v2/tools/blobs/uploads/) && curl -fsT $1 \"$to&digest=$2\"";
            world
                .command("sh")
                .args(["-c", upload, &registry.address])
                .arg(blobs.join(name))
                .arg(digest(&bytes))
                .run()
                .ok();
            json!({ "mediaType": format!("{OCI}.{kind}"), "digest": digest(&bytes), "size": bytes.len() })
        };
        let manifest = json!({ "schemaVersion": 2, "config": describe("config.v1+json", "config.json"), "layers": [describe("layer.v1.tar", "0.tar")] });
        let (kind, url) = (
            format!("Content-Type: {OCI}.manifest.v1+json"),
            format!("{}/v2/tools/manifests/latest", registry.address),
        );
        world
            .command("curl")
            .args(["-fsX", "PUT", "-H", &kind, "-d", &manifest.to_string(), &url])
            .run()
            .ok();
        registry
    }
}

const OCI: &str = "application/vnd.oci.image";

/// The reference registry server, over plain HTTP.
pub struct Registry {
    server: Child,
    pub address: String,
}

impl Registry {
    /// Names it in the user's settings.
    pub fn configure(&self, world: &World) {
        let settings = format!("[[registry]]\nlocation = \"{}\"\ninsecure = true\n", self.address);
        world.write(world.home.join(".config/containers/registries.conf"), settings);
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
