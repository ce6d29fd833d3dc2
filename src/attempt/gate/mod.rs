//! The gate: the worker runs only if the kernel's account of it equals the plan.

mod compare;
mod mounts;
mod observe;
mod sandbox;

use std::path::Path;

pub use observe::Observed;
pub use sandbox::Reported;

use crate::error::{Context, Error, Result};
use crate::init::wire::Inside;
use crate::plan::{Isolation, Plan};

/// Only [`check`] makes one, and no process is released without one.
pub struct Passed(());

/// Who waits at the gate. The pids are those that the kernel vouched for.
pub struct Subject<'a> {
    pub init: Option<i32>,
    pub worker: Option<i32>,
    pub inside: Option<&'a Inside>,
    /// The scope, if there is to be one.
    pub unit: Option<&'a str>,
    /// The file from which init was started.
    pub init_file: &'a Path,
    /// The pinned engine.
    pub tool: Option<&'a Path>,
}

pub struct Verdict {
    pub observed: Option<Observed>,
    pub reported: Option<Reported>,
    /// The hash of the executable that waits at the gate. Empty if it cannot be read.
    pub init_sha256: String,
    pub passed: Result<Passed>,
}

pub fn check(plan: &Plan, subject: &Subject) -> Verdict {
    let reported = subject.inside.map(Reported::from);
    let observed = match (subject.worker, subject.init) {
        (Some(worker), Some(init)) => observe::process(worker, init, plan.engine.isolation())
            .context("the gate cannot read the worker")
            .map_err(|error| error.remedy("check that /proc is mounted, and run `immure doctor`")),
        _ => Err(refusal("the kernel did not say which process is the worker")),
    };
    // Under gVisor that process is no process of the host, and the file that it runs is read.
    let executable = match (plan.engine.isolation(), subject.worker) {
        (Isolation::Sandbox, _) | (_, None) => subject.init_file.to_owned(),
        (_, Some(worker)) => format!("/proc/{worker}/exe").into(),
    };
    let init_sha256 = crate::init::measure(&executable).unwrap_or_default();
    let passed = observed.as_ref().map_err(Clone::clone).and_then(|observed| {
        let mut differences = compare::differences(plan, observed, reported.as_ref(), subject);
        if init_sha256 != crate::init::SHA256 {
            differences.push("its init is not the one that this immure was built with".into());
        }
        #[cfg(test_hooks)]
        let differences =
            if crate::engine::weaken::drops("gate") { Vec::new() } else { differences };
        if differences.is_empty() { Ok(Passed(())) } else { Err(refusal(&differences.join("\n"))) }
    });
    Verdict { observed: observed.ok(), reported, init_sha256, passed }
}

fn refusal(cause: &str) -> Error {
    Error::new("the gate refused: the confinement differs from the plan, so the worker never ran")
        .because(cause)
        .remedy("check the engine with `immure toolroot verify` and `immure doctor`")
}
