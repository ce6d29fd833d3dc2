//! Reads and changes an attempt's authority.

use jiff::Timestamp;

use crate::base::runtime;
use crate::base::{Context, ErrorKind, Result};
use crate::policy::GrantSpec;
use crate::policy::Publish;
use crate::record::GrantStatus;
use crate::record::evidence::Published;
use crate::relay::config::Variables;
use crate::relay::control::RelayRequest;
use crate::relay::{self, History};
use crate::store::AttemptDir;

/// Gives a running attempt more grants. Their secrets are read from `context`. With `rename`, an id
/// that is taken gets a number.
pub fn grant(
    attempt: &AttemptDir,
    grants: Vec<GrantSpec>,
    rename: bool,
    context: &Context,
) -> Result<Vec<GrantStatus>> {
    let variables = Variables::named_by(&grants, context);
    attempt.relay(RelayRequest::Grant { grants, variables, rename })?.into_grants()
}

/// Shows ports of a running attempt on the host's loopback, until it ends.
pub fn publish(attempt: &AttemptDir, ports: &[Publish]) -> Result<Vec<Published>> {
    runtime::block_on(attempt.publish(ports.into()))
}

/// The attempt's grants, and whether it has ended. If it has, they are as they stood then.
pub fn list(attempt: &AttemptDir) -> Result<(Vec<GrantStatus>, bool)> {
    match attempt.is_live().then(|| attempt.relay(RelayRequest::Grants)) {
        Some(Ok(reply)) => Ok((reply.into_grants()?, false)),
        Some(Err(error)) if attempt.evidence()?.ended.is_none() && attempt.is_live() => Err(error),
        _ => {
            let end = attempt.evidence()?.ended.unwrap_or_else(Timestamp::now);
            Ok((relay::read(&attempt.relay_dir())?.grants(end), true))
        }
    }
}

/// Reads the receipt log, and checks its chain and its end.
pub fn receipts(attempt: &AttemptDir) -> Result<History> {
    // The evidence is read first: if it has a head, the log was complete by then.
    let recorded = attempt.evidence()?.relay;
    let history = relay::read(&attempt.relay_dir())?;
    if recorded.is_some_and(|summary| summary.head != history.summary.head) {
        return Err(ErrorKind::Damaged
            .error("the receipt log fails its check at its end")
            .because("its last line is not the one that the attempt's evidence records"));
    }
    Ok(history)
}
