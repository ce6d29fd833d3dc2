//! What the user can ask of a live relay. These requests come only from the host.

use serde::{Deserialize, Serialize};

use super::config::Variables;
use crate::base::{Budget, Error, Result, Size, Span};
use crate::policy::GrantSpec;
use crate::policy::grant::GrantKind;
use crate::record::{GrantStatus, Question};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RelayRequest {
    Grant {
        grants: Vec<GrantSpec>,
        variables: Variables,
        /// Whether an id that is taken gets a number, for grants that the user did not name.
        rename: bool,
    },
    /// Gives a revoked, expired or consumed grant again, with the same scope.
    Renew {
        id: String,
        limits: GrantLimits,
    },
    /// Lets an `http` or `packages` grant reach private addresses from now on.
    AllowPrivate {
        id: String,
    },
    /// With no id, every grant.
    Revoke {
        id: Option<String>,
    },
    Grants,
    Pending,
    Approve {
        question: String,
        scope: ApprovalScope,
    },
    Deny {
        question: String,
        /// Whether the same host is refused unasked from now on.
        always: bool,
    },
}

/// Limits that replace a grant's own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct GrantLimits {
    pub expires: Option<Span>,
    pub uses: Option<u64>,
    pub max_bytes: Option<Size>,
    #[serde(default)]
    pub budget: Option<Budget>,
}

impl GrantLimits {
    pub fn apply(self, mut spec: GrantSpec) -> GrantSpec {
        if let GrantKind::Http(http) = &mut spec.kind {
            http.budget = self.budget.or(http.budget);
        }
        GrantSpec {
            expires: self.expires.or(spec.expires),
            uses: self.uses.or(spec.uses),
            max_bytes: self.max_bytes.or(spec.max_bytes),
            ..spec
        }
    }
}

/// How far an approval goes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalScope {
    Once,
    For(Span),
    Attempt,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RelayReply {
    Grants(Vec<GrantStatus>),
    Questions(Vec<Question>),
}

impl RelayReply {
    pub fn into_grants(self) -> Result<Vec<GrantStatus>> {
        match self {
            Self::Grants(grants) => Ok(grants),
            Self::Questions(_) => Err(Error::new("the relay answered with no list of grants")),
        }
    }

    pub fn into_questions(self) -> Result<Vec<Question>> {
        match self {
            Self::Questions(questions) => Ok(questions),
            Self::Grants(_) => Err(Error::new("the relay answered with no list of questions")),
        }
    }
}
