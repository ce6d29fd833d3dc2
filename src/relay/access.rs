//! What a worker asks for, in the form that the relay authorises and records.

use super::active::ActiveGrant;
use super::authority::RuleMatch;
use crate::base::text::shell_word;
use crate::policy::grant::{Endpoint, GrantKind};
use crate::record::Usage;

pub trait AccessRequest: Sync {
    /// The name of the kind of grant that could allow it.
    fn kind(&self) -> &'static str;

    /// One line for its receipt. It must leave out what often holds a token, such as a query.
    fn describe(&self) -> String;

    /// Whether the rules of `grant` cover it, whatever state that grant is in.
    fn matches(&self, grant: &ActiveGrant) -> RuleMatch;

    /// The flag of `run` and `grant` that would allow it.
    fn flag(&self) -> Option<String> {
        None
    }

    /// The host to ask the user for, under `--ask`.
    fn host(&self) -> Option<&Endpoint> {
        None
    }

    /// The least to ask the user for under `--ask`, in the terms of a `grant` that it is addressed to.
    fn proposal(&self, _grant: &ActiveGrant) -> Option<GrantKind> {
        None
    }

    /// Whether it takes no use of its grant, as a step that only leads up to an operation.
    fn is_free(&self) -> bool {
        false
    }

    /// What to set aside for it from the budget of `grant`.
    fn reservation(&self, _grant: &ActiveGrant) -> Option<Usage> {
        None
    }

    /// The id of the grant that the worker named, which a refusal is filed under.
    fn named_grant(&self) -> Option<&str> {
        None
    }

    /// The worker's key for making a retry safe.
    fn key(&self) -> Option<&str> {
        None
    }
}

pub fn allow_flag(to: &Endpoint) -> String {
    let rule = if matches!(to.port, 80 | 443) { to.host.to_string() } else { to.to_string() };
    format!("--allow {}", shell_word(rule))
}

/// A request that no grant can allow.
pub struct Unroutable {
    pub kind: &'static str,
    pub description: String,
}

impl AccessRequest for Unroutable {
    fn kind(&self) -> &'static str {
        self.kind
    }

    fn describe(&self) -> String {
        self.description.clone()
    }

    fn matches(&self, _: &ActiveGrant) -> RuleMatch {
        RuleMatch::Unrelated
    }
}
