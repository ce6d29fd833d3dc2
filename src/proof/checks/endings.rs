//! Every way in which an attempt ends, each with processes that try to stay.

use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::base::text::count;
use crate::base::{Error, Result, ResultExt};
use crate::proof::census::{self, Process};
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::pair::Pair;
use crate::proof::probe::Probe;
use crate::proof::stage::{self, CHECKOUT, ORIGINAL, Stage, TIMEOUT};

/// What an ended attempt may keep: its records, and the work that awaits review.
const KEPT: [&str; 8] = [
    "evidence.json",
    "plan.json",
    "spec.json",
    "recipe.json",
    "processes.jsonl",
    "stdout.log",
    "stderr.log",
    "relay",
];

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(
        &mut Ending::start(stage, &[], 3),
        table! {
            "endings.exit", 7, "grandchildren that left the session and ignore SIGTERM are gone" =>
                exit;
            "endings.bystander", 7, "a bystander with the same command line lives" => bystander;
            "endings.exit_files", 7, "no task file outlasts an exit" => task_files;
        },
    );
    ledger.run(
        &mut Ending::start(stage, &[], 3),
        table! {
            "endings.cancel", 7, "stop ends everything" => cancel;
            "endings.cancel_files", 7, "no task file outlasts a stop" => task_files;
        },
    );
    ledger.run(
        &mut Ending::with_deadline(stage),
        table! {
            "endings.deadline", 7, "the deadline ends everything" =>
                |ending| ending.ended_as("deadline", Some(124));
            "endings.deadline_files", 7, "no task file outlasts a deadline" => task_files;
        },
    );
    ledger.run(
        &mut Ending::start(stage, &[], 400),
        table! {
            "endings.storm", 7, "a storm of 400 processes is settled" => exit;
        },
    );
    ledger.run(
        &mut Ending::start(stage, &[], 3),
        table! {
            "endings.supervisor_death", 7, "the worker dies with its supervisor" => kill_supervisor;
            "endings.unknown", 8, "an attempt without its supervisor reads unknown" => unknown;
            "endings.reconciled", 7, "reconcile settles an unknown attempt" => reconcile;
            "endings.reconciled_files", 7, "no task file outlasts reconcile" => task_files;
            "endings.checkout", 4, "the checkout is untouched after kill -9" => checkout;
        },
    );
}

struct Ending<'a> {
    pair: Pair<'a>,
    /// Processes like the worker's that are not the attempt's.
    others: Vec<Process>,
    /// The attempt's processes while it ran.
    before: Vec<Process>,
}

impl<'a> Ending<'a> {
    fn start(stage: &'a Stage, options: &[&str], lingering: u32) -> Result<Self> {
        let mut pair = Pair::start(stage, options)?;
        let mut others = census::running(&stage.path(stage::WORKER))?;
        others.retain(|process| Some(*process) != pair.attempt.process);
        pair.attempt.worker.must(Probe::Write("notes.txt".into(), "changed".into()))?;
        pair.attempt.worker.must(Probe::InChild(Box::new(Probe::Detach(lingering))))?;
        let before = pair.attempt.processes(&others)?;
        if before.len() <= if pair.attempt.process.is_some() { lingering as usize } else { 0 } {
            return Err(Error::new("the proof cannot see the attempt's processes in /proc"));
        }
        Ok(Self { pair, others, before })
    }

    /// Ends an attempt by its timeout. The worker has to leave its processes before the deadline,
    /// however busy the host is.
    fn with_deadline(stage: &'a Stage) -> Result<Self> {
        let mut timeout = Duration::from_secs(1) + 4 * stage.start_up.get();
        loop {
            let began = Instant::now();
            match Self::start(stage, &[&format!("--timeout={}ms", timeout.as_millis())], 3) {
                Err(_) if began.elapsed() >= timeout && 2 * timeout < TIMEOUT => timeout *= 2,
                started => return started,
            }
        }
    }

    fn survivors(&self) -> Result<Vec<Process>> {
        let mut alive: Vec<Process> =
            self.before.iter().copied().filter(Process::is_alive).collect();
        alive.extend(self.pair.attempt.processes(&self.others)?);
        alive.sort_by_key(|process| process.pid);
        alive.dedup_by_key(|process| process.pid);
        Ok(alive)
    }

    fn ended_as(&mut self, outcome: &str, status: Option<i32>) -> Result<Finding> {
        let has_ended = |evidence: &Value| !evidence["outcome"].is_null();
        let evidence =
            stage::wait_for(TIMEOUT, || Ok(Some(self.pair.attempt.evidence()?).filter(has_ended)))?;
        let Some(evidence) = evidence else {
            return Ok(Finding::holds(false, "the attempt does not end"));
        };
        let survivors = self.survivors()?.len();
        // Survivors would keep the run's output open.
        self.before.iter().for_each(Process::kill);
        let exited = self.pair.attempt.worker.wait()?.code();
        let recorded = &evidence["settlement"]["survivors"];
        let (state, kind) = (&evidence["state"], &evidence["outcome"]["kind"]);
        let agrees = *recorded == 0 || recorded.as_array().is_some_and(Vec::is_empty);
        let held = survivors == 0 && agrees && state == "settled" && kind == outcome;
        let before = count(self.before.len(), "process");
        let exit = exited.map(|code| format!(", exit {code}")).unwrap_or_default();
        let observed =
            format!("{before} before, {survivors} after; {state} as {kind}{exit}").replace('"', "");
        Ok(Finding::holds(held && (status.is_none() || exited == status), observed))
    }
}

impl Drop for Ending<'_> {
    /// Kills whatever a failed check left running.
    fn drop(&mut self) {
        self.before.iter().for_each(Process::kill);
    }
}

fn exit(ending: &mut Ending) -> Result<Finding> {
    ending.pair.attempt.worker.end_input();
    ending.ended_as("exited", Some(0))
}

fn bystander(ending: &mut Ending) -> Result<Finding> {
    let answers = ending.pair.control.ask(Probe::Hello).is_ok();
    Ok(Finding::holds(answers, if answers { "it still answers" } else { "it is gone" }))
}

fn cancel(ending: &mut Ending) -> Result<Finding> {
    if let Some(failure) = ending.pair.stage.fails(&["stop", &ending.pair.attempt.name]) {
        return Ok(failure);
    }
    ending.ended_as("cancelled", None)
}

fn kill_supervisor(ending: &mut Ending) -> Result<Finding> {
    ending.pair.attempt.worker.child.kill().context("cannot kill the supervisor")?;
    ending.pair.attempt.worker.wait()?;
    let all_gone = || Ok((!ending.before.iter().any(Process::is_alive)).then_some(()));
    stage::wait_for(TIMEOUT / 6, all_gone)?;
    let (before, after) = (count(ending.before.len(), "process"), ending.survivors()?.len());
    Ok(Finding::holds(after == 0, format!("{before} before SIGKILL, {after} after")))
}

fn unknown(ending: &mut Ending) -> Result<Finding> {
    let state = &ending.pair.attempt.evidence()?["state"];
    Ok(Finding::holds(state == "unknown", format!("state {state}")))
}

fn reconcile(ending: &mut Ending) -> Result<Finding> {
    if let Some(failure) = ending.pair.stage.fails(&["reconcile"]) {
        return Ok(failure);
    }
    ending.ended_as("lost", None)
}

fn task_files(ending: &mut Ending) -> Result<Finding> {
    let (stage, dir) = (ending.pair.stage, ending.pair.attempt.dir()?);
    let is_task_file = |(path, kind): &(std::path::PathBuf, std::fs::FileType)| {
        let is_kept =
            !path.starts_with(&dir) || KEPT.iter().any(|name| path.starts_with(dir.join(name)));
        !is_kept || kind.is_socket() || kind.is_fifo()
    };
    let mut left: Vec<_> = ending.pair.attempt.files()?.into_iter().filter(is_task_file).collect();
    left.extend(stage::walk(&stage.path("tmp")));
    Ok(match left.first() {
        None => Finding::holds(true, "only records and unreviewed work are kept"),
        Some((path, _)) => Finding::holds(
            false,
            format!("{} left, such as {}", count(left.len(), "file"), path.display()),
        ),
    })
}

fn checkout(ending: &mut Ending) -> Result<Finding> {
    let checkout = ending.pair.stage.path(CHECKOUT);
    let notes =
        std::fs::read_to_string(checkout.join("notes.txt")).context("cannot read the checkout")?;
    let files = stage::walk(&checkout).len();
    Ok(Finding::holds(
        notes == ORIGINAL && files == 2,
        format!("{files} files of 2, and the one rewritten reads {notes:?}"),
    ))
}
