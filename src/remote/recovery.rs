//! Settles an attempt whose link is over, through a new one if there is anything to reach.

use std::sync::Arc;
use std::time::Duration;

use super::client::RemoteSandbox;
use super::cluster::{Needs, Phase, Status};
use super::connection::Observers;
use super::link;
use super::route::Route;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::record::{AttemptOutcome, Evidence, OutcomeKind, Settlement};
use crate::sandbox::AttemptPaths;

/// How long a job that only fetches work may wait for its node.
const FETCH_WAIT: Duration = Duration::from_mins(2);
/// The same for one that only removes a copy.
const CLEAR_WAIT: Duration = Duration::from_secs(30);
/// That job can be cancelled in its turn.
const CLEAR_TRIES: u32 = 3;

/// Ends the worker and brings its files back. `connected` gets the new link, which is still needed
/// once the record is stored.
pub async fn recover(
    route: &Arc<Route>,
    paths: &AttemptPaths,
    evidence: &mut Evidence,
    observers: Observers,
    connected: &mut Option<Arc<RemoteSandbox>>,
) -> Result<Settlement> {
    let status = route.status().await;
    note_memory(evidence, &status);
    let phase = status.map(|status| status.phase);
    if let Some(Phase::Ended(reason)) = &phase {
        let Some(node) = route.node_with_files() else { return Ok(give_up(evidence, reason)) };
        if let Err(error) = return_to(route, &node, FETCH_WAIT).await {
            let _ = route.release().await;
            let error = error.within(format!("cannot fetch the work from the node {node}"));
            return Err(error.remedy("run `immure reconcile` once that node takes jobs again"));
        }
    }
    let collect = async {
        let sandbox = connected.insert(RemoteSandbox::connect(route, paths, observers).await?);
        sandbox.collect(evidence, Duration::ZERO, std::future::pending()).await
    };
    let collected = collect.await;
    // A container can be running again before the cluster has said why it ended.
    note_memory(evidence, &route.status().await);
    match (collected, phase) {
        (Err(error), _) if error.kind() == ErrorKind::NotFound => {
            Ok(give_up(evidence, &error.one_line()))
        }
        (Err(error), Some(Phase::Ending(reason))) if error.kind() == ErrorKind::Unreachable => {
            Ok(give_up(evidence, &reason))
        }
        (collected, _) => {
            collected.with_context(|| format!("cannot settle it on {}", route.address.name))
        }
    }
}

/// Has a node drop its copy of work that is recorded here, if the job ended before it could.
pub async fn clear_node(route: &Arc<Route>, paths: &AttemptPaths) -> Result<()> {
    let Some(node) = route.node_with_files() else { return Ok(()) };
    let clear = async || {
        return_to(route, &node, CLEAR_WAIT).await?;
        let sandbox = RemoteSandbox::connect(route, paths, Observers::default()).await?;
        sandbox.leave(true).await.then_some(()).ok_or_else(link::lost)
    };
    for _ in 1..CLEAR_TRIES {
        match clear().await {
            Err(error) if error.kind() == ErrorKind::Unreachable => {}
            cleared => return cleared,
        }
    }
    clear().await
}

/// Replaces the attempt's job by a small one on `node`.
async fn return_to(route: &Route, node: &str, wait: Duration) -> Result<()> {
    route.release().await?;
    route.allocate(&Needs { node: Some(node.into()), ..Needs::default() }, Some(wait), |_| ()).await
}

fn note_memory(evidence: &mut Evidence, status: &Option<Status>) {
    if status.as_ref().is_some_and(|status| status.ran_out_of_memory)
        && evidence.outcome().kind == OutcomeKind::Lost
    {
        evidence.outcome = Some(AttemptOutcome::out_of_memory());
    }
}

/// Settles with the files that are here already, since the others are gone for good.
fn give_up(evidence: &mut Evidence, reason: &str) -> Settlement {
    evidence.gaps.push(format!("no scan was made there: {reason}"));
    evidence.hints.push(format!(
        "the work is as it was at the last checkpoint, or else at the start: {reason}"
    ));
    Settlement::default()
}
