//! The state of a grant, as the receipt log and the JSON output have it.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::usage::Usage;
use crate::base::Budget;

/// Why an operation had no authority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// No grant covers it.
    UnknownGrant,
    /// The grant's time is over.
    GrantExpired,
    /// The user withdrew the grant.
    GrantRevoked,
    /// The grant's uses, bytes or budget are spent.
    GrantAlreadyConsumed,
    /// The grant does not allow this operation.
    GrantOpMismatch,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Whether a grant still gives authority. Only `active` ever changes to another state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GrantState {
    /// It gives authority.
    Active,
    /// Its time is over.
    Expired,
    /// The user withdrew it.
    Revoked,
    /// Its uses, bytes or budget are spent.
    Consumed,
}

impl fmt::Display for GrantState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How a grant came to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The policy, a preset or a flag of `run`.
    Policy,
    /// `immure grant`.
    Command,
    /// `immure approve`.
    Approval,
}

/// A grant's terms, and how much of them is used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub id: String,
    pub kind: String,
    /// What it allows, in words.
    pub scope: String,
    pub origin: Origin,
    pub given_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub uses: Option<u64>,
    pub used: u64,
    pub max_bytes: Option<u64>,
    pub bytes: u64,
    pub revoked: bool,
    /// Whether a later grant has its id, and so has taken its place.
    #[serde(skip)]
    pub superseded: bool,
    /// The loopback port inside that leads to it.
    pub port: Option<u16>,
    /// What its model requests may spend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// What its model requests have spent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// A grant as it stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GrantStatus {
    #[serde(flatten)]
    pub(crate) grant: Grant,
    /// Whether it still gives authority.
    pub state: GrantState,
}

impl std::ops::Deref for GrantStatus {
    type Target = Grant;

    fn deref(&self) -> &Grant {
        &self.grant
    }
}

/// What the worker wants and the user has yet to allow or refuse.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    /// What `approve` and `deny` take.
    pub id: String,
    /// The host that an approval would allow. Empty if there is a `scope`.
    pub host: String,
    /// The port that an approval would allow. 0 if there is a `scope`.
    pub port: u16,
    /// What an approval would allow, if that is no host: a push, a tool or a request, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// The request that raised the question, escaped.
    pub operation: String,
    /// When it was raised.
    pub asked_at: Timestamp,
    /// When silence becomes a refusal.
    pub deadline: Timestamp,
    /// How many requests wait for the answer now.
    pub waiting: usize,
}

impl Question {
    /// What an approval would allow, in words.
    pub fn subject(&self) -> String {
        self.scope.clone().unwrap_or_else(|| format!("{}:{}", self.host, self.port))
    }
}

/// How a question was closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// A grant now covers it.
    Approved,
    /// The user refused.
    Denied,
    /// The time ran out, or the attempt ended.
    Unanswered,
}
