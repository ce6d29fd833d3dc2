//! `immure toolroot`, on real packages and on a small tool that the test compiles.

#[macro_use]
extern crate test_attribute;

#[path = "../support/mod.rs"]
mod support;

mod adopt;
mod install;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// An empty toolroot, and a directory for whatever else the test needs.
struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_immure"));
        command.arg("toolroot").args(args.split(' ')).current_dir(self.0.path());
        command.env("IMMURE_TOOLROOT", self.path("toolroot"));
        command
    }

    #[track_caller]
    fn succeeds(&self, args: &str) -> String {
        succeeds(&mut self.command(args))
    }

    #[track_caller]
    fn refuses(&self, args: &str, phrases: &[&str]) {
        refuses(&mut self.command(args), phrases);
    }

    fn provenance(&self) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path("toolroot/provenance.json")).unwrap()).unwrap()
    }
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn refuses(command: &mut Command, phrases: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(125), "{said}");
    for phrase in phrases {
        assert!(said.contains(phrase), "{phrase:?} is not in: {said}");
    }
}

/// Changes one byte, and keeps the size and the modification time.
fn tamper(path: &Path) {
    let modified = fs::metadata(path).unwrap().modified().unwrap();
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
    fs::File::open(path).unwrap().set_modified(modified).unwrap();
}
