//! Reads what the earlier attempts in a chain of resumes have spent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::history::Follower;
use crate::base::{ErrorKind, Result};
use crate::record::{Grant, Origin};

const REMEDY: &str = "apply the attempt's work, and start a new one with `immure run`";

/// The receipt log of an attempt that is resumed or forked.
pub struct EarlierLog {
    pub dir: PathBuf,
    /// The hash of its last line, as the attempt's evidence recorded it.
    pub head: Option<String>,
    /// Whether its attempt is still running, so that it has no last line yet.
    pub is_open: bool,
    /// Whether its attempt keeps the grants with limited uses, bytes or spending, which are then revoked here.
    pub keeps_budgets: bool,
}

/// Each grant that a policy gave, by its id, as far spent as any of the logs says.
/// With `has_own_budget`, a fork was given a budget, and starts with nothing of it spent.
pub fn spent_grants(logs: &[EarlierLog], has_own_budget: bool) -> Result<BTreeMap<String, Grant>> {
    let mut spent: BTreeMap<String, Grant> = BTreeMap::new();
    for log in logs {
        let state = Follower::new(&log.dir).into_final_state();
        let (head, ledger) = state.map_err(|error| error.remedy(REMEDY))?;
        if head != log.head && !log.is_open {
            return Err(ErrorKind::Damaged
                .error("the receipt log does not end as the attempt's evidence says")
                .because("a revocation or a use may be missing from it")
                .remedy(REMEDY));
        }
        let given = ledger.grants.into_iter().filter(|grant| grant.origin == Origin::Policy);
        for mut grant in given.chain(ledger.carried) {
            if log.keeps_budgets && has_own_budget {
                (grant.budget, grant.usage) = (None, None);
            }
            let known = spent.entry(grant.id.clone()).or_insert_with(|| grant.clone());
            known.used = known.used.max(grant.used);
            known.bytes = known.bytes.max(grant.bytes);
            known.revoked |= grant.revoked;
            known.revoked |= log.keeps_budgets
                && (grant.uses.is_some() || grant.max_bytes.is_some() || grant.budget.is_some());
            known.usage =
                known.usage.into_iter().chain(grant.usage).reduce(|a, b| a.combine(b, u64::max));
            known.given_at = known.given_at.min(grant.given_at);
        }
    }
    Ok(spent)
}
