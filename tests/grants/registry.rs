//! A private registry of every kind on loopback, with a second host for its downloads.

use std::path::PathBuf;

use base64::Engine;
use serde_json::json;

use crate::server::{Certified, Message, Server, respond};
use crate::support::World;
use crate::{TOKEN, certify, outside};

const OLD: &str = "2020-01-01T00:00:00Z";

pub struct Registry {
    pub index: Server,
    pub files: Server,
    pub url: String,
    root: PathBuf,
}

/// Serves `root`. A file named like the path with `.redirect` holds where that has moved.
fn serve(root: PathBuf, certified: &Certified, is_private: bool) -> Server {
    let basic = format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("me:{TOKEN}")));
    Server::start("127.0.0.2", Some(certified), move |connection, seen| {
        loop {
            let request = Message::read(connection)?;
            seen.requests.lock().unwrap().push(request.clone());
            let path =
                percent_encoding::percent_decode_str(request.second_word()).decode_utf8_lossy();
            let read = |end: &str| std::fs::read(root.join(format!(".{path}{end}")));
            let has_login = request
                .header("authorization")
                .is_some_and(|login| login.ends_with(TOKEN) || login == basic);
            let wants_json =
                request.header("accept").is_some_and(|types| types.contains("pypi.simple.v1+json"));
            let (status, body) =
                match (read(""), read("index.json"), read("index.html"), read(".redirect")) {
                    _ if is_private && !has_login => {
                        ("401 No\r\nWWW-Authenticate: Basic".into(), Vec::new())
                    }
                    (Ok(body), ..) => ("200 OK\r\nContent-Type: application/json".into(), body),
                    (_, Ok(body), ..) if wants_json => {
                        ("200 OK\r\nContent-Type: application/vnd.pypi.simple.v1+json".into(), body)
                    }
                    (_, _, Ok(body), _) => ("200 OK\r\nContent-Type: text/html".into(), body),
                    (.., Ok(to)) => (
                        format!("302 Found\r\nLocation: {}", String::from_utf8_lossy(&to)),
                        Vec::new(),
                    ),
                    _ => ("404 Not Found".into(), Vec::new()),
                };
            respond(
                connection.get_mut(),
                &status,
                if request.line.starts_with("HEAD") { &[] } else { &body },
            )?;
        }
    })
}

impl Registry {
    /// The index is at an address, so that the same URL works outside. Downloads can also be at
    /// `files.test`, which only the relay resolves.
    pub fn start(world: &World) -> Self {
        let (certified, root) =
            (certify(world, &["files.test"]), world.make_dir(world.outside.join("registry")));
        let (index, files) =
            (serve(root.clone(), &certified, true), serve(root.join("files"), &certified, false));
        Self { url: format!("https://{}", index.address), index, files, root }
    }

    pub fn files_url(&self, host: &str) -> String {
        format!("https://{host}:{}", self.files.port())
    }

    fn build(&self, world: &World, files: &[(&str, String)], script: &str) -> String {
        files
            .iter()
            .for_each(|(name, text)| drop(world.write(self.root.join("build").join(name), text)));
        outside(
            world,
            &format!(
                "cd {}/build; mkdir -p ../files; {script}; rm -r ../build",
                self.root.display()
            ),
        )
        .ok()
    }

    /// Versions 1.0.0, which is old, and 2.0.0, which is new. Each prints its number.
    fn versions() -> [(&'static str, String); 2] {
        [("1.0.0", OLD.into()), ("2.0.0", jiff::Timestamp::now().to_string())]
    }

    /// `@corp/greeting`, with its tarballs at the registry.
    pub fn publish_npm(&self, world: &World) {
        let mut package = json!({ "name": "@corp/greeting", "dist-tags": { "latest": "2.0.0" } });
        for (version, time) in Self::versions() {
            let mut manifest = json!({ "name": "@corp/greeting", "version": version });
            let files = [
                ("package/package.json", manifest.to_string()),
                ("package/index.js", format!("console.log('{version}')")),
            ];
            let sum = self.build(world, &files, &format!("tar cz package | tee ../greeting-{version}.tgz | openssl dgst -sha512 -binary | base64 -w0"));
            manifest["dist"] = json!({ "tarball": format!("{}/greeting-{version}.tgz", self.url), "integrity": format!("sha512-{sum}") });
            (package["versions"][version], package["time"][version]) = (manifest, time.into());
        }
        world.write(self.root.join("npm/@corp/greeting"), package.to_string());
        world.write(self.root.join("npm/user"), r#"{"username": "me"}"#);
    }

    /// `greeting` and `pip`, with the wheels at `host`.
    pub fn publish_wheels(&self, world: &World, host: &str) {
        let (mut entries, mut page) = (Vec::new(), String::new());
        for (version, time) in Self::versions() {
            let (info, name) = (
                format!("greeting-{version}.dist-info"),
                format!("greeting-{version}-py3-none-any.whl"),
            );
            let files = [
                ("greeting.py", format!("print('{version}')")),
                (
                    &format!("{info}/METADATA"),
                    format!("Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n"),
                ),
                (
                    &format!("{info}/WHEEL"),
                    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into(),
                ),
                (&format!("{info}/RECORD"), "greeting.py,,\n".into()),
            ];
            let sum = self.build(
                world,
                &files,
                &format!(
                    "python3 -m zipfile -c ../files/{name} *; sha256sum ../files/{name} | cut -c-64"
                ),
            );
            let url = format!("{}/{name}", self.files_url(host));
            page += &format!("<a href=\"{url}#sha256={sum}\">{name}</a>");
            entries.push(json!({ "filename": name, "url": url, "hashes": { "sha256": sum }, "upload-time": time }));
        }
        let index =
            json!({ "meta": { "api-version": "1.0" }, "name": "greeting", "files": entries })
                .to_string();
        world.write(self.root.join("simple/greeting/index.json"), index);
        ["simple/greeting", "simple/pip", "timeless/greeting"]
            .iter()
            .for_each(|dir| drop(world.write(self.root.join(dir).join("index.html"), &page)));
    }

    pub fn publish_crate(&self, world: &World) {
        let manifest = "[package]\nname = 'greeting'\nversion = '1.0.0'\nedition = '2021'\n";
        let files = [
            ("greeting-1.0.0/Cargo.toml", manifest.into()),
            ("greeting-1.0.0/src/lib.rs", "pub const TEXT: &str = \"1.0.0\";".into()),
        ];
        let sum = self.build(
            world,
            &files,
            "tar cz greeting-1.0.0 | tee ../files/greeting-1.0.0.crate | sha256sum | cut -c-64",
        );
        let settings = json!({ "dl": self.files_url("127.0.0.2") + "/{crate}-{version}.crate", "api": self.url, "auth-required": true });
        world.write(self.root.join("cargo/config.json"), settings.to_string());
        world.write(self.root.join("cargo/gr/ee/greeting"), json!({ "name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum }).to_string());
    }

    /// Its archive is behind a redirect to the other host.
    pub fn publish_module(&self, world: &World) {
        let (module, dir) = ("module corp.test/greeting\n", "corp.test/greeting@v1.0.0");
        let files = [
            (&*format!("{dir}/go.mod"), module.into()),
            (&format!("{dir}/greeting.go"), "package greeting\nconst Text = \"1.0.0\"\n".into()),
        ];
        let zip = "import glob, zipfile; z = zipfile.ZipFile('../files/module.zip', 'w'); [z.write(f) for f in glob.glob('*/*/*')]; z.close()";
        self.build(world, &files, &format!("python3 -c \"{zip}\""));
        let moved = self.files_url("127.0.0.2") + "/module.zip";
        for (name, text) in [
            ("list", "v1.0.0\n"),
            ("v1.0.0.info", r#"{"Version": "v1.0.0"}"#),
            ("v1.0.0.mod", module),
            ("v1.0.0.zip.redirect", &moved),
        ] {
            world.write(self.root.join("go/corp.test/greeting/@v").join(name), text);
        }
    }

    /// A parent POM, which Maven fetches with no plugin.
    pub fn publish_pom(&self, world: &World) {
        let pom = "<project><modelVersion>4.0.0</modelVersion><groupId>corp</groupId><artifactId>parent</artifactId><version>1.0.0</version><packaging>pom</packaging></project>";
        world.write(self.root.join("maven/corp/parent/1.0.0/parent-1.0.0.pom"), pom);
    }
}
