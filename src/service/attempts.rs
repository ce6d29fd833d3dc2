//! Ends, settles and removes attempts.

use super::location;
use crate::base::{Error, ErrorKind, Result, Span};
use crate::record::{Evidence, State};
use crate::store::{AttemptDir, Store};

/// Settles an attempt whose supervisor died. Any other is left as it is.
pub async fn reconcile(attempt: &AttemptDir) -> Result<Evidence> {
    attempt.reconcile_at(&mut *location::of(attempt)).await
}

/// Ends an attempt through its supervisor, or reconciles it if that is dead.
pub async fn stop(attempt: &AttemptDir, grace: Option<Span>) -> Result<Evidence> {
    match attempt.stop(grace).await? {
        evidence if evidence.state == State::Unknown => reconcile(attempt).await,
        evidence => Ok(evidence),
    }
}

/// Removes an attempt. With `force`, a live one is stopped and its work is dropped. Returns
/// warnings about what may be left elsewhere.
pub async fn remove(attempt: &AttemptDir, force: bool) -> Result<Vec<Error>> {
    attempt.remove_at(&mut *location::of(attempt), force).await
}

/// Stops the attempts at once, so that none waits out another's grace period.
pub async fn stop_each(attempts: &[AttemptDir], grace: Option<Span>) -> Vec<Result<Evidence>> {
    let mut stopping = tokio::task::JoinSet::new();
    for (at, attempt) in attempts.iter().cloned().enumerate() {
        stopping.spawn(async move { (at, stop(&attempt, grace).await) });
    }
    let mut stopped = stopping.join_all().await;
    stopped.sort_by_key(|(at, _)| *at);
    stopped.into_iter().map(|(_, evidence)| evidence).collect()
}

/// Stops every attempt. Gives the id of each, or why it is not settled.
pub async fn stop_all(store: &Store) -> Result<Vec<Result<String>>> {
    let all = store.unsettled()?;
    let id = |(attempt, stopped): (&AttemptDir, Result<Evidence>)| match stopped
        .and_then(|evidence| status(attempt, &evidence))
    {
        Err(error) if attempt.exists() => Err(error),
        _ => Ok(attempt.id().to_owned()),
    };
    Ok(all.iter().zip(stop_each(&all, None).await).map(id).collect())
}

/// The worker's exit status. Fails unless the attempt is settled.
pub fn status(attempt: &AttemptDir, evidence: &Evidence) -> Result<u8> {
    if evidence.state == State::Settled {
        return Ok(evidence.outcome().status);
    }
    let cause = match &evidence.settlement {
        Some(scan) if scan.survivors.is_empty() => "its record could not be written",
        Some(_) => "some of its processes outlived SIGKILL, which a hung file system can cause",
        None => "its supervisor died before it had scanned",
    };
    Err(ErrorKind::WrongState
        .error(format!("the attempt {} is not settled", attempt.label()))
        .because(cause)
        .remedy(format!("run `immure reconcile {}`", attempt.label())))
}
