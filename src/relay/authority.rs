//! Who may do what, as a pure state machine: the time is an argument, and nothing here does I/O.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::grant::GrantSpec;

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
    /// The grant's uses or bytes are spent.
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
    /// Its uses or bytes are spent.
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
    /// The loopback port inside that leads to it.
    pub port: Option<u16>,
}

impl Grant {
    pub fn new(spec: &GrantSpec, origin: Origin, given_at: Timestamp) -> Self {
        Self {
            id: spec.id.clone(),
            kind: spec.kind.name().into(),
            scope: spec.scope(),
            origin,
            given_at,
            expires_at: (spec.expires)
                .map(|span| given_at.checked_add(span.0).unwrap_or(Timestamp::MAX)),
            uses: spec.uses,
            used: 0,
            max_bytes: spec.max_bytes.map(|size| size.0),
            bytes: 0,
            revoked: false,
            port: None,
        }
    }

    pub fn state(&self, now: Timestamp) -> GrantState {
        let spent = |limit: Option<u64>, used| limit.is_some_and(|limit| used >= limit);
        if self.revoked {
            GrantState::Revoked
        } else if self.expired(now) {
            GrantState::Expired
        } else if spent(self.uses, self.used) || spent(self.max_bytes, self.bytes) {
            GrantState::Consumed
        } else {
            GrantState::Active
        }
    }

    fn expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| now >= end)
    }

    /// Lets an open operation move `bytes` more, if the grant still stands and has room.
    pub fn spend(&mut self, bytes: u64, now: Timestamp) -> Result<(), Cut> {
        if self.revoked {
            return Err(Cut::Revoked);
        }
        if self.expired(now) {
            return Err(Cut::Expired);
        }
        let total = self.bytes.saturating_add(bytes);
        self.bytes = total.min(self.max_bytes.unwrap_or(total).max(self.bytes));
        if self.bytes < total { Err(Cut::MaxBytes) } else { Ok(()) }
    }

    fn denial(&self, now: Timestamp) -> Option<Denial> {
        let (refusal, what) = match self.state(now) {
            GrantState::Active => return None,
            GrantState::Revoked => (Refusal::GrantRevoked, "was revoked"),
            GrantState::Expired => (Refusal::GrantExpired, "has expired"),
            GrantState::Consumed => (Refusal::GrantAlreadyConsumed, "is used up"),
        };
        let reason = format!("the grant `{}` {what}", self.id);
        Some(Denial { refusal, grant: Some(self.id.clone()), reason })
    }

    pub fn status(&self, now: Timestamp) -> GrantStatus {
        GrantStatus { state: self.state(now), grant: self.clone() }
    }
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

/// What ends an operation that is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    Revoked,
    Expired,
    MaxBytes,
    AttemptEnded,
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Revoked => "the grant was revoked",
            Self::Expired => "the grant expired",
            Self::MaxBytes => "the grant's max_bytes was reached",
            Self::AttemptEnded => "the attempt ended",
        })
    }
}

impl std::error::Error for Cut {}

/// How one grant stands to one operation, whatever the grant's state.
#[derive(Debug, Clone, PartialEq)]
pub enum Fit {
    Unrelated,
    /// The operation is addressed to this grant, which does not allow it, for this reason.
    Mismatch(String),
    /// Of several live grants that fit, the oldest of those that reach furthest is used.
    Fits {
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
    fits: impl IntoIterator<Item = Fit>,
    now: Timestamp,
) -> Result<usize, Denial> {
    let mut chosen: Option<(u8, usize)> = None;
    // The refusal speaks of the newest of the grants that came closest.
    let (mut dead, mut mismatched) = (None, None);
    for (index, (grant, fit)) in grants.iter().zip(fits).enumerate() {
        match fit {
            Fit::Unrelated => {}
            Fit::Mismatch(why) => {
                mismatched = grant.denial(now).or(Some(Denial::mismatch(&grant.id, &why)));
            }
            Fit::Fits { .. } if grant.state(now) != GrantState::Active => dead = Some(grant),
            Fit::Fits { reach } if chosen.is_none_or(|(best, _)| reach > best) => {
                chosen = Some((reach, index));
            }
            Fit::Fits { .. } => {}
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
