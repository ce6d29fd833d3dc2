//! The relay as a user and a confined worker meet it.

#[macro_use]
extern crate test_attribute;

mod approval;
mod clients;
mod commands;
mod company;
mod crashes;
mod credentials;
mod diagnostics;
mod direct;
mod floods;
mod forks;
mod grants;
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::process::{Child, Stdio};

use serde_json::Value;
use server::Server;
use support::{Ran, World};

/// Writes a policy outside the checkout, and returns the flag that names it.
fn policy(world: &World, text: &str) -> String {
    format!("--policy={}", world.write(world.outside.join("task.toml"), text).display())
}

/// Starts an idle attempt named `w`, and returns its id.
fn start(world: &World, text: &str) -> String {
    world.detach(&["--name", "w", &policy(world, text)], "exec sleep 600")
}

/// An `http` grant for GET and POST, whose URL is in the variable named like it in upper case.
fn http(id: &str, server: &Server, more: &str) -> String {
    format!(
        "[[grant]]\nid = '{id}'\nkind = 'http'\nurl = 'http://{}'\nurl_env = '{}'\n\
         allow = ['GET /**', 'POST /**']\n{more}\n",
        server.address,
        id.to_uppercase()
    )
}

/// An `exec` grant that runs `script` with the directory outside as `$0` and `text` as `$1`.
fn exec(world: &World, id: &str, script: &str, more: &str) -> String {
    format!(
        "[[grant]]\nid = '{id}'\nkind = 'exec'\nargv = ['sh', '-c', '''{script}''', '{}', '{{text}}']\n\
         params = {{ text = '[^!]*' }}\n{more}\n",
        world.outside.display()
    )
}

/// Starts `script` in the attempt `w`.
fn begin(world: &World, script: &str) -> Child {
    let mut command = world.immure(["exec", "w", "--", "sh", "-c", script]);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

fn receipts(world: &World, attempt: &str) -> Vec<Value> {
    world.cli(&format!("receipts {attempt} --json")).json_lines()
}

/// Each receipt of `w` as `GRANT REFUSAL` or `GRANT OUTCOME`, once `count` have ended.
fn endings(world: &World, count: usize) -> Vec<String> {
    let mut endings = Vec::new();
    support::eventually(&format!("{count} receipts have ended"), || {
        let ending = |receipt: &Value| {
            let word = receipt["refusal"].as_str().or(receipt["outcome"].as_str())?;
            Some(format!("{} {word}", receipt["grant"].as_str().unwrap_or("-")))
        };
        endings = receipts(world, "w").iter().filter_map(ending).collect();
        endings.len() >= count
    });
    endings
}
