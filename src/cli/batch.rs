//! `batch`: run a list of tasks. Results go to standard output, and all else to standard error.

use std::collections::{BTreeMap, HashSet};
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::options::{self, Options};
use super::{output, run};
use crate::base::text::{count, escape};
use crate::base::{Error, ErrorKind, Result, ResultExt, lock, runtime};
use crate::record::{State, Usage};
use crate::sandbox::Stopper;
use crate::service::batch::{Batch, BatchEvent, BatchListener, BatchRequest, TaskResult};
use crate::service::request::RunRequest;

/// The descriptors that one attempt holds, with a few connections.
const DESCRIPTORS_PER_JOB: u64 = 48;

#[derive(clap::Args)]
#[command(mut_arg("command", |command| command.hide(true)))]
pub struct Args {
    /// The tasks, a line of JSON each: a `name`, and a `command` or a `prompt` for the agent
    #[arg(value_name = "TASKS.jsonl")]
    file: PathBuf,
    /// How many attempts run at once
    #[arg(long, short, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// How many attempts each task gets
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    /// Run every task, also those that an earlier run of this file has done
    #[arg(long)]
    again: bool,
    /// Run on a host, on k8s://[CONTEXT/]NAMESPACE or on slurm://[PARTITION]
    #[arg(long, value_name = "WHERE")]
    remote: Option<String>,
    /// A label for each attempt, beside `batch`, `task` and `repeat`
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Show no progress and no table
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    options: Options,
}

/// Exits 0 if every worker did, and else 1.
pub fn run(args: Args) -> Result<u8> {
    let labels = options::labels(&args.label);
    let batch = Batch::open(BatchRequest {
        file: args.file,
        jobs: args.jobs.into(),
        repeat: args.repeat.into(),
        anew: args.again,
        run: RunRequest { remote: args.remote, labels, ..args.options.into_request()? },
    })?;
    allow_descriptors(u64::from(args.jobs).min(batch.size() as u64))?;
    run::configure_process();

    let (id, stopper) = (batch.id.clone(), Stopper::default());
    let progress = Arc::new(Mutex::new(Progress::new(batch.size(), args.quiet)));
    let shown = progress.clone();
    let listener: BatchListener = Arc::new(move |event| lock(&shown).take(event));
    let (ran, stop) = runtime::block_on(async {
        run::stop_on_signals(&stopper).context("cannot catch signals")?;
        let theirs = stopper.clone();
        let ran = tokio::task::spawn_blocking(move || batch.run(&theirs, &listener)).await;
        let stop = if stopper.is_asked() { Some(stopper.asked().await) } else { None };
        Ok((ran.context("the batch failed")?, stop))
    })?;

    let Progress { bar, results, unwritten, .. } = &mut *lock(&progress);
    bar.finish_and_clear();
    let results: Vec<_> = results.values().collect();
    if !args.quiet && (ran.is_ok() || results.iter().any(|result| result.started)) {
        let _ = write!(std::io::stderr(), "{}", table(&results));
        summary(&id, &results).into_iter().for_each(output::say);
    }
    ran.and(unwritten.take().map_or(Ok(()), Err))?;
    let all_succeeded = results.iter().all(|result| result.has_succeeded());
    Ok(stop.map_or(u8::from(!all_succeeded), |stop| stop.outcome.status))
}

/// Raises the limit on open files to what `jobs` attempts need.
fn allow_descriptors(jobs: u64) -> Result<()> {
    let (limit, needed) = (getrlimit(Resource::Nofile), jobs * DESCRIPTORS_PER_JOB + 64);
    let most = limit.maximum.unwrap_or(u64::MAX);
    if most < needed {
        return Err(ErrorKind::LimitExceeded
            .error(format!("{jobs} jobs need {needed} open files"))
            .because(format!("the hard limit is {most}"))
            .remedy("give fewer --jobs, or raise `ulimit -Hn`"));
    }
    let current = limit.current.map(|current| current.max(needed * 4).min(most));
    setrlimit(Resource::Nofile, Rlimit { current, ..limit })
        .context("cannot raise the limit on open files")
}

struct Progress {
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
    quiet: bool,
    size: usize,
    running: HashSet<usize>,
    waiting: BTreeMap<usize, String>,
    results: BTreeMap<usize, TaskResult>,
    /// What has been said, so that a note of every attempt's is said once.
    said: HashSet<String>,
    /// The first failure to print a result.
    unwritten: Option<Error>,
}

impl Progress {
    fn new(size: usize, quiet: bool) -> Self {
        let mut bar = ProgressBar::hidden();
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
        if let (Ok(style), true) = (style, !quiet && std::io::stderr().is_terminal()) {
            bar = ProgressBar::new(size as u64).with_style(style);
            bar.enable_steady_tick(Duration::from_secs(1));
        }
        let (running, waiting, results, said) = Default::default();
        Self { bar, quiet, size, running, waiting, results, said, unwritten: None }
    }

    fn take(&mut self, event: BatchEvent) {
        match event {
            BatchEvent::Note(note) => self.say_once(note.clone(), note),
            BatchEvent::Waiting(number, None) => drop(self.waiting.remove(&number)),
            BatchEvent::Waiting(number, Some(reason)) => {
                if self.bar.is_hidden() {
                    // The reasons of many pods or jobs differ only in their ids and counts.
                    let gist = reason
                        .split(' ')
                        .filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
                    self.say_once(gist.collect(), escape(&reason));
                }
                self.waiting.insert(number, reason);
            }
            BatchEvent::Running(number) => {
                self.waiting.remove(&number);
                self.running.insert(number);
            }
            BatchEvent::Ended(number, result) => {
                self.running.remove(&number);
                self.waiting.remove(&number);
                let printed = self.bar.suspend(|| output::json_line(&result));
                self.unwritten = self.unwritten.take().or(printed.err());
                if self.bar.is_hidden() && !self.quiet && result.started && !result.earlier {
                    let (done, size) = (self.results.len() + 1, self.size);
                    output::say(format!(
                        "[{done}/{size}] {} {}",
                        escape(&result.task),
                        outcome(&result)
                    ));
                }
                self.results.insert(number, *result);
                self.bar.inc(1);
            }
        }
        let reason = self.waiting.values().next_back();
        let waiting =
            reason.map(|reason| format!(", {} waiting: {}", self.waiting.len(), escape(reason)));
        self.bar.set_message(format!(
            "{} running{}",
            self.running.len(),
            waiting.unwrap_or_default()
        ));
    }

    fn say_once(&mut self, gist: String, line: String) {
        if !self.quiet && self.said.insert(gist) {
            self.bar.suspend(|| output::say(line));
        }
    }
}

fn outcome(result: &TaskResult) -> String {
    match (&result.outcome, result.state) {
        (None, _) if result.started => "unknown".into(),
        (None, _) => "not started".into(),
        (Some(outcome), Some(State::Unknown)) => format!("{outcome}, not settled"),
        (Some(outcome), _) => outcome.to_string(),
    }
}

fn table(results: &[&TaskResult]) -> String {
    let is_repeated = results.iter().any(|result| result.repeat > 1);
    let row = |result: &&TaskResult| {
        let repeat = if is_repeated { format!(" #{}", result.repeat) } else { String::new() };
        let cells = [
            Some(format!("{}{repeat}", result.task)),
            result.attempt.clone(),
            Some(outcome(result)),
            result.files_changed.map(|files| files.to_string()),
            result.usage.map(|usage| usage.tokens().to_string()),
            result.seconds.map(|seconds| format!("{seconds:.1}s")),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
    };
    output::table(
        ["TASK", "ATTEMPT", "OUTCOME", "CHANGED", "TOKENS", "TIME"],
        results.iter().map(row),
    )
}

/// The totals, and what to do about what is unfinished.
fn summary(id: &str, results: &[&TaskResult]) -> Vec<String> {
    let how_many = |fits: fn(&TaskResult) -> bool| results.iter().filter(|one| fits(one)).count();
    let (succeeded, left) = (how_many(TaskResult::has_succeeded), how_many(|one| !one.started));
    let failed = results.len() - succeeded - left;
    let usage = results.iter().filter_map(|result| result.usage).reduce(Usage::plus);
    let spent = usage.map(|usage| format!("; {usage}")).unwrap_or_default();
    let mut lines = vec![format!(
        "batch {id}: {succeeded} succeeded, {failed} failed, {left} not started{spent}"
    )];
    if let earlier @ 1.. = how_many(|one| one.earlier) {
        lines.push(format!(
            "an earlier run made {}; --again runs every task anew",
            count(earlier, "result")
        ));
    }
    if let Some(error) =
        results.iter().filter(|one| !one.started).find_map(|one| one.error.as_ref())
    {
        lines.push(format!("the same command runs what has not started: {}", error.one_line()));
    }
    if how_many(|one| one.state == Some(State::Unknown)) > 0 {
        lines.push("`immure reconcile` brings the work of what is not settled".into());
    }
    lines
}
