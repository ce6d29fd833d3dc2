//! `inspect`: an attempt's evidence.

use std::fmt::Write;

use super::target::Named;
use super::{output, summary};
use crate::base::Result;
use crate::base::text::{count, escape, shell_word};
use crate::record::limits::Enforcer;
use crate::record::{Assurance, Evidence, Limits, Observed, Settlement, State};
use crate::store::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Print the whole record
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let evidence = args.named.find(Intent::Read)?.evidence()?;
    if args.json {
        return output::json(&evidence).map(|()| 0);
    }
    let mut text = String::new();
    for (label, lines) in sections(&evidence) {
        for (index, line) in lines.iter().enumerate() {
            let _ = writeln!(text, "{:<11} {}", if index == 0 { label } else { "" }, escape(line));
        }
    }
    output::print(text).map(|()| 0)
}

fn sections(evidence: &Evidence) -> Vec<(&'static str, Vec<String>)> {
    let name = evidence.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let state = match evidence.state {
        State::Unknown => "unknown: run `immure reconcile`".into(),
        state => state.to_string(),
    };
    let reason =
        evidence.outcome.iter().flat_map(|outcome| &outcome.reason).map(ToString::to_string);
    let outcome = evidence.outcome.iter().map(ToString::to_string).chain(reason);
    let tools = evidence
        .tools
        .iter()
        .map(|tool| format!("{} {}, sha256 {:.16}", tool.tool, tool.version, tool.sha256));
    let axes = |wanted: Assurance| {
        let names = evidence
            .axes
            .iter()
            .filter(|(_, how)| **how == wanted)
            .map(|(axis, _)| axis.to_string());
        Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty()).into_iter()
    };
    let scan = |scan: &Settlement| {
        let by = if scan.reconciled { "reconcile" } else { "the supervisor" };
        format!(
            "{}; {by} scanned {}",
            summary::settlement(evidence),
            count(scan.scanned, "process")
        )
    };
    vec![
        ("attempt", vec![format!("{}{name}", evidence.id)]),
        ("state", vec![state]),
        (
            "outcome",
            outcome.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect(),
        ),
        ("command", vec![evidence.command.iter().map(shell_word).collect::<Vec<_>>().join(" ")]),
        ("checkout", vec![evidence.checkout.clone()]),
        ("labels", evidence.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()),
        ("remote", remote(evidence)),
        ("created", vec![format!("{:.0}", evidence.created)]),
        ("engine", [evidence.engine.to_string()].into_iter().chain(tools).collect()),
        ("image", evidence.image.iter().cloned().collect()),
        (
            "root",
            Vec::from_iter(
                evidence.writable_root.then(|| "writable, in a layer of its own".into()),
            ),
        ),
        (
            "user",
            evidence
                .user
                .iter()
                .map(|user| format!("{} ({}:{})", user.name, user.uid, user.gid))
                .collect(),
        ),
        (
            "workspace",
            evidence.workspace_from.iter().map(|path| format!("the image's {path}")).collect(),
        ),
        (
            "observed",
            axes(Assurance::Observed)
                .chain(evidence.observed.iter().flat_map(observations))
                .collect(),
        ),
        ("reported", axes(Assurance::Reported).collect()),
        ("waived", axes(Assurance::Waived).collect()),
        ("limits", vec![limits(&evidence.limits)]),
        ("not covered", evidence.gaps.clone()),
        ("published", evidence.published.iter().map(ToString::to_string).collect()),
        ("hints", evidence.hints.clone()),
        (
            "execs",
            Vec::from_iter((!evidence.execs.is_empty()).then(|| {
                format!("{}, which --json lists", count(evidence.execs.len(), "command"))
            })),
        ),
        ("relay", evidence.relay.iter().flat_map(|relay| relay.lines()).collect()),
        ("settlement", evidence.settlement.iter().map(scan).collect()),
        ("changes", evidence.changes.iter().map(|_| summary::changes(evidence)).collect()),
        ("resumes", evidence.resumed_from.iter().cloned().collect()),
        ("resumed by", evidence.resumed_by.iter().cloned().collect()),
    ]
}

fn remote(evidence: &Evidence) -> Vec<String> {
    let place = evidence.allocation.as_ref().map(|made| match (&made.waiting, &made.node) {
        (Some(reason), _) => reason.clone(),
        (None, Some(node)) => format!("{} on {node}", made.name),
        (None, None) => made.name.clone(),
    });
    evidence.remote.clone().into_iter().chain(place).collect()
}

fn observations(seen: &Observed) -> [String; 4] {
    let private = seen.namespaces.iter().filter(|(_, namespace)| namespace.private);
    let private: Vec<_> = private.map(|(kind, _)| kind.as_str()).collect();
    let effective = seen.capabilities.get("effective").map_or("?", String::as_str);
    let writable = seen
        .mounts
        .iter()
        .filter(|mount| !mount.read_only && !mount.target.starts_with("/dev/"))
        .count();
    [
        format!(
            "private namespaces: {}",
            if private.is_empty() { "none".into() } else { private.join(" ") }
        ),
        format!(
            "host uid {}, CapEff {effective}, NoNewPrivs {}, Seccomp {}",
            seen.uids[1],
            u8::from(seen.no_new_privs),
            seen.seccomp_mode
        ),
        format!(
            "interfaces: {}; {} off loopback",
            seen.interfaces.join(" "),
            count(seen.routes.len(), "route")
        ),
        format!("{}, {writable} of them writable outside /dev", count(seen.mounts.len(), "mount")),
    ]
}

fn limits(limits: &Limits) -> String {
    let by = |enforcer: Option<Enforcer>| {
        enforcer
            .map(|one| format!(" (enforced by {})", format!("{one:?}").to_lowercase()))
            .unwrap_or_default()
    };
    let (memory_by, cpus_by) =
        limits.enforced_by.map(|one| (by(one.memory), by(one.cpus))).unwrap_or_default();
    let mut parts = vec![
        format!("{} pids", limits.pids),
        limits
            .memory
            .map_or("memory not limited".into(), |size| format!("{size} of memory{memory_by}")),
    ];
    parts.extend(limits.cpus.map(|cpus| format!("{cpus} CPUs{cpus_by}")));
    parts.extend(limits.disk.map(|size| format!("{size} of disk")));
    parts.extend(limits.reserve.map(|size| format!("{size} of the disk reserved")));
    parts.extend(limits.timeout.map(|span| format!("timeout {span}")));
    format!(
        "{}: {}",
        if limits.is_scoped() { "systemd scope" } else { "rlimits" },
        parts.join(", ")
    )
}
