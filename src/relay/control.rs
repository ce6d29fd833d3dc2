//! What the user can ask of a live relay. These requests come only from the host.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::authority::{Cut, Grant, Origin};
use super::held::Held;
use super::receipts::Entry;
use super::state::State;
use super::{Event, GrantState, GrantStatus, Question, Relay};
use crate::error::{Context, Error, Result};
use crate::policy::grant::{GrantKind, GrantSpec};
use crate::units::{Size, Span};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Grant {
        grants: Vec<GrantSpec>,
        variables: Variables,
        /// Whether an id that is taken gets a number, for grants that the user did not name.
        rename: bool,
    },
    /// Gives a grant that is dead once more, with the same scope.
    Renew {
        id: String,
        limits: Limits,
    },
    /// With no id, every grant.
    Revoke {
        id: Option<String>,
    },
    Grants,
    Pending,
    Approve {
        question: String,
        scope: Scope,
    },
    Deny {
        question: String,
        /// Whether the same host is refused unasked from now on.
        always: bool,
    },
}

/// Limits that replace a grant's own.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    pub expires: Option<Span>,
    pub uses: Option<u64>,
    pub max_bytes: Option<Size>,
}

impl Limits {
    pub fn apply(self, spec: GrantSpec) -> GrantSpec {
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
pub enum Scope {
    Once,
    For(Span),
    Attempt,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Grants(Vec<GrantStatus>),
    Questions(Vec<Question>),
}

impl Reply {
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

/// Variables of the user's present shell, which win over the supervisor's own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Those of this process that `grants` name.
    pub fn named_by(grants: &[GrantSpec]) -> Self {
        let names = grants.iter().flat_map(|grant| match &grant.kind {
            GrantKind::Http(http) => http.credential.as_ref().map_or(&[][..], |c| c.env.as_slice()),
            GrantKind::Exec(exec) => &exec.env,
            GrantKind::Tunnel(_) | GrantKind::Port(_) => &[],
        });
        Self(names.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect())
    }

    pub(super) fn require(&self, name: &str) -> Result<String> {
        self.0.get(name).cloned().or_else(|| std::env::var(name).ok()).ok_or_else(|| {
            Error::new(format!("the variable {name} is not set on the host"))
                .remedy(format!("export {name}; it stays on the host"))
        })
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Relay {
    pub async fn handle(&self, request: Request) -> Result<Reply> {
        Ok(match request {
            Request::Grant { grants, variables, rename } => {
                Reply::Grants(self.grant(grants, &variables, rename).await?)
            }
            Request::Renew { id, limits } => {
                let held = self.latest(&id)?;
                let spec = limits.apply(held.spec.clone());
                Reply::Grants(self.grant(vec![spec], &held.variables, false).await?)
            }
            Request::Revoke { id } => Reply::Grants(self.revoke(id.as_deref()).await?),
            Request::Grants => Reply::Grants(self.grants()),
            Request::Pending => Reply::Questions(self.pending()),
            Request::Approve { question, scope } => {
                Reply::Grants(vec![self.approve(&question, scope)?])
            }
            Request::Deny { question, always } => {
                Reply::Questions(vec![self.deny(&question, always)?])
            }
        })
    }

    pub(super) fn grants(&self) -> Vec<GrantStatus> {
        let now = self.now();
        self.state().ledger.grants.iter().map(|grant| grant.status(now)).collect()
    }

    fn latest(&self, id: &str) -> Result<Arc<Held>> {
        let state = self.state();
        let held = state.held.iter().rfind(|held| held.id() == id);
        held.cloned().ok_or_else(|| no_such_grant(&state, id))
    }

    /// All that can be refused comes first, so that a refused request gives none of its grants.
    async fn grant(
        &self,
        specs: Vec<GrantSpec>,
        variables: &Variables,
        rename: bool,
    ) -> Result<Vec<GrantStatus>> {
        GrantSpec::validate_all(&specs)?;
        let mut doors = self.doors.lock().await;
        self.state().check_room(specs.len())?;
        let mut prepared = Vec::new();
        for mut spec in specs {
            if rename {
                spec.id = self.state().unused_id(&spec.id);
            }
            self.check_unclaimed(&spec)?;
            // A credential's command may wait at a prompt, and the attempt's end needs the doors.
            let held = self.ended.run_until_cancelled(Held::prepare(self, spec, variables)).await;
            let held = held.ok_or_else(|| Error::new("the attempt has ended"))??;
            prepared.push((doors.open_for(self, &held.spec).await?, held));
        }
        let mut given = Vec::new();
        for (port, held) in prepared {
            let now = self.now();
            let grant = Grant { port, ..Grant::new(&held.spec, Origin::Command, now) };
            given.push(self.give(grant, held)?);
        }
        Ok(given)
    }

    pub(super) fn give(&self, grant: Grant, held: Held) -> Result<GrantStatus> {
        let status = grant.status(self.now());
        self.state().add(grant.given_at, grant, held)?;
        self.emit(Event::Granted(status.clone()));
        self.close_covered_questions();
        Ok(status)
    }

    /// An id or a port passes to a new grant only once the old one is dead.
    fn check_unclaimed(&self, spec: &GrantSpec) -> Result<()> {
        let (now, state) = (self.now(), self.state());
        let mut live = (state.held.iter().zip(&state.ledger.grants))
            .filter(|(_, grant)| grant.state(now) == GrantState::Active);
        match live.find_map(|(held, _)| Some((held.id(), spec.clash(&held.spec)?))) {
            Some((holder, claim)) => {
                Err(Error::new(format!("an active grant already has {claim}"))
                    .remedy(format!("revoke `{holder}` first, or give the new grant another")))
            }
            None => Ok(()),
        }
    }

    async fn revoke(&self, id: Option<&str>) -> Result<Vec<GrantStatus>> {
        let slots = self.mark_revoked(id)?;
        self.until(|state| state.ledger.open.values().all(|(slot, _)| !slots.contains(slot))).await;
        let all = self.grants();
        let revoked: Vec<_> = slots.iter().map(|slot| all[*slot].clone()).collect();
        revoked.iter().for_each(|status| self.emit(Event::Revoked(status.clone())));
        (self.sync().await.context("the revocation holds, but is not yet in the receipt log"))
            .map_err(|error| error.remedy("make room on the state disk, and revoke again"))?;
        Ok(revoked)
    }

    fn mark_revoked(&self, id: Option<&str>) -> Result<Vec<usize>> {
        let mut state = self.state();
        state.check_room(0)?;
        let named = |slot: &usize| id.is_none_or(|id| state.held[*slot].id() == id);
        let slots: Vec<usize> = (0..state.held.len()).filter(named).collect();
        if let (Some(id), true) = (id, slots.is_empty()) {
            return Err(no_such_grant(&state, id));
        }
        for &slot in &slots {
            if !state.ledger.grants[slot].revoked {
                let grant = state.held[slot].id().into();
                state.record(self.now(), Entry::Revoked { grant, slot });
            }
            state.held[slot].cut(Cut::Revoked);
        }
        Ok(slots)
    }
}

fn no_such_grant(state: &State, id: &str) -> Error {
    let ids: Vec<&str> = state.held.iter().map(|held| held.id()).take(20).collect();
    Error::new(format!("the attempt has no grant `{id}`")).remedy(match ids.as_slice() {
        [] => "it has no grants at all".into(),
        ids => format!("name one of {}", ids.join(", ")),
    })
}
