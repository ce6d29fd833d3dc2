//! What `--debug` allows, and what it still does not.

use super::refusals::{refused, try_run};
use crate::base::Result;
use crate::plan::Isolation;
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::pair::Pair;
use crate::proof::probe::Probe;
use crate::proof::stage::Stage;

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    if stage.capabilities().isolation == Isolation::OwnKernel {
        return ledger.run(&mut Ok(stage), table! {
            "process.debug_refused", 2, "--debug is refused where a tracer could get past the filter" =>
                |stage| Ok(refused(&try_run(stage, &["--debug"], &[])?, "cannot give --debug", &try_run(stage, &[], &[])?));
        });
    }
    ledger.run(&mut Pair::start(stage, &["--debug"]), table! {
        "process.debug_child", 3, "with --debug the worker can debug its own child" => child;
        "process.debug_init", 3, "with --debug init is still out of reach" => init;
        "process.debug_filter", 3, "with --debug a tracer gets no call past the filter" => filter;
        "process.debug_evidence", 8, "the evidence says that the attempt ran with --debug" => evidence;
    });
}

fn child(pair: &mut Pair) -> Result<Finding> {
    let Ok(unconfined) = pair.control.ask(Probe::DebugChild)? else {
        return Ok(Finding::unproved("this host lets no process trace its child"));
    };
    Ok(Finding::work(
        &pair.attempt.worker.ask(Probe::DebugChild)?,
        &unconfined,
        format!("by {unconfined}"),
    ))
}

/// The control has no init, so it aims the same calls at its child.
fn init(pair: &mut Pair) -> Result<Finding> {
    Ok(Finding::denial(
        &pair.attempt.worker.ask(Probe::DebugParent)?,
        &pair.control.ask(Probe::DebugChild)?,
    ))
}

fn filter(pair: &mut Pair) -> Result<Finding> {
    let (confined, control) =
        (pair.attempt.worker.ask(Probe::CallByTracer)?, pair.control.ask(Probe::CallByTracer)?);
    Ok(match &confined {
        Err(failure) if failure.errno.is_none() && control.is_ok() => {
            Finding::unproved(&failure.text)
        }
        _ => Finding::denial(&confined, &control),
    })
}

fn evidence(pair: &mut Pair) -> Result<Finding> {
    let recorded = &pair.attempt.evidence()?["debug"];
    Ok(Finding::holds(*recorded == true, format!("debug is {recorded}")))
}
