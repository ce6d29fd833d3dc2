//! The user, home, state and checkouts with which everything is measured.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::ValueEnum;
use tempfile::TempDir;

use crate::Options;

const ORDINARY: u32 = 4242;

/// Most users are not root, and root's start takes another path.
pub fn again_as_ordinary_user(options: &Options) -> i32 {
    let dir = scratch(&options.dir);
    let [harness, immure] = ["harness", "immure"].map(|name| dir.path().join(name));
    fs::copy(std::env::current_exe().unwrap(), &harness).unwrap();
    fs::copy(&options.immure, &immure).unwrap();
    std::os::unix::fs::chown(dir.path(), Some(ORDINARY), Some(ORDINARY)).unwrap();
    let mut again = Command::new(harness);
    again.args(
        options.rows.iter().map(|row| row.to_possible_value().unwrap().get_name().to_owned()),
    );
    again.args(options.quick.then_some("--quick")).arg("--immure").arg(immure);
    again.arg("--dir").arg(dir.path()).arg("--peers").arg(&options.peers);
    again.arg("--toolroot").arg(&options.toolroot).arg("--image").arg(&options.image);
    again.uid(ORDINARY).gid(ORDINARY).current_dir("/").status().unwrap().code().unwrap_or(1)
}

fn scratch(within: &Path) -> TempDir {
    tempfile::Builder::new().prefix("immure-bench-").tempdir_in(within).unwrap()
}

pub struct Site {
    quick: bool,
    immure: PathBuf,
    peers: PathBuf,
    toolroot: PathBuf,
    image: PathBuf,
    dir: TempDir,
}

impl Site {
    pub fn new(options: &Options) -> Self {
        let whole = |path: &Path| {
            path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", path.display()))
        };
        Self {
            quick: options.quick,
            immure: whole(&options.immure),
            peers: whole(&options.peers),
            toolroot: whole(&options.toolroot),
            image: whole(&options.image),
            dir: scratch(&whole(&options.dir)),
        }
    }

    /// A count or a size, for a full run and for a quick one.
    pub fn pick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// A new empty directory in the home.
    pub fn directory(&self) -> PathBuf {
        let home = self.dir.path().join("home");
        fs::create_dir_all(&home).unwrap();
        tempfile::Builder::new().prefix("d").tempdir_in(home).unwrap().keep()
    }

    /// A repository with that many committed files under `src`.
    pub fn checkout(&self, files: usize) -> PathBuf {
        let checkout = self.directory();
        fill(&checkout.join("src"), files);
        // The threshold sends the objects straight into a pack, as in a clone.
        let commit = "git init -q && echo node_modules >.gitignore && \
            git -c core.bigFileThreshold=1 add . && \
            git -c gc.auto=0 -c user.name=Bench -c user.email=bench@example.com commit -qm Start";
        output(self.command("sh", &checkout).args(["-c", commit]));
        checkout
    }

    pub fn command(&self, program: impl AsRef<OsStr>, cwd: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(cwd).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", self.dir.path().join("home"));
        command
    }

    pub fn immure(&self, cwd: &Path, args: &[&str]) -> Command {
        let mut command = self.command(&self.immure, cwd);
        command
            .args(args)
            .env("IMMURE_HOME", self.state_of(cwd))
            .env("IMMURE_TOOLROOT", &self.toolroot);
        // With these a host that has systemd is measured with its scope, as its users get it.
        let session = ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];
        command.envs(std::env::vars_os().filter(|(name, _)| session.iter().any(|one| name == one)));
        command
    }

    /// Each checkout has its own, so that no row is slowed by what another left.
    pub fn state_of(&self, checkout: &Path) -> PathBuf {
        self.dir.path().join("state").join(checkout.file_name().unwrap())
    }

    pub fn image(&self) -> &Path {
        &self.image
    }

    pub fn tool(&self, name: &str) -> PathBuf {
        let installed = self.toolroot.join(name).join("bin").join(name);
        if installed.exists() { installed } else { on_path(name) }
    }

    /// The native executable, which spares codex the start of Node by its npm wrapper.
    pub fn codex_sandbox(&self, cwd: &Path) -> Command {
        let mut find = self.command("find", &self.peers);
        let found =
            output(find.arg(&self.peers).args(["-path", "*/vendor/*/bin/codex", "-type", "f"]));
        let mut codex = self.command(found.lines().next().expect("codex is not installed"), cwd);
        codex.args(["sandbox", "--"]);
        codex
    }

    pub fn srt(&self, cwd: &Path, allowed: &[&str]) -> Command {
        let settings = self.directory().join("srt.json");
        let text = serde_json::json!({
            "network": { "allowedDomains": allowed, "deniedDomains": [] },
            "filesystem": { "denyRead": [], "allowWrite": ["."], "denyWrite": [] },
        });
        fs::write(&settings, text.to_string()).unwrap();
        let mut srt = self.command(on_path("node"), cwd);
        srt.arg(self.peers.join("node_modules/.bin/srt")).arg("--settings").arg(settings);
        srt.env("TMPDIR", self.dir.path());
        srt
    }

    pub fn mitmdump(&self, cwd: &Path) -> Command {
        self.command(self.peers.join("mitmproxy/bin/mitmdump"), cwd)
    }

    pub fn describe(&self) -> String {
        let ask = |script: &str| output(self.command("sh", self.dir.path()).args(["-c", script]));
        let version =
            |name| output(self.command(self.tool(name), self.dir.path()).arg("--version"));
        let tools = ["crun", "podman", "bwrap"]
            .map(|name| version(name).lines().next().unwrap().replace(" version", ""));
        format!(
            "{}, {} cores, {}, {}; load average {}\n{}, {}{}",
            ask("sed -n 's/^model name.*: //p' /proc/cpuinfo | sed 1q"),
            ask("nproc"),
            ask("uname -sr"),
            ask("df --output=fstype . | sed 1d"),
            ask("cut -d' ' -f1-3 /proc/loadavg"),
            tools.join(", "),
            fs::read_to_string(self.peers.join("pinned")).unwrap().trim().replace(' ', ", "),
            self.pick("", "\nA quick run: the sizes are not those of the targets."),
        )
    }
}

/// Text files of 0.2 to 8 KiB, 20 to a directory and two levels deep.
pub fn fill(root: &Path, files: usize) {
    for number in 0..files {
        let dir = root.join(format!("{}/{}", number / 1000, number / 20 % 50));
        if number % 20 == 0 {
            fs::create_dir_all(&dir).unwrap();
        }
        let text = format!("export const n{number:06} = {:06};\n", number / 3)
            .repeat(7 + number * 37 % 256);
        fs::write(dir.join(format!("{number}.js")), text).unwrap();
    }
}

fn on_path(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH; `make bench` installs it"))
}

/// A command that fails has measured nothing, so it ends the run.
pub fn output(command: &mut Command) -> String {
    let done = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&done.stderr);
    assert!(done.status.success(), "{command:?}: {}\n{complaint}", done.status);
    String::from_utf8_lossy(&done.stdout).trim().into()
}
