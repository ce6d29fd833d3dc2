//! `doctor`: what this host can do, from real trial runs.

use std::collections::BTreeMap;
use std::path::Path;

use clap::ValueEnum;
use serde::Serialize;

use super::events::Reporter;
use super::{output, run};
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, Span, runtime};
use crate::engine;
use crate::policy::{Axis, EngineKind, LimitMode, Policy};
use crate::record::{Assurance, Evidence};
use crate::sandbox::Stopper;
use crate::sandbox::local::systemd::Systemd;
use crate::service::attempts;
use crate::service::request::RunRequest;
use crate::supervisor::AttemptIo;
use crate::toolroot::Toolroot;

#[derive(clap::Args)]
pub struct Args {
    /// Try a host, a pod or a job in place of this host
    #[arg(long, value_name = "WHERE")]
    remote: Option<String>,
    /// The engine to try there [default: crun]
    #[arg(long, requires = "remote")]
    engine: Option<EngineKind>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    engines: Vec<Trial>,
    mechanisms: Vec<Trial>,
}

#[derive(Serialize)]
struct Trial {
    name: String,
    works: bool,
    axes: BTreeMap<Axis, Assurance>,
    problem: Option<Error>,
}

impl Trial {
    fn new(name: impl ToString, result: Result<Evidence>) -> Self {
        let axes = result.as_ref().map(|evidence| evidence.axes.clone()).unwrap_or_default();
        Self { name: name.to_string(), works: result.is_ok(), axes, problem: result.err() }
    }
}

/// Exits 1 if a plain `immure run` would be refused.
pub fn run(args: Args) -> Result<u8> {
    let scratch = tempfile::tempdir().context("cannot make a directory for the trials")?;
    let [checkout, other] = ["checkout", "other"].map(|name| scratch.path().join(name));
    [&checkout, &other]
        .iter()
        .try_for_each(std::fs::create_dir)
        .context("cannot make a directory for the trials")?;
    let on = |engine| {
        let mut policy = Policy { engine: Some(engine), ..Policy::default() };
        policy.limits.mode = Some(LimitMode::Rlimit);
        policy
    };
    if let Some(remote) = &args.remote {
        let engine = args.engine.unwrap_or(engine::DEFAULT);
        let tried =
            trial(&checkout, Policy { engine: Some(engine), ..Policy::default() }, Some(remote));
        return show(vec![Trial::new(engine, tried)], Vec::new(), args.json);
    }
    let engines = EngineKind::value_variants()
        .iter()
        .map(|engine| Trial::new(engine, trial(&checkout, on(*engine), None)));
    let engines: Vec<_> = engines.collect();

    let (mut overlay, mut scoped) = (on(engine::DEFAULT), on(engine::DEFAULT));
    overlay.filesystem.scratch.push(other);
    (scoped.limits.mode, scoped.limits.cpus) = (Some(LimitMode::Systemd), Some(1.0));
    let mechanisms = vec![
        Trial::new("overlays", trial(&checkout, overlay, None)),
        Trial::new(
            "systemd limits",
            Systemd::find(true, &Context::of_process())
                .map_err(no_scope)
                .and_then(|_| trial(&checkout, scoped, None)),
        ),
    ];
    show(engines, mechanisms, args.json)
}

fn show(engines: Vec<Trial>, mechanisms: Vec<Trial>, json: bool) -> Result<u8> {
    let report = Report { version: 1, engines, mechanisms };
    if json { output::json(&report) } else { output::print(render(&report)) }?;
    Ok(u8::from(!report.engines[0].works))
}

fn no_scope(cause: String) -> Error {
    ErrorKind::Unsupported.error("memory and CPU cannot be limited for a whole attempt").because(cause).remedy(
        "runs go on with a cap on processes; `--limits rlimit --memory SIZE` limits each process",
    )
}

/// Runs a whole attempt whose worker prints init's help.
fn trial(checkout: &Path, mut flags: Policy, remote: Option<&String>) -> Result<Evidence> {
    let engine = engine::capabilities(flags.engine.unwrap_or(engine::DEFAULT));
    // Asking first keeps a diagnosis from installing anything.
    let toolroot = Toolroot::open(&Context::of_process())?;
    engine
        .tools
        .iter()
        .filter(|_| remote.is_none())
        .try_for_each(|tool| toolroot.tool(*tool).map(drop))?;
    flags.limits.timeout = Some(Span(std::time::Duration::from_secs(30)));
    let request = RunRequest {
        cwd: checkout.into(),
        command: ["immure", "--help"].map(Into::into).into(),
        flags,
        context: Context::of_process(),
        waived: engine.lacking_axes().collect(),
        remove: true,
        is_trial: true,
        remote: remote.cloned(),
        ..RunRequest::default()
    };
    let prepared = crate::service::prepare::prepare(request, &drop)?;
    let (stdin, _) = std::io::pipe().context("cannot make a pipe")?;
    runtime::block_on(async {
        let mut io = AttemptIo::new(stdin, Stopper::default());
        if remote.is_some() {
            // An interrupted trial must still remove its pod or job.
            run::stop_on_signals(&io.stopper).context("cannot catch signals")?;
            io.listener = Reporter::new(None, false).listener();
        }
        let running = prepared.start(io).await?;
        let attempt = running.attempt().clone();
        let (evidence, recorded) = running.finish([None, None]).await;
        match recorded.and_then(|()| attempts::status(&attempt, &evidence))? {
            0 => Ok(evidence),
            _ => {
                Err(ErrorKind::Unsupported
                    .error(format!("the trial worker {}", evidence.outcome())))
            }
        }
    })
}

fn render(report: &Report) -> String {
    let row = |trial: &Trial| {
        let cell = |axis| match trial.axes.get(&axis) {
            Some(Assurance::Observed) => "observed",
            Some(Assurance::Reported) => "reported",
            Some(Assurance::Waived) => "no",
            None => "-",
        };
        let axes =
            [Axis::Filesystem, Axis::Network, Axis::Process, Axis::Privileges, Axis::Syscalls]
                .map(cell);
        let works = if trial.works { "yes" } else { "no" };
        [&trial.name, works, axes[0], axes[1], axes[2], axes[3], axes[4]].map(str::to_owned)
    };
    let head = ["ENGINE", "WORKS", "FILESYSTEM", "NETWORK", "PROCESS", "PRIVILEGES", "SYSCALLS"];
    let mut text = output::table(head, report.engines.iter().map(row));
    let works = |trial: &Trial| [trial.name.clone(), if trial.works { "yes" } else { "no" }.into()];
    if !report.mechanisms.is_empty() {
        text += "\n";
        text += &output::table(["MECHANISM", "WORKS"], report.mechanisms.iter().map(works));
    }
    for trial in report.engines.iter().chain(&report.mechanisms) {
        trial.problem.iter().for_each(|problem| text += &format!("\n{}: {problem}\n", trial.name));
    }
    text
}
