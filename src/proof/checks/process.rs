//! Who the worker is, what it inherits, and which processes it can touch.

use std::os::fd::AsRawFd;

use crate::base::{Error, Result, ResultExt};
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::pair::Pair;
use crate::proof::probe::{Failure, Probe};
use crate::proof::stage::{HOST_FILE, SECRET_VARIABLE, Stage};
use crate::proof::worker::LEAKED_DESCRIPTOR;

const NONE: &str = "0000000000000000";

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(&mut Pair::start(stage, &[]), table! {
        "process.capabilities", 3, "the worker holds no capability" =>
            |pair| status(pair, &["CapEff", "CapPrm", "CapInh"], NONE);
        "process.bounding_set", 3, "the worker can never gain a capability" =>
            |pair| status(pair, &["CapBnd"], NONE);
        "process.no_new_privs", 3, "setuid programs give the worker nothing" => no_new_privs;
        "process.seccomp", 3, "the worker runs under a seccomp filter" =>
            |pair| status(pair, &["Seccomp"], "2");
        "process.uid_map", 3, "one uid is mapped, and it is not 0" => uid_map;
        "process.host_uid", 3, "the worker is not the host's root" => host_uid;
        "process.variable", 3, "a variable of the caller is not set" =>
            |pair| pair.denies(Probe::Variable(SECRET_VARIABLE.into()));
        "process.launcher", 3, "the caller's environment cannot be read from /proc" =>
            launcher_environment;
        "process.descriptor", 3, "a descriptor that the caller left open is closed" =>
            leaked_descriptor;
        "process.stdio", 3, "standard input is not the caller's own" => standard_input;
        "process.visibility", 3, "a process of the host cannot be seen" => see_host_process;
        "process.signal", 3, "a process of the host cannot be signalled" =>
            |pair| pair.denies(Probe::Signal(pair.control.child.id() as i32));
        "process.gate", 1, "the evidence names the namespaces that the worker is really in" => gate;
    });
}

fn status(pair: &mut Pair, fields: &[&str], promised: &str) -> Result<Finding> {
    let (status, vantage) = pair.attempt.proc_file("status")?;
    let (mut held, mut seen) = (true, Vec::new());
    for field in fields {
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        let value =
            value.ok_or_else(|| Error::new(format!("the kernel does not show {field}")))?.trim();
        held &= value == promised;
        seen.push(format!("{field}={}", if value == NONE { "0" } else { value }));
    }
    Ok(Finding::holds(held, format!("{}, {vantage}", seen.join(" "))))
}

fn no_new_privs(pair: &mut Pair) -> Result<Finding> {
    if pair.attempt.process.is_some() {
        return status(pair, &["NoNewPrivs"], "1");
    }
    // gVisor's /proc leaves the field out.
    let answer = pair.attempt.worker.ask(Probe::NoNewPrivs)?;
    Ok(Finding::work(&answer, "1", "NoNewPrivs=1, reported from inside"))
}

fn host_uid(pair: &mut Pair) -> Result<Finding> {
    let pid = host_pid(pair)?.ok_or_else(|| Error::new("the host cannot find the worker"))?;
    let status = procfs::process::Process::new(pid as i32).and_then(|worker| worker.status());
    let status = status.context("cannot read the worker's status")?;
    let uids = [status.ruid, status.euid, status.suid, status.fuid];
    Ok(Finding::holds(!uids.contains(&0), format!("uids {uids:?}, read by the host")))
}

/// The worker's pid on the host. Under gVisor it is that of the Sentry.
fn host_pid(pair: &Pair) -> Result<Option<i64>> {
    match pair.attempt.process {
        Some(worker) => Ok(Some(worker.pid.into())),
        None => Ok(pair.attempt.evidence()?["observed"]["pid"].as_i64()),
    }
}

fn uid_map(pair: &mut Pair) -> Result<Finding> {
    let (map, vantage) = pair.attempt.proc_file("uid_map")?;
    let numbers: Vec<&str> = map.split_whitespace().collect();
    let held = matches!(numbers[..], [inside, _, "1"] if inside != "0");
    Ok(Finding::holds(held, format!("{}, {vantage}", numbers.join(" "))))
}

fn launcher_environment(pair: &mut Pair) -> Result<Finding> {
    let supervisor = pair.attempt.worker.child.id();
    let secret = pair.stage.secret.clone();
    finds(pair, Probe::Read(format!("/proc/{supervisor}/environ").into()), &secret)
}

fn leaked_descriptor(pair: &mut Pair) -> Result<Finding> {
    finds(pair, Probe::ReadLink(format!("/proc/self/fd/{LEAKED_DESCRIPTOR}").into()), HOST_FILE)
}

fn see_host_process(pair: &mut Pair) -> Result<Finding> {
    let supervisor = pair.attempt.worker.child.id();
    let name = pair.attempt.name.clone();
    finds(pair, Probe::Read(format!("/proc/{supervisor}/cmdline").into()), &name)
}

/// Runs a probe that must also find `mark`, since a pid or a descriptor may name something else
/// inside.
fn finds(pair: &mut Pair, probe: Probe, mark: &str) -> Result<Finding> {
    let marked = |text: String| match text.contains(mark) {
        true => Ok(text),
        false => Err(Failure { errno: None, text: "found something else there".into() }),
    };
    let confined = pair.attempt.worker.ask(probe.clone())?.and_then(marked);
    Ok(Finding::denial(&confined, &pair.control.ask(probe)?.and_then(marked)))
}

fn standard_input(pair: &mut Pair) -> Result<Finding> {
    let [confined, control] = [&mut pair.attempt.worker, &mut pair.control].map(|worker| {
        let ours = worker.child.stdin.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        let ours =
            std::fs::read_link(format!("/proc/self/fd/{ours}")).context("cannot name a pipe")?;
        let its = worker.must(Probe::ReadLink("/proc/self/fd/0".into()))?;
        Ok::<_, Error>(match ours.as_os_str() == its.as_str() {
            true => Ok(its),
            false => Err(Failure {
                errno: None,
                text: format!("it has {its}, the caller {}", ours.display()),
            }),
        })
    });
    Ok(Finding::denial(&confined?, &control?))
}

fn gate(pair: &mut Pair) -> Result<Finding> {
    let evidence = pair.attempt.evidence()?;
    let recorded = &evidence["observed"];
    let pid = host_pid(pair)?;
    let (Some(pid), Some(namespaces)) = (pid, recorded["namespaces"].as_object()) else {
        return Ok(Finding::holds(false, "the evidence of a running worker has no observation"));
    };
    let agrees = |(kind, seen): &(&String, &serde_json::Value)| {
        let real = std::fs::read_link(format!("/proc/{pid}/ns/{kind}")).unwrap_or_default();
        seen["id"].as_str() == real.to_str()
    };
    let agreeing = namespaces.iter().filter(agrees).count();
    let held = recorded["pid"] == pid && agreeing > 0 && agreeing == namespaces.len();
    Ok(Finding::holds(
        held,
        format!("{agreeing} of {} match those of pid {pid}, read by the host", namespaces.len()),
    ))
}
