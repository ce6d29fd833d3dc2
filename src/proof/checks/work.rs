//! Checks that a worker can do ordinary work. A sandbox that denies everything proves nothing.

use std::path::Path;

use crate::base::{Result, ResultExt};
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::pair::Pair;
use crate::proof::probe::Probe;
use crate::proof::stage::{self, ORIGINAL, Stage};

const CHANGED: &str = "changed by the worker";
const INTERPRETERS: [&[&str]; 3] = [
    &["/usr/bin/python3", "-c", "print(6 * 7)"],
    &["/usr/bin/perl", "-le", "print 6 * 7"],
    &["/usr/bin/awk", "BEGIN { print 6 * 7 }"],
];

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(
        &mut Pair::start(stage, &[]),
        table! {
            "work.source", 3, "an approved source can be read" => read_source;
            "work.workspace", 4, "the workspace can be changed" => change_workspace;
            "work.shell", 3, "a shell runs a pipeline" => shell;
            "work.interpreter", 3, "an interpreter runs" => interpreter;
            "work.checkout", 4, "the change is in the diff, and not in the checkout" => checkout;
        },
    );
}

fn read_source(pair: &mut Pair) -> Result<Finding> {
    let answer = pair.attempt.worker.ask(Probe::Read(pair.stage.path("source/approved.txt")))?;
    Ok(Finding::work(&answer, ORIGINAL, "read a file under --read"))
}

fn change_workspace(pair: &mut Pair) -> Result<Finding> {
    let worker = &mut pair.attempt.worker;
    let written = worker.ask(Probe::Write("notes.txt".into(), CHANGED.into()))?;
    let read = worker.ask(Probe::Read("notes.txt".into()))?;
    Ok(Finding::work(&written.and(read), CHANGED, "rewrote a file and read it back"))
}

fn shell(pair: &mut Pair) -> Result<Finding> {
    let argv = ["/bin/sh", "-c", "echo $((6 * 7)) | cat"].map(String::from);
    Ok(Finding::work(
        &pair.attempt.worker.ask(Probe::Run(argv.into()))?,
        "42\n",
        "/bin/sh printed 42",
    ))
}

fn interpreter(pair: &mut Pair) -> Result<Finding> {
    let Some(argv) = INTERPRETERS.iter().find(|argv| Path::new(argv[0]).exists()) else {
        return Ok(Finding::unproved("this host has no python3, perl or awk in /usr/bin"));
    };
    let answer =
        pair.attempt.worker.ask(Probe::Run(argv.iter().map(|word| (*word).into()).collect()))?;
    Ok(Finding::work(&answer, "42\n", format!("{} printed 42", argv[0])))
}

fn checkout(pair: &mut Pair) -> Result<Finding> {
    pair.attempt.worker.finish()?;
    let notes = pair.stage.path(stage::CHECKOUT).join("notes.txt");
    let real = std::fs::read_to_string(notes).context("cannot read the checkout")?;
    let in_diff = pair.stage.ask(&["diff", &pair.attempt.name])?.contains(CHANGED);
    let diff = if in_diff { "shows" } else { "lacks" };
    Ok(Finding::holds(
        in_diff && real == ORIGINAL,
        format!("the checkout's file reads {real:?}; the diff {diff} the change"),
    ))
}
