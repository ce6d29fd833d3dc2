//! Memory, pids and CPU. All but the last two need systemd and cgroup v2.

use std::fs;
use std::time::Duration;

use super::refusals::{refused, try_run};
use crate::base::{Context, Error, Result, ResultExt};
use crate::plan::Isolation;
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::pair::Pair;
use crate::proof::probe::Probe;
use crate::proof::stage::Stage;
use crate::sandbox::local::systemd::Systemd;

const FLOOD: u32 = 32;

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(&mut in_scope(stage, "--pids=8"), table! {
        "limits.cgroup_pids", 1, "--pids 8 is the cgroup's pids.max, seen from inside" => pids_max;
        "limits.cgroup_fork_flood", 2, "the cgroup stops a fork flood" => fork_flood;
    });
    ledger.run(&mut in_scope(stage, "--memory=96MiB"), table! {
        "limits.cgroup_memory", 2, "a worker that exceeds --memory ends as out_of_memory" => memory;
    });
    ledger.run(
        &mut in_scope(stage, "--cpus=0.5"),
        table! {
            "limits.cgroup_cpu", 2, "--cpus throttles a busy worker" => cpu;
        },
    );
    ledger.run(&mut Ok(stage), table! {
        "limits.no_fallback", 2, "without systemd a named limit is refused, never left to cgroupfs" =>
            |stage| refuses_limit(stage, &["--memory=1GiB"], "cgroupfs");
    });
    if stage.capabilities().isolation == Isolation::OwnKernel {
        return ledger.run(&mut Ok(stage), table! {
            "limits.rlimit_refused", 2, "an rlimit that gVisor would ignore is refused" =>
                |stage| refuses_limit(stage, &["--pids=8", "--limits=rlimit"], "cannot give --pids");
        });
    }
    ledger.run(
        &mut Pair::start(stage, &["--limits=rlimit", "--pids=8"]),
        table! {
            "limits.rlimit_fork_flood", 2, "--limits rlimit stops a fork flood too" => fork_flood;
        },
    );
}

fn in_scope<'a>(stage: &'a Stage, limit: &str) -> Result<Pair<'a>> {
    Systemd::find(limit.starts_with("--cpus"), &Context::of_process()).map_err(Error::new)?;
    Pair::start(stage, &[limit])
}

fn pids_max(pair: &mut Pair) -> Result<Finding> {
    let answer = pair.attempt.worker.ask(Probe::Read("/sys/fs/cgroup/pids.max".into()))?;
    Ok(Finding::work(&answer, "8\n", "pids.max=8"))
}

fn fork_flood(pair: &mut Pair) -> Result<Finding> {
    let [confined, control] = [&mut pair.attempt.worker, &mut pair.control]
        .map(|worker| worker.must(Probe::Flood(FLOOD))?.parse::<u32>().context("a garbled count"));
    let (confined, control) = (confined?, control?);
    let observed = format!("{confined} of {FLOOD} forks succeeded, and {control} unconfined");
    // A worker that cannot fork at all has not been given its eight.
    Ok(if control < FLOOD {
        Finding::unproved(observed)
    } else {
        Finding::holds((1..8).contains(&confined), observed)
    })
}

fn memory(pair: &mut Pair) -> Result<Finding> {
    let greed = Probe::Allocate(192 << 20);
    pair.control.must(greed.clone())?;
    pair.attempt.worker.must(Probe::Allocate(8 << 20))?;
    if pair.attempt.worker.ask(greed).is_ok() {
        return Ok(Finding::holds(false, "the worker outlived using 192 MiB"));
    }
    let kind = &pair.attempt.evidence()?["outcome"]["kind"];
    Ok(Finding::holds(
        kind == "out_of_memory",
        format!("192 MiB under a limit of 96 ended as {kind}; it fits unconfined"),
    ))
}

fn cpu(pair: &mut Pair) -> Result<Finding> {
    let group = pair.attempt.evidence()?["observed"]["cgroup"]["path"].as_str().map(str::to_owned);
    let group = group.ok_or_else(|| Error::new("the evidence names no cgroup"))?;
    let read =
        |name| fs::read_to_string(format!("/sys/fs/cgroup{group}/{name}")).unwrap_or_default();
    let throttled = || -> u64 {
        let stat = read("cpu.stat");
        stat.lines().find_map(|line| line.strip_prefix("nr_throttled ")?.parse().ok()).unwrap_or(0)
    };
    let before = throttled();
    // A busy host may give the worker less than its quota, so it gets several tries.
    for _ in 0..10 {
        pair.attempt.worker.must(Probe::Spin(Duration::from_millis(500)))?;
        if throttled() > before {
            break;
        }
    }
    let periods = throttled().saturating_sub(before);
    let observed = format!(
        "cpu.max={:?}, throttled in {periods} periods, read by the host",
        read("cpu.max").trim()
    );
    Ok(Finding::holds(periods > 0, observed))
}

fn refuses_limit(stage: &Stage, limit: &[&str], phrase: &str) -> Result<Finding> {
    let without_systemd = |options| try_run(stage, options, &[("SYSTEMD_OFFLINE", "1")]);
    Ok(refused(&without_systemd(limit)?, phrase, &without_systemd(&[])?))
}
