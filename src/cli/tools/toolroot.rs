//! `immure toolroot`

use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::{Context, Error, ErrorKind, Result};
use crate::cli::output;
use crate::record::{REFUSED_STATUS as REFUSED, Tool};
use crate::toolroot::{self, Advisory, INSTALLABLE, Source, Toolroot};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Get the locked tools from conda-forge, with micromamba, mamba or conda
    Install {
        /// [default: crun, podman and conmon, unless adopted]
        #[arg(value_name = "TOOL")]
        tools: Vec<Tool>,
    },
    /// Pin the system's own build of a tool, where it is
    Adopt {
        tool: Tool,
        /// The executable [default: the one on PATH]
        #[arg(long, value_name = "FILE")]
        path: Option<PathBuf>,
    },
    /// Hash every pinned file again, and list the advisories that apply
    Verify,
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    toolroot: &'a Path,
    tools: Vec<ToolReport<'a>>,
}

#[derive(Serialize)]
struct ToolReport<'a> {
    tool: Tool,
    version: &'a str,
    path: PathBuf,
    sha256: &'a str,
    source: &'a Source,
    files: usize,
    advisories: Vec<&'static Advisory>,
    holds: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

pub fn run(args: Args) -> Result<u8> {
    let mut toolroot = Toolroot::open(&Context::of_process())?;
    let named = match &args.action {
        Action::Install { tools } if tools.is_empty() => {
            toolroot.install_all()?;
            INSTALLABLE.to_vec()
        }
        Action::Install { tools } => toolroot.install(tools).map(|()| tools.clone())?,
        Action::Adopt { tool, path } => {
            toolroot.adopt(*tool, path.as_deref()).map(|()| vec![*tool])?
        }
        Action::Verify => toolroot.records().map(|(tool, _)| tool).collect(),
    };
    if named.is_empty() {
        return Err(ErrorKind::NotFound
            .error("no tool is pinned")
            .because(format!("the toolroot {} is empty", toolroot.dir().display()))
            .remedy("immure toolroot install"));
    }
    let check =
        if matches!(args.action, Action::Verify) { Toolroot::verify } else { Toolroot::tool };
    let records = toolroot.records().filter(|(tool, _)| named.contains(tool));
    let tools = records.map(|(tool, record)| {
        let checked = check(&toolroot, tool);
        ToolReport {
            tool,
            version: &record.version,
            path: checked.as_ref().map_or(&record.path, |pinned| &pinned.path).clone(),
            sha256: &record.sha256,
            source: &record.source,
            files: record.files(),
            advisories: toolroot::advisories(tool, &record.version).collect(),
            holds: checked.is_ok(),
            error: checked.err(),
        }
    });
    let report = Report { version: 1, toolroot: toolroot.dir(), tools: tools.collect() };
    if args.json { output::json(&report) } else { output::print(render(&report.tools)) }?;
    report.tools.iter().filter_map(|entry| entry.error.as_ref()).for_each(output::say);
    Ok(if report.tools.iter().all(|entry| entry.holds) { 0 } else { REFUSED })
}

fn render(tools: &[ToolReport]) -> String {
    let row = |entry: &ToolReport| {
        [
            entry.tool.to_string(),
            entry.version.to_owned(),
            if *entry.source == Source::Adopted { "adopted" } else { "conda-forge" }.to_owned(),
            entry.files.to_string(),
            if entry.holds { "hold" } else { "BROKEN" }.to_owned(),
            entry.path.display().to_string(),
        ]
    };
    let head = ["TOOL", "VERSION", "SOURCE", "FILES", "PINS", "PATH"];
    let mut text = output::table(head, tools.iter().map(row));
    for entry in tools {
        for Advisory { id, flaw, handled, .. } in &entry.advisories {
            let handling = handled.as_deref().unwrap_or("this version is refused");
            let _ = write!(text, "\n{}, {id}: {flaw}\n  handled: {handling}\n", entry.tool);
        }
    }
    text
}
