use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Ran, Run, eventually, executable, is_root, toolroot};

/// The ordinary user, when the tests run as root. It has no passwd entry and no subordinate ids.
const ORDINARY: u32 = 4242;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Who {
    Root,
    User,
}

pub struct World {
    pub who: Who,
    pub engine: String,
    /// Holds all of the below.
    pub dir: PathBuf,
    pub home: PathBuf,
    /// In the home: a git repository with one commit of `README.md`.
    pub checkout: PathBuf,
    pub state: PathBuf,
    /// An empty directory of the user's that no worker is given.
    pub outside: PathBuf,
    ordinary_id: u32,
}

impl World {
    pub fn new(who: Who, engine: &str) -> Self {
        Self::with_ordinary_id(who, engine, ORDINARY)
    }

    pub fn with_ordinary_id(who: Who, engine: &str, ordinary_id: u32) -> Self {
        let dir = tempfile::Builder::new()
            .prefix("immure-test-")
            .tempdir()
            .unwrap()
            .keep()
            .canonicalize()
            .unwrap();
        let [home, checkout, state, outside] =
            ["home", "home/project", "state", "outside"].map(|name| dir.join(name));
        let world =
            Self { who, engine: engine.into(), dir, home, checkout, state, outside, ordinary_id };
        world.own(&world.dir);
        fs::set_permissions(&world.dir, fs::Permissions::from_mode(0o700)).unwrap();
        world.make_dir(&world.outside);
        world.write(
            world.home.join(".gitconfig"),
            "[user]\nname = Test User\nemail = user@example.com\n[init]\ndefaultBranch = main\n",
        );
        world.write("README.md", "A project.\n");
        world.unconfined("git init -q --template= && git add . && git commit -qm Start").ok();
        world
    }

    /// The id to run as, where that is not the tests' own.
    pub fn other_id(&self) -> Option<u32> {
        (self.who == Who::User && is_root()).then_some(self.ordinary_id)
    }

    pub fn own(&self, path: &Path) {
        std::os::unix::fs::lchown(path, self.other_id(), self.other_id()).unwrap();
    }

    /// A relative path is in the checkout, here and below.
    pub fn make_dir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.checkout.join(path);
        if !path.exists() {
            self.make_dir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.own(&path);
        }
        path
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.checkout.join(path);
        self.make_dir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.own(&path);
        path
    }

    pub fn write_program(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        // Through a copy by another process, so that no fork of this one holds it open for writing.
        let (draft, path) = (self.write(self.dir.join("draft"), content), self.checkout.join(path));
        self.command("install").arg("-D").arg(draft).arg(&path).run().ok();
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.checkout.join(path)).unwrap()
    }

    /// Any program, as the user, in the checkout, with a cleared environment and no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.checkout).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("LANG", "C.UTF-8")
            .env("HOME", &self.home);
        command
            .env("IMMURE_HOME", &self.state)
            .env("IMMURE_TOOLROOT", toolroot())
            .env("IMMURE_ENGINE", &self.engine);
        command.env("IMMURE", executable());
        if let Some(id) = self.other_id() {
            command.uid(id).gid(id);
        }
        command
    }

    pub fn immure<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Command {
        let mut command = self.command(executable());
        command.args(args);
        command
    }

    /// `immure` with the words of `line`, run to its end.
    pub fn cli(&self, line: &str) -> Ran {
        self.immure(line.split_whitespace()).run()
    }

    /// `immure run FLAGS -- sh -c SCRIPT`, with the waivers that the engine needs.
    pub fn worker(&self, flags: &[&str], script: &str) -> Command {
        let waivers: &[&str] = match self.engine.as_str() {
            "landlock" => &["--without", "process", "--without", "network"],
            "direct" => &["--without", "all"],
            _ => &[],
        };
        self.immure([&["run"], waivers, flags, &["--", "sh", "-c", script]].concat())
    }

    pub fn sh(&self, flags: &[&str], script: &str) -> Ran {
        self.worker(flags, script).run()
    }

    /// The same script without immure: the control for a denial. `$IMMURE` is the executable.
    pub fn unconfined(&self, script: &str) -> Ran {
        self.command("sh").args(["-c", script]).run()
    }

    /// Runs `setup` as root of a new user, mount and network namespace, then `script` as an ordinary
    /// user there.
    pub fn on_private_host(&self, setup: &str, script: &str) -> Ran {
        let mut command = self.command("unshare");
        command.args([
            "--map-user=1000",
            "--map-group=1000",
            "--keep-caps",
            "--mount",
            "--net",
            "sh",
            "-c",
        ]);
        let drop_capabilities = "setpriv --ambient-caps=-all --inh-caps=-all";
        command
            .arg(format!("ip link set lo up && {setup} && exec {drop_capabilities} sh -c \"$0\""))
            .arg(script)
            .run()
    }

    /// Copies a tree to the user.
    pub fn give(&self, from: &Path, to: &Path) {
        Command::new("cp").arg("-rT").args([from, to]).run().ok();
        if let Some(id) = self.other_id() {
            Command::new("chown").args(["-hR", &id.to_string()]).arg(to).run().ok();
        }
    }

    /// Returns the attempt's id.
    #[track_caller]
    pub fn detach(&self, flags: &[&str], script: &str) -> String {
        self.sh(&[&["--detach"], flags].concat(), script).ok()
    }

    pub fn exec(&self, attempt: &str, script: &str) -> Ran {
        self.immure(["exec", attempt, "--", "sh", "-c", script]).run()
    }

    #[track_caller]
    pub fn inspect(&self, attempt: &str) -> Value {
        self.immure(["inspect", attempt, "--json"]).run().json()
    }

    #[track_caller]
    pub fn await_output(&self, attempt: &str, text: &str) {
        eventually(&format!("the worker prints {text:?}"), || {
            self.immure(["logs", attempt]).run().stdout.contains(text)
        });
    }

    pub fn attempt_dir(&self, id: &str) -> PathBuf {
        self.state.join("attempts").join(id)
    }

    /// Every name, mode, link target and byte of the checkout, its git directory included.
    pub fn fingerprint(&self) -> String {
        self.unconfined(
            "find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec sha256sum {} + | sort",
        )
        .ok()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if fs::read_dir(self.state.join("live")).is_ok_and(|mut live| live.next().is_some()) {
            let _ = self.immure(["lockdown", "on"]).current_dir("/").output();
        }
        let remove =
            "rm -rf -- \"$0\" 2>/dev/null || { chmod -R u+rwx -- \"$0\"; rm -rf -- \"$0\"; }";
        let _ = Command::new("sh").args(["-c", remove]).arg(&self.dir).output();
    }
}
