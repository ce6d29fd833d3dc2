//! `immure proof`

use std::fmt::Write;
use std::path::PathBuf;

use clap::ValueEnum;

use crate::base::text::{count, escape};
use crate::base::{Context, Result, ResultExt};
use crate::cli::output;
use crate::policy::EngineKind;
use crate::proof::{self, Area, InImage, Report, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// The engine to prove [default: IMMURE_ENGINE, or crun]
    #[arg(long)]
    engine: Option<EngineKind>,
    #[command(flatten)]
    in_image: InImage,
    /// Run only the checks of these areas
    #[arg(long, value_name = "AREA", value_delimiter = ',')]
    only: Vec<Area>,
    /// Also keep the report in this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let named = || crate::policy::load::engine_from_environment(&Context::of_process());
    let engine = args
        .engine
        .map_or_else(named, |engine| Ok(Some(engine)))?
        .unwrap_or(crate::engine::DEFAULT);
    let chosen = |area: &Area| args.only.is_empty() || args.only.contains(area);
    let areas: Vec<Area> = Area::value_variants().iter().copied().filter(chosen).collect();
    let report = proof::prove(engine, &args.in_image, &areas, |area| {
        let step = 1 + areas.iter().take_while(|earlier| **earlier != area).count();
        output::say(format_args!("proving {engine} [{step}/{}]: {area}", areas.len()));
    })?;
    if args.json { output::json(&report) } else { output::print(render(&report)) }?;
    output::say(summary(&report));
    if let Some(path) = &args.report {
        let json = serde_json::to_vec_pretty(&report).context("cannot encode the report")?;
        std::fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(match report.verdict() {
        Verdict::Passed => 0,
        Verdict::Failed => 1,
        Verdict::Unproved => 2,
    })
}

fn render(report: &Report) -> String {
    let rows = report.checks.iter().map(|check| {
        let gap = check.known_gap.map(|gap| format!(" (known gap: {gap})")).unwrap_or_default();
        [
            check.result.to_string(),
            check.id.clone(),
            check.promise.to_string(),
            format!("{}{gap}", check.observed),
        ]
    });
    output::table(["RESULT", "CHECK", "PROMISE", "OBSERVED"], rows)
}

fn summary(report: &Report) -> String {
    let [passed, failed, unproved] =
        [Verdict::Passed, Verdict::Failed, Verdict::Unproved].map(|v| report.count(v));
    let (checks, Report { engine, seconds, .. }) = (count(report.checks.len(), "check"), report);
    let mut text = format!(
        "{checks} on {engine} in {seconds:.1} s: {passed} passed, {failed} failed, {unproved} unproved"
    );
    let mut lacks: Vec<String> = Vec::new();
    let mut known_gaps = 0;
    for check in &report.checks {
        match check.result {
            Verdict::Passed => {}
            Verdict::Failed if check.known_gap.is_some() => known_gaps += 1,
            Verdict::Failed => {
                let _ = write!(text, "\n  failed: {}, which claims: {}", check.id, check.claim);
            }
            Verdict::Unproved if lacks.contains(&check.observed) => {}
            Verdict::Unproved => lacks.push(check.observed.clone()),
        }
    }
    for lack in lacks {
        let _ = write!(text, "\n  unproved because: {}", escape(lack));
    }
    if known_gaps > 0 {
        let _ = write!(
            text,
            "\n  {known_gaps} of the failures are known gaps of {engine}, or were asked for"
        );
    }
    text
}
