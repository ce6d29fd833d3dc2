//! Each package manager installs a package `greeting` that only the test's own registry has.

use std::path::Path;
use std::process::Command;

use crate::registry::{GREETING, Registry};
use crate::support::{Run, Who, World, across, is_root, on_each_engine, once, unproved};

struct Manager<'a> {
    /// Put before the usual `PATH`.
    bin: &'a Path,
    online: &'a str,
    /// Run on the host, to fill the user's cache.
    warm: &'a str,
    offline: &'a str,
    /// In the home, with the flags that bring it in.
    cache: &'a str,
    flags: &'a [&'a str],
}

impl Manager<'_> {
    fn works(&self, world: &World, registry: &Registry) {
        let path = format!("{}:/usr/bin:/bin:/usr/local/bin", self.bin.display());
        let inside =
            |flags: &[&str], script: &str| world.worker(flags, script).env("PATH", &path).run();
        assert_ne!(
            inside(&[], self.online).says(&format!("--allow {}", registry.address)).status,
            0
        );
        assert!(inside(&["--allow", &registry.address], self.online).ok().ends_with(GREETING));
        assert_ne!(inside(&[], self.offline).status, 0);

        world.command("sh").args(["-c", self.warm]).env("PATH", &path).run().ok();
        let listing = format!("find ~/{} -printf '%p %s %T@\\n' | sort", self.cache);
        let before = world.unconfined(&listing).ok();
        assert!(inside(self.flags, self.offline).ok().ends_with(GREETING));
        assert_eq!(world.cli("receipts --json").ok(), "");
        assert_eq!(world.unconfined(&listing).ok(), before);
    }
}

#[test]
fn cargo_works_online_through_allow_and_offline_from_the_users_cache() {
    // The toolchain that builds these tests may be out of another user's reach.
    across(&[if is_root() { Who::Root } else { Who::User }], &["crun"], |world| {
        let registry = Registry::start(world);
        let (root, url) = (&registry.root, registry.url());
        let manifest = |name: &str| {
            format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n")
        };
        world.write(root.join("greeting-1.0.0/Cargo.toml"), manifest("greeting"));
        world.write(
            root.join("greeting-1.0.0/src/lib.rs"),
            format!("pub const TEXT: &str = {GREETING:?};"),
        );
        let pack = "tar czf greeting.crate greeting-1.0.0 && sha256sum greeting.crate | cut -c-64";
        let sum = world.command("sh").args(["-c", pack]).current_dir(root).run().ok();
        world.write(root.join("config.json"), format!(r#"{{"dl": "{url}/{{crate}}.crate"}}"#));
        let entry = format!(
            r#"{{"name":"greeting","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{sum}"}}"#
        );
        world.write(root.join("gr/ee/greeting"), entry);

        let dependency = "[dependencies]\ngreeting = { version = '1', registry = 'own' }\n";
        world.write("Cargo.toml", manifest("app") + dependency);
        world.write("src/main.rs", "fn main() { println!(\"{}\", greeting::TEXT) }");
        world.write(
            ".cargo/config.toml",
            format!("net.retry = 0\nregistries.own.index = 'sparse+{url}/'"),
        );
        let manager = Manager {
            bin: Path::new(env!("CARGO")).parent().unwrap(),
            online: "cargo run -q",
            warm: "cargo fetch",
            offline: "cargo run -q --offline",
            cache: ".cargo/registry",
            flags: &[],
        };
        manager.works(world, &registry);
    });
}

#[test]
fn npm_works_online_through_allow_and_offline_from_the_users_cache() {
    on_each_engine(|world| {
        let registry = Registry::start(world);
        let (root, url) = (&registry.root, registry.url());
        let identity = r#""name": "greeting", "version": "1.0.0""#;
        world.write(root.join("package/package.json"), format!("{{{identity}}}"));
        world.write(root.join("package/index.js"), format!("console.log({GREETING:?})"));
        world.command("tar").args(["czf", "greeting.tgz", "package"]).current_dir(root).run().ok();
        let version = format!(r#"{{{identity}, "dist": {{"tarball": "{url}/greeting.tgz"}}}}"#);
        world.write(
            root.join("greeting"),
            format!(r#"{{"name": "greeting", "versions": {{"1.0.0": {version}}}}}"#),
        );

        world.write("package.json", r#"{"dependencies": {"greeting": "1"}}"#);
        let settings = format!(
            "registry={url}\naudit=false\nfund=false\nupdate-notifier=false\nfetch-retries=0\n"
        );
        world.write(".npmrc", settings);
        world.unconfined("git add .npmrc").ok();
        let manager = Manager {
            bin: Path::new("/usr/bin"),
            online: "npm install && node -e 'require(\"greeting\")'",
            warm: "npm install && rm -r node_modules",
            offline: "npm install --offline && node -e 'require(\"greeting\")'",
            cache: ".npm/_cacache",
            flags: &["--scratch", "~/.npm/_cacache"],
        };
        manager.works(world, &registry);
    });
}

#[test]
fn pip_works_online_through_allow_and_offline_from_the_users_wheels() {
    once(|world| {
        let registry = Registry::start(world);
        let index = registry.publish_wheel(world);
        let pip = "python3 -m pip --disable-pip-version-check --retries 0";
        let install = |source: &str| {
            format!("{pip} install --target site {source} greeting && python3 site/greeting.py")
        };
        let manager = Manager {
            bin: Path::new("/usr/bin"),
            online: &install(&format!("--index-url {index}")),
            warm: &format!("{pip} download --index-url {index} --dest ~/wheels greeting"),
            offline: &install("--no-index --find-links ~/wheels"),
            cache: "wheels",
            flags: &["--read", "~/wheels"],
        };
        manager.works(world, &registry);
    });
}

#[test]
fn uv_works_online_through_allow_and_offline_from_the_users_cache() {
    let uv = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/agents/uv/bin/uv");
    if !uv.exists() {
        return unproved("run `tests/agents/install uv`");
    }
    on_each_engine(|world| {
        let bin = world.make_dir(world.home.join(".local/bin"));
        Command::new("cp").arg(&uv).arg(&bin).run().ok();
        let registry = Registry::start(world);
        let index = registry.publish_wheel(world);
        let project = format!(
            "[project]\nname = 'app'\nversion = '1'\ndependencies = ['greeting']\n\
             [tool.uv]\npython-downloads = 'never'\nindex = [{{ url = '{index}', default = true }}]\n"
        );
        world.write("pyproject.toml", project);
        let manager = Manager {
            bin: &bin,
            online: "UV_HTTP_RETRIES=0 uv run python -m greeting",
            warm: "uv sync && rm -r .venv",
            offline: "uv run --offline python -m greeting",
            cache: ".cache/uv",
            flags: &["--scratch", "~/.cache/uv"],
        };
        manager.works(world, &registry);
    });
}
