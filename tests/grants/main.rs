//! Grants that understand what they carry, with real clients and real servers on loopback.

#[macro_use]
extern crate test_attribute;

mod budgets;
mod forge;
mod git;
mod inspect;
mod mcp;
mod packages;
mod registry;
#[path = "../relay/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use server::Certified;
use support::{Run, World, eventually, installed, signal};

/// What the host has, and the worker must never see.
const TOKEN: &str = "ghp_hostOnly0123456789hostOnly0123456789";

/// Writes a policy outside the checkout, and returns the flag that names it.
fn policy(world: &World, text: &str) -> String {
    format!("--policy={}", world.write(world.outside.join("task.toml"), text).display())
}

/// Each receipt of the last attempt, as its operation and then its refusal or outcome.
fn receipts(world: &World) -> Vec<String> {
    let line = |receipt: &Value| {
        format!(
            "{} {}",
            receipt["operation"].as_str().unwrap(),
            receipt["refusal"].as_str().or(receipt["outcome"].as_str()).unwrap_or("open")
        )
    };
    world.cli("receipts last --json").json_lines().iter().map(line).collect()
}

/// Has the relay find `names` at 127.0.0.2, and trust the certificate that is returned.
fn certify(world: &World, names: &[&str]) -> Certified {
    let certified = Certified::new(&[names, &["127.0.0.2"]].concat());
    let authority = world.write(world.outside.join("ca.pem"), &certified.authority_pem);
    world.write(world.outside.join("server.pem"), &certified.server_pem);
    let names: String =
        names.iter().map(|name| format!("resolve.{name:?} = '127.0.0.2'\n")).collect();
    world.write(
        world.home.join(".config/immure/config.toml"),
        format!("[relay]\nca = {authority:?}\n{names}"),
    );
    certified
}

/// Links programs of a pinned `package` into `~/.local/bin`. False if it is not installed.
fn provide(world: &World, package: &str, programs: &[&str]) -> bool {
    let Some(prefix) = installed(package) else { return false };
    let bin = world.make_dir(world.home.join(".local/bin"));
    programs.iter().for_each(|name| link_or_copy(prefix.join("bin").join(name), bin.join(name)));
    true
}

/// The directory of the pinned Node packages, where the user can read it.
fn node_modules(world: &World) -> Option<PathBuf> {
    let modules = world.make_dir(world.home.join(".local/lib")).join("node_modules");
    link_or_copy(installed("node-tools")?.join("node_modules"), modules.clone());
    Some(modules)
}

fn link_or_copy(from: PathBuf, to: PathBuf) {
    let script = r#"cp -alH "$0" "$1" 2>/dev/null || { rm -rf "$1"; cp -aH "$0" "$1"; }"#;
    Command::new("sh").args(["-c", script]).args([from, to]).run().ok();
}

/// Gives a command the user's own programs, and the token.
fn as_user(world: &World, mut command: Command) -> Command {
    command
        .env("PATH", format!("{}/.local/bin:/usr/bin:/bin:/usr/local/bin", world.home.display()))
        .env("HOST_TOKEN", TOKEN);
    command
}

fn inside(world: &World, flags: &[&str], script: &str) -> support::Ran {
    as_user(world, world.worker(flags, &format!("set -e\n{script}"))).run()
}

fn outside(world: &World, script: &str) -> support::Ran {
    as_user(world, world.command("sh")).args(["-ec", script]).run()
}

/// A server of the user's on the host, which is stopped when this is dropped.
struct Service(Child);

impl Service {
    fn start(world: &World, address: (&str, u16), script: &str) -> Self {
        let mut command = as_user(world, world.command("sh"));
        let service = Self(
            command
                .args(["-ec", script])
                .current_dir(&world.outside)
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("the server listens", || TcpStream::connect(address).is_ok());
        service
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        signal(self.0.id(), rustix::process::Signal::KILL);
        let _ = self.0.wait();
    }
}

/// Waits for the one question under `--ask`, and returns it.
fn question(world: &World) -> Value {
    let mut found = Value::Null;
    eventually("a request is pending", || {
        found = world.cli("pending --json").json()[0].clone();
        !found.is_null()
    });
    found
}
