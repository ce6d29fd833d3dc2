//! The gate: the worker starts only if what the kernel says about it equals the plan.

mod compare;
mod gvisor;
mod mounts;
pub mod observe;
mod subject;

pub use self::subject::Subject;
use crate::base::{Error, ErrorKind, Result, ResultExt};
use crate::plan::{Isolation, Plan};
use crate::record::{Observed, Reported};

/// Proof that the gate passed. Only [`check`] makes one, and no process is released without one.
pub struct Passed(());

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
        (Some(worker), Some(init)) => observe::process(worker, init, plan.capabilities.isolation)
            .context("the gate cannot read the worker")
            .map_err(|error| error.remedy("check that /proc is mounted, and run `immure doctor`")),
        _ => Err(refusal("the kernel did not say which process is the worker")),
    };
    // Under gVisor that process is no process of the host, and the file that it runs is read.
    let executable = match (plan.capabilities.isolation, subject.worker) {
        (Isolation::OwnKernel, _) | (_, None) => subject.init_file.to_owned(),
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
    ErrorKind::Denied
        .error("the gate refused: the confinement differs from the plan, so the worker never ran")
        .because(cause)
        .remedy("check the engine with `immure toolroot verify` and `immure doctor`")
}
