//! What the tests need of the machine.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::Run;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Reports a missing prerequisite, and fails unless the caller has said that it expects some.
#[track_caller]
pub fn unproved(why: &str) {
    assert!(
        std::env::var_os("IMMURE_TEST_ALLOW_UNPROVED").is_some(),
        "unproved: {why} (`make test` sets up; IMMURE_TEST_ALLOW_UNPROVED=1 goes on without)"
    );
    say_unproved(why);
}

pub fn say_unproved(why: &str) {
    // Past the harness's capture, which would hide it.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "UNPROVED {test}: {why}");
}

pub fn can_confine() -> bool {
    static CAN: OnceLock<bool> = OnceLock::new();
    let can = *CAN.get_or_init(|| {
        Command::new("unshare")
            .args(["-Urm", "true"])
            .output()
            .is_ok_and(|done| done.status.success())
    });
    if !can {
        unproved("this host gives no user namespace");
    }
    can
}

/// The built executable, at a path that an ordinary user can reach.
pub fn executable() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        let built = Path::new(env!("CARGO_BIN_EXE_immure"));
        if !is_root() || built.ancestors().all(|step| step.metadata().unwrap().mode() & 1 != 0) {
            return built.into();
        }
        let found = built.metadata().unwrap();
        let dir =
            PathBuf::from(format!("/var/tmp/immure-test-bin-{}-{}", found.ino(), found.mtime()));
        if !dir.join("immure").exists() {
            std::fs::create_dir_all(&dir).unwrap();
            // By another process, so that no fork of this one holds it open for writing.
            let staged = dir.join(std::process::id().to_string());
            Command::new("cp").arg(built).arg(&staged).run().ok();
            std::fs::rename(staged, dir.join("immure")).unwrap();
        }
        dir.join("immure")
    })
}

/// One toolroot for every test and both users, with every engine's tools.
pub fn toolroot() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        let usual = || {
            format!("/var/tmp/immure-test-toolroot-{}", rustix::process::geteuid().as_raw()).into()
        };
        let path = std::env::var_os("IMMURE_TEST_TOOLROOT").map_or_else(usual, PathBuf::from);
        let mut set_up = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/toolroot"));
        set_up.arg(executable()).args(["crun", "podman", "conmon", "bwrap", "runsc"]);
        set_up.env("IMMURE_TOOLROOT", &path).run().ok();
        path
    })
}

/// Where `tests/agents/install` put `name`.
pub fn installed(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/agents").join(name);
    if !path.join("pinned").exists() {
        unproved(&format!("run `tests/agents/install {name}`"));
    }
    path.exists().then_some(path)
}

/// A Node of version 22.21 or later: the system's, or else one from conda-forge.
pub fn recent_node() -> Option<PathBuf> {
    let knows = |node: &PathBuf| {
        Command::new(node)
            .args(["--use-env-proxy", "-e", ""])
            .output()
            .is_ok_and(|ran| ran.status.success())
    };
    let own = Path::new("/var/tmp/immure-test-node-24");
    let find = || {
        ["/usr", "/usr/local"]
            .map(Path::new)
            .into_iter()
            .chain([own])
            .map(|dir| dir.join("bin/node"))
            .find(knows)
    };
    let found = find().or_else(|| {
        let install =
            ["create", "-yq", "--override-channels", "-c", "conda-forge", "nodejs=24", "-p"];
        Command::new("micromamba").args(install).arg(own).output().ok().and_then(|_| find())
    });
    if found.is_none() {
        unproved("Node 22.21 or later is needed, or micromamba to install it");
    }
    found
}
