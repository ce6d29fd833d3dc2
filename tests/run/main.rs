//! `immure run` and the commands around it, on the real crun and podman.

#[macro_use]
extern crate test_attribute;

#[path = "../support/mod.rs"]
mod support;

mod debug;
mod demo;
mod endings;
mod gate;
mod hints;
mod hosts;
mod housekeeping;
mod images;
mod limits;
mod live;
mod messages;
mod mounts;
mod reach;
mod refusals;
mod spec;
mod system;
mod work;

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use support::{Ran, World};

/// A worker that says when it runs, and then stays.
const IDLE: &str = "echo ready; exec sleep 600";

/// A command that the test has started, killed if the test ends first.
struct Background {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Background {
    /// Returns once it has printed the line `ready`.
    #[track_caller]
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut started = Self { child, stdout };
        match started.line().as_str() {
            "ready" => started,
            "" => panic!("it never got ready: {:?}", started.finish()),
            other => panic!("it printed {other:?}"),
        }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    fn signal(&self, signal: Signal) {
        support::signal(self.pid(), signal);
    }

    fn lives(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    fn finish(mut self) -> Ran {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        self.stdout.read_to_end(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_end(&mut stderr).unwrap();
        std::process::Output { status: self.child.wait().unwrap(), stdout, stderr }.into()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A shell command that runs `program` in Python.
fn python(program: &str) -> String {
    format!("python3 - <<'PYTHON'\n{program}\nPYTHON\n")
}

fn text(path: &std::path::Path) -> &str {
    path.to_str().unwrap()
}

/// The evidence of an attempt that ended as `kind` and left no process.
#[track_caller]
fn settled_as(world: &World, attempt: &str, kind: &str) -> Value {
    let evidence = world.inspect(attempt);
    assert_eq!(evidence["state"], "settled", "{evidence}");
    assert_eq!(evidence["outcome"]["kind"], kind, "{evidence}");
    assert_eq!(evidence["settlement"]["survivors"], serde_json::json!([]));
    evidence
}

/// Kills the supervisor of a detached attempt.
fn orphan(world: &World, attempt: &str) {
    support::signal(world.inspect(attempt)["supervisor"]["pid"].as_i64().unwrap(), Signal::KILL);
    support::eventually("it reads unknown", || world.inspect(attempt)["state"] == "unknown");
}

/// The ids that `ps FLAGS` lists.
fn listed(world: &World, flags: &str) -> Vec<String> {
    let rows = world.cli(&format!("ps --json {flags}")).json();
    rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn assert_nothing_is_left(world: &World) {
    for place in ["attempts", "workspaces", "homes", "live", "done"] {
        let left: Vec<_> =
            std::fs::read_dir(world.state.join(place)).into_iter().flatten().collect();
        assert!(left.is_empty(), "{left:?}");
    }
    assert_eq!(support::processes_with(text(&world.dir)), [0; 0]);
}

/// Where the tests' toolroot has `tool`.
fn real_tool(tool: &str) -> PathBuf {
    let provenance = std::fs::read(support::toolroot().join("provenance.json")).unwrap();
    let provenance: Value = serde_json::from_slice(&provenance).unwrap();
    provenance["tools"][tool]["path"].as_str().unwrap().into()
}
