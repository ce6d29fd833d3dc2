//! Decides who may do what. It is a pure state machine: the time is an argument, and it does no
//! I/O.

use std::fmt;

use jiff::Timestamp;

use crate::base::Result;
use crate::policy::GrantSpec;
use crate::record::{Grant, GrantState, GrantStatus, Origin, Refusal, Usage};

impl Grant {
    pub fn new(spec: &GrantSpec, origin: Origin, given_at: Timestamp) -> Self {
        Self {
            id: spec.id.clone(),
            kind: spec.kind.name().into(),
            scope: spec.kind.terms().scope(),
            origin,
            given_at,
            expires_at: (spec.expires)
                .map(|span| given_at.checked_add(span.0).unwrap_or(Timestamp::MAX)),
            uses: spec.uses,
            used: 0,
            max_bytes: spec.max_bytes.map(|size| size.0),
            bytes: 0,
            revoked: false,
            superseded: false,
            port: None,
            budget: spec.kind.terms().budget(),
            usage: None,
        }
    }

    pub fn state(&self, now: Timestamp) -> GrantState {
        let spent = |limit: Option<u64>, used| limit.is_some_and(|limit| used >= limit);
        if self.revoked {
            GrantState::Revoked
        } else if self.expired(now) {
            GrantState::Expired
        } else if self.superseded
            || spent(self.uses, self.used)
            || spent(self.max_bytes, self.bytes)
            || self.is_over_budget(Usage::default())
        {
            GrantState::Consumed
        } else {
            GrantState::Active
        }
    }

    /// Whether its budget is spent, if `reserved` counts as spent too.
    pub fn is_over_budget(&self, reserved: Usage) -> bool {
        self.budget
            .is_some_and(|budget| reserved.plus(self.usage.unwrap_or_default()).exhausts(budget))
    }

    fn expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| now >= end)
    }

    /// Lets an open operation move `bytes` more, if the grant still stands and has room.
    pub fn spend(&mut self, bytes: u64, now: Timestamp) -> Result<(), CancelReason> {
        if self.revoked {
            return Err(CancelReason::Revoked);
        }
        if self.expired(now) {
            return Err(CancelReason::Expired);
        }
        let total = self.bytes.saturating_add(bytes);
        self.bytes = total.min(self.max_bytes.unwrap_or(total).max(self.bytes));
        if self.bytes < total { Err(CancelReason::MaxBytes) } else { Ok(()) }
    }

    fn denial(&self, now: Timestamp) -> Option<Denial> {
        let (refusal, what) = match self.state(now) {
            GrantState::Active => return None,
            GrantState::Revoked => (Refusal::GrantRevoked, "was revoked"),
            GrantState::Expired => (Refusal::GrantExpired, "has expired"),
            GrantState::Consumed if self.is_over_budget(Usage::default()) => {
                (Refusal::GrantAlreadyConsumed, "has spent its budget")
            }
            GrantState::Consumed => (Refusal::GrantAlreadyConsumed, "is used up"),
        };
        let reason = format!("the grant `{}` {what}", self.id);
        Some(Denial { refusal, grant: Some(self.id.clone()), reason })
    }

    pub fn status(&self, now: Timestamp) -> GrantStatus {
        GrantStatus { state: self.state(now), grant: self.clone() }
    }
}

/// What ends an operation that is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CancelReason {
    Revoked,
    Expired,
    MaxBytes,
    AttemptEnded,
}

impl fmt::Display for CancelReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Revoked => "the grant was revoked",
            Self::Expired => "the grant expired",
            Self::MaxBytes => "the grant's max_bytes was reached",
            Self::AttemptEnded => "the attempt ended",
        })
    }
}

impl std::error::Error for CancelReason {}

/// Whether one grant's rules cover one operation, whatever the grant's state.
#[derive(Debug, Clone, PartialEq)]
pub enum RuleMatch {
    Unrelated,
    /// The operation is addressed to this grant, which does not allow it, for this reason.
    Mismatch(String),
    /// The rules cover it. Of several active grants, the oldest with the highest reach is used.
    Matches {
        reach: u8,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Denial {
    pub refusal: Refusal,
    pub grant: Option<String>,
    pub reason: String,
}

impl Denial {
    pub fn mismatch(grant: &str, why: &str) -> Self {
        let reason = format!("the grant `{grant}` does not allow this: {why}");
        Self { refusal: Refusal::GrantOpMismatch, grant: Some(grant.into()), reason }
    }
}

/// The index of the grant that authorises an operation, given how each of `grants` fits it.
pub fn decide(
    grants: &[Grant],
    rule_matches: impl IntoIterator<Item = RuleMatch>,
    now: Timestamp,
) -> Result<usize, Denial> {
    let mut chosen: Option<(u8, usize)> = None;
    // The refusal speaks of the newest of the grants that came closest.
    let (mut dead, mut mismatched) = (None, None);
    for (index, (grant, rule_match)) in grants.iter().zip(rule_matches).enumerate() {
        match rule_match {
            RuleMatch::Unrelated => {}
            RuleMatch::Mismatch(why) => {
                mismatched = grant.denial(now).or(Some(Denial::mismatch(&grant.id, &why)));
            }
            RuleMatch::Matches { .. } if grant.state(now) != GrantState::Active => {
                dead = Some(grant)
            }
            RuleMatch::Matches { reach } if chosen.is_none_or(|(best, _)| reach > best) => {
                chosen = Some((reach, index));
            }
            RuleMatch::Matches { .. } => {}
        }
    }
    chosen.map(|(_, index)| index).ok_or_else(|| {
        dead.and_then(|grant| grant.denial(now)).or(mismatched).unwrap_or(Denial {
            refusal: Refusal::UnknownGrant,
            grant: None,
            reason: "no grant covers it".into(),
        })
    })
}

/// A grant's verdict on an operation that is addressed to it: its reach, or why it does not allow it.
impl From<Result<u8, String>> for RuleMatch {
    fn from(verdict: Result<u8, String>) -> Self {
        verdict.map_or_else(Self::Mismatch, |reach| Self::Matches { reach })
    }
}
