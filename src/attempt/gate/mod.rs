//! The gate: the worker runs only if the kernel's account of it equals the plan.

mod compare;
mod mounts;
mod observe;

pub use observe::Observed;

use crate::error::{Context, Error, Result};
use crate::plan::Plan;

/// Only [`check`] makes one, and no process is released without one.
pub struct Passed(());

/// The pids are those that the kernel vouched for; `unit` is the scope, if there is to be one.
pub fn check(
    plan: &Plan,
    init: Option<i32>,
    worker: Option<i32>,
    unit: Option<&str>,
) -> (Option<Observed>, Result<Passed>) {
    let (Some(init), Some(worker)) = (init, worker) else {
        return (None, Err(refusal("the kernel did not say which process is the worker")));
    };
    let observed = match observe::process(worker, init).context("the gate cannot read the worker") {
        Ok(observed) => observed,
        Err(error) => {
            return (
                None,
                Err(error.remedy("check that /proc is mounted, and run `immure doctor`")),
            );
        }
    };
    let differences = compare::differences(plan, &observed, unit);
    #[cfg(debug_assertions)]
    let differences = if crate::engine::weaken::drops("gate") { Vec::new() } else { differences };
    let verdict =
        if differences.is_empty() { Ok(Passed(())) } else { Err(refusal(&differences.join("\n"))) };
    (Some(observed), verdict)
}

fn refusal(cause: &str) -> Error {
    Error::new("the gate refused: the confinement differs from the plan, so the worker never ran")
        .because(cause)
        .remedy("check the engine with `immure toolroot verify` and `immure doctor`")
}
