//! Engines start init inside the confinement that a plan describes, and know nothing else.

mod bwrap;
mod crun;
mod direct;
mod gvisor;
pub mod image;
mod landlock;
pub mod launcher;
mod podman;
mod tools;
#[cfg(test_hooks)]
pub mod weaken;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use clap::ValueEnum;

pub use tools::Tools;

use crate::error::{Error, Result};
use crate::init::wire::Step;
use crate::plan::Plan;
use crate::policy::{Axis, EngineKind};
use crate::toolroot::Tool;

pub trait Engine: Sync {
    fn tools(&self) -> &'static [Tool];

    /// The launcher's steps, which end in init running with its line to the supervisor.
    fn steps(&self, plan: &Plan, tools: &Tools) -> Result<Vec<Step>>;

    fn axes(&self) -> &'static [Axis] {
        Axis::value_variants()
    }

    /// Those of its axes that only the inside can tell of.
    fn reported_axes(&self) -> &'static [Axis] {
        &[]
    }

    /// What it leaves open, beyond the gaps of the plan itself.
    fn gaps(&self, _: &Plan) -> Vec<String> {
        Vec::new()
    }

    fn leaves_filter_to_init(&self) -> bool {
        false
    }

    /// Landlock rules for init's children, which let them connect to the host's `ports`.
    fn ruleset(&self, _: &Plan, _ports: &[u16]) -> Result<Option<OwnedFd>> {
        Ok(None)
    }

    /// Mount points that the engine adds to every plan.
    fn own_mounts(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether starting takes more threads and memory than a small limit allows.
    fn starts_heavy(&self) -> bool {
        false
    }
}

pub fn of(kind: EngineKind) -> &'static dyn Engine {
    match kind {
        EngineKind::Podman => &podman::Podman,
        EngineKind::Crun => &crun::Crun,
        EngineKind::Bwrap => &bwrap::Bwrap,
        EngineKind::Gvisor => &gvisor::Gvisor,
        EngineKind::Landlock => &landlock::Landlock,
        EngineKind::Direct => &direct::Direct,
    }
}

/// Refuses an engine that lacks an axis which the command line has not waived.
pub fn require_axes(kind: EngineKind, waived: &BTreeSet<Axis>) -> Result<()> {
    let lacks = |axis: &&Axis| !of(kind).axes().contains(axis);
    let lacking: Vec<_> = Axis::value_variants().iter().filter(lacks).collect();
    if lacking.iter().all(|axis| waived.contains(axis)) {
        return Ok(());
    }
    let names: Vec<_> = lacking.iter().map(ToString::to_string).collect();
    let flags = if of(kind).axes().is_empty() { "all".into() } else { names.join(" --without ") };
    Err(Error::new(format!("the {kind} engine cannot give all that a run requires"))
        .because(format!("it lacks these axes: {}", names.join(", ")))
        .remedy(format!("use another engine, or accept that with `--without {flags}`")))
}
