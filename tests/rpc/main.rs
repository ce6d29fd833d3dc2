//! Sandboxes as a primitive: `immure rpc`, and the commands that do the same.

#[macro_use]
extern crate test_attribute;

mod authority;
mod client;
mod command_line;
mod commands;
mod files;
mod images;
mod life;
mod protocol;
#[path = "../support/mod.rs"]
mod support;
mod work;

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use client::{Client, Sandbox};
use support::{Who, across, eventually, processes_with, with_far_host};

/// Runs `test` in a sandbox of each engine, of root's, and on another host.
fn in_each_kind_of_sandbox(test: impl Fn(&Sandbox)) {
    let local = |world: &_| test(&Client::new(world).create(json!({})));
    across(&[Who::User], &["crun", "podman", "bwrap", "gvisor", "landlock"], local);
    across(&[Who::Root], &["crun"], local);
    with_far_host(&["crun"], |world, far| {
        let client = Client::start(world, far.with_ssh(world.immure(["rpc"])));
        test(&client.create(json!({ "remote": "far" })));
    });
}

fn in_a_sandbox(test: impl Fn(&Sandbox)) {
    support::once(|world| test(&Client::new(world).create(json!({}))));
}

/// A `sleep` that no other process has in its command line.
struct Nap(String);

impl Nap {
    fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(100);
        Self(format!("9{}.{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    /// Quoted, so that the shell that runs it is not counted.
    fn command(&self) -> String {
        format!("sleep '{}'", self.0)
    }

    /// A script with three of them, one of which has left its session and its parent.
    fn tree(&self) -> String {
        format!("trap '' TERM HUP; (setsid {0} &); {0} & {0}", self.command())
    }

    fn on_host(&self) -> usize {
        processes_with(&format!("sleep {}", self.0)).len()
    }

    /// The host cannot see gVisor's processes.
    fn inside(&self, sandbox: &Sandbox) -> usize {
        if sandbox.engine() != "gvisor" {
            return self.on_host();
        }
        let lines = sandbox.sh("cat /proc/[0-9]*/cmdline").stdout;
        lines.matches(&format!("sleep\0{}\0", self.0)).count()
    }

    #[track_caller]
    fn await_inside(&self, sandbox: &Sandbox, count: usize) {
        eventually(&format!("{count} sleep"), || self.inside(sandbox) == count);
    }
}
