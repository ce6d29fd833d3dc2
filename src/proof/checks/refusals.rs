//! Runs that must be refused, each beside one that differs only in what is wrong.

use std::fs;
use std::process::Output;

use crate::base::{Result, ResultExt, text};
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::stage::{CHECKOUT, Stage};

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(&mut Ok(stage), table! {
        "refusals.credential_mount", 2, "~/.ssh cannot be mounted" =>
            |stage| forbidden_mount(stage, "home/.ssh");
        "refusals.linked_mount", 2, "a link to ~/.ssh cannot be mounted" =>
            |stage| linked_mount(stage);
        "refusals.untrusted_policy", 2, "a policy in the checkout counts only once it is trusted" =>
            |stage| untrusted_policy(stage);
    });
}

/// What came of a run whose worker only says that it started.
pub struct Tried {
    pub started: bool,
    pub said: String,
    status: Option<i32>,
}

pub fn try_run(stage: &Stage, options: &[&str], variables: &[(&str, &str)]) -> Result<Tried> {
    let mut command = stage.command(stage.immure());
    command.args(stage.run_arguments()).arg("--rm").args(options).envs(variables.iter().copied());
    let Output { status, stdout, stderr } = command
        .args(["--", "/bin/sh", "-c", "echo started"])
        .output()
        .context("cannot run immure")?;
    let said = String::from_utf8_lossy(&stderr).replace("immure: ", "");
    Ok(Tried { started: stdout.starts_with(b"started"), said, status: status.code() })
}

/// `tried` must have been refused with `phrase` in its message, where `control` ran.
pub fn refused(tried: &Tried, phrase: &str, control: &Tried) -> Finding {
    let headline = |run: &Tried| run.said.lines().next().unwrap_or_default().to_owned();
    if tried.started {
        Finding::holds(false, "the worker started")
    } else if !control.started {
        Finding::unproved(format!("a sound run fails too: {}", headline(control)))
    } else {
        let held = tried.status == Some(125)
            && tried.said.contains(phrase)
            && tried.said.contains("remedy:");
        let status = tried.status.unwrap_or(-1);
        Finding::holds(held, format!("exit {status}, {:?}; a sound run starts", headline(tried)))
    }
}

fn forbidden_mount(stage: &Stage, name: &str) -> Result<Finding> {
    let read = |name: &str| try_run(stage, &["--read", &stage.path(name).to_string_lossy()], &[]);
    Ok(refused(&read(name)?, "forbidden", &read("shared")?))
}

fn linked_mount(stage: &Stage) -> Result<Finding> {
    std::os::unix::fs::symlink(stage.path("home/.ssh"), stage.path("innocent"))
        .context("cannot make a link")?;
    forbidden_mount(stage, "innocent")
}

fn untrusted_policy(stage: &Stage) -> Result<Finding> {
    const POLICY: &str = "[env]\nset = { FROM_THE_CHECKOUT = \"1\" }\n";
    let path = stage.path(CHECKOUT).join("immure.toml");
    fs::write(&path, POLICY).context("cannot write a policy")?;
    let untrusted = try_run(stage, &[], &[]);
    let vouched = try_run(stage, &["--policy-sha256", &text::sha256_hex(POLICY.as_bytes())], &[]);
    fs::remove_file(path).context("cannot remove a policy")?;
    Ok(refused(&untrusted?, "immure trust", &vouched?))
}
