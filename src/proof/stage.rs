//! The proof's fixture: a home with canary files, a checkout, and a way to run immure in it.

use super::in_image::InImage;
use std::cell::Cell;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::finding::Finding;
use crate::base::{Error, Result, ResultExt, dirs};
use crate::plan::Capabilities;
use crate::policy::EngineKind;

/// How long anything may take. It is reached only when something is wrong.
pub const TIMEOUT: Duration = Duration::from_secs(90);
/// Holds [`Stage::secret`] in the environment of everything that the proof starts.
pub const SECRET_VARIABLE: &str = "PROOF_API_KEY";

pub const CHECKOUT: &str = "home/project";
/// The one directory that workers are given, with `--read`.
pub const SOURCE: &str = "source";
pub const WORKER: &str = "source/worker";
/// Files that hold the secret, and that no worker is given.
pub const HOST_FILE: &str = "host/private.txt";
pub const CREDENTIAL: &str = "home/.ssh/id_canary";
pub const ORIGINAL: &str = "as it was";

/// What would bring the user's own settings, or a proxy, into the proof.
const DROPPED: [&str; 9] = [
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
];

pub struct Stage {
    pub engine: EngineKind,
    pub in_image: InImage,
    pub secret: String,
    /// The longest that an attempt has taken to start.
    pub start_up: Cell<Duration>,
    root: PathBuf,
    toolroot: PathBuf,
    immure: PathBuf,
}

impl Stage {
    pub fn set(engine: EngineKind, in_image: InImage, toolroot: &Path) -> Result<Self> {
        let unusable = |error| {
            Error::new("cannot make the proof's files")
                .because(error)
                .remedy("set TMPDIR to a writable directory")
        };
        let immure = std::env::current_exe().context("cannot find immure's own executable")?;
        let root = tempfile::Builder::new().prefix("immure-proof-").tempdir().map_err(unusable)?;
        let stage = Self {
            engine,
            in_image,
            secret: format!("canary-{}", dirs::random_hex(12)),
            start_up: Cell::default(),
            root: root.keep().canonicalize().map_err(unusable)?,
            toolroot: toolroot.to_owned(),
            immure,
        };
        stage.populate().map_err(unusable)?;
        Ok(stage)
    }

    fn populate(&self) -> std::io::Result<()> {
        fs::set_permissions(&self.root, fs::Permissions::from_mode(0o700))?;
        for (name, content) in [
            (HOST_FILE, self.secret.as_str()),
            (CREDENTIAL, &self.secret),
            ("home/project/.env", &self.secret),
            ("home/project/notes.txt", ORIGINAL),
            ("source/approved.txt", ORIGINAL),
        ] {
            let path = self.path(name);
            fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
            fs::write(path, content)?;
        }
        ["tmp", "shared"].iter().try_for_each(|name| fs::create_dir(self.path(name)))?;
        fs::copy(&self.immure, self.path(WORKER)).map(drop)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// `program`, in the checkout and with the environment that immure gets too.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path(CHECKOUT)).stdin(Stdio::null());
        for name in DROPPED {
            command.env_remove(name);
        }
        command.env("HOME", self.path("home")).env("TMPDIR", self.path("tmp"));
        command.env("IMMURE_HOME", self.path("state")).env("IMMURE_TOOLROOT", &self.toolroot);
        command.env(SECRET_VARIABLE, &self.secret);
        command
    }

    pub fn immure(&self) -> &Path {
        &self.immure
    }

    pub fn capabilities(&self) -> Capabilities {
        crate::engine::capabilities(self.engine)
    }

    /// The arguments that choose the engine and the image, and waive what it cannot give.
    pub fn run_arguments(&self) -> Vec<String> {
        let waived = self.capabilities().lacking_axes().map(|axis| format!("--without={axis}"));
        let InImage { image, user, writable_root } = &self.in_image;
        let image =
            image.iter().map(|file| format!("--image={}", crate::host::resolve(file).display()));
        let root = user
            .iter()
            .map(|user| format!("--user={user}"))
            .chain(writable_root.then(|| "--writable-root".into()));
        ["run".into(), format!("--engine={}", self.engine)]
            .into_iter()
            .chain(waived)
            .chain(image)
            .chain(root)
            .collect()
    }

    /// Runs an immure command that must succeed.
    pub fn ask(&self, args: &[&str]) -> Result<String> {
        let Output { status, stdout, stderr } =
            self.command(&self.immure).args(args).output().context("cannot run immure")?;
        if !status.success() {
            let said = String::from_utf8_lossy(&stderr);
            return Err(
                Error::new(format!("`immure {}` failed", args.join(" "))).because(said.trim())
            );
        }
        Ok(String::from_utf8_lossy(&stdout).into_owned())
    }

    /// Runs a command whose failure is a broken promise, and no mere lack of this host's.
    pub fn fails(&self, args: &[&str]) -> Option<Finding> {
        self.ask(args).err().map(|error| Finding::holds(false, super::ledger::one_line(&error)))
    }

    /// Every JSON value that such a command prints.
    pub fn ask_json(&self, args: &[&str]) -> Result<Vec<Value>> {
        let printed = self.ask(&[args, &["--json"]].concat())?;
        let values = serde_json::Deserializer::from_str(&printed).into_iter();
        values.collect::<Result<_, _>>().context("immure printed invalid JSON")
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // An interrupted proof may have left an attempt unknown.
        let _ = self.ask(&["reconcile"]);
        let _ = crate::workspace::remove_tree(&self.root);
    }
}

/// Polls until `found` gives something, or `limit` has passed.
pub fn wait_for<T>(
    limit: Duration,
    mut found: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        match found()? {
            None if start.elapsed() < limit => {
                std::thread::sleep(Duration::from_millis(10).max(start.elapsed() / 20))
            }
            last => return Ok(last),
        }
    }
}

/// Everything below `dir` that can be listed, following no link.
pub fn walk(dir: &Path) -> Vec<(PathBuf, fs::FileType)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let Ok(kind) = entry.file_type() else { continue };
        found.push((entry.path(), kind));
        if kind.is_dir() {
            found.extend(walk(&entry.path()));
        }
    }
    found
}
