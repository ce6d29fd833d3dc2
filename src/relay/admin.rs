//! Carries out the user's requests to a live relay: grant, revoke, approve and deny.

use std::sync::Arc;

use super::active::ActiveGrant;
use super::authority::CancelReason;
use super::config::Variables;
use super::control::{ApprovalScope, RelayReply, RelayRequest};
use super::kinds;
use super::kinds::tunnel::TunnelRequest;
use super::questions::Subject;
use super::receipts::LogEntry;
use super::shared::Relay;
use super::state::State;
use crate::base::{Error, ErrorKind, Result, ResultExt};
use crate::policy::GrantSpec;
use crate::record::{Answer, Grant, GrantState, GrantStatus, Origin, RelayEvent};

impl Relay {
    pub async fn handle(&self, request: RelayRequest) -> Result<RelayReply> {
        Ok(match request {
            RelayRequest::Grant { grants, variables, rename } => {
                RelayReply::Grants(self.grant(grants, &variables, rename).await?)
            }
            RelayRequest::Renew { id, limits }
                if limits.budget.is_some() && self.counts_of_active(&id).is_some() =>
            {
                let spec = limits.apply(self.latest(&id)?.spec.clone());
                RelayReply::Grants(vec![self.supersede(spec, true)?])
            }
            RelayRequest::Renew { id, limits } => {
                let active = self.latest(&id)?;
                let spec = limits.apply(active.spec.clone());
                RelayReply::Grants(self.grant(vec![spec], &active.variables, false).await?)
            }
            RelayRequest::AllowPrivate { id } => RelayReply::Grants(vec![self.allow_private(&id)?]),
            RelayRequest::Revoke { id } => RelayReply::Grants(self.revoke(id.as_deref()).await?),
            RelayRequest::Grants => RelayReply::Grants(self.grants()),
            RelayRequest::Pending => RelayReply::Questions(self.pending()),
            RelayRequest::Approve { question, scope } => {
                RelayReply::Grants(vec![self.approve(&question, scope).await?])
            }
            RelayRequest::Deny { question, always } => {
                RelayReply::Questions(vec![self.deny(&question, always)?])
            }
        })
    }

    pub(super) fn grants(&self) -> Vec<GrantStatus> {
        let now = self.now();
        self.state().ledger.grants.iter().map(|grant| grant.status(now)).collect()
    }

    fn latest(&self, id: &str) -> Result<Arc<ActiveGrant>> {
        let state = self.state();
        let active = state.active.iter().rfind(|active| active.id() == id);
        active.cloned().ok_or_else(|| no_such_grant(&state, id))
    }

    /// Gives `specs`. All checks come first, so a refused request gives none of its grants.
    async fn grant(
        &self,
        specs: Vec<GrantSpec>,
        variables: &Variables,
        rename: bool,
    ) -> Result<Vec<GrantStatus>> {
        GrantSpec::validate_all(&specs)?;
        let mut listeners = self.listeners.lock().await;
        self.state().check_room(specs.len())?;
        let mut prepared = Vec::new();
        for mut spec in specs {
            if rename {
                spec.id = self.state().unused_id(&spec.id);
            }
            self.check_unclaimed(&spec)?;
            // A credential's command may wait at a prompt, and shutdown needs this lock.
            let active = self
                .ended
                .run_until_cancelled(kinds::activate(&self.config, spec, variables))
                .await;
            let active =
                active.ok_or_else(|| ErrorKind::WrongState.error("the attempt has ended"))??;
            prepared.push((listeners.open_for(self, &active).await?, active));
        }
        let mut given = Vec::new();
        for (port, active) in prepared {
            let now = self.now();
            let grant = Grant { port, ..Grant::new(&active.spec, Origin::Command, now) };
            given.push(self.give(grant, active)?);
        }
        Ok(given)
    }

    fn counts_of_active(&self, id: &str) -> Option<Grant> {
        let latest = self.state().ledger.grants.iter().rfind(|grant| grant.id == id).cloned();
        latest.filter(|grant| grant.state(self.now()) == GrantState::Active)
    }

    fn allow_private(&self, id: &str) -> Result<GrantStatus> {
        let spec = self.latest(id)?.spec.with_private_reach().ok_or_else(|| {
            ErrorKind::WrongState
                .error(format!("`{id}` is not an http or packages grant without `private`"))
                .remedy("give --private with --allow")
        })?;
        self.supersede(spec, false)
    }

    /// Puts `spec` in the place of the active grant with its id, without cutting what is open. It goes
    /// on from that grant's counts, but for a budget that `is_renewed`.
    fn supersede(&self, spec: GrantSpec, is_renewed: bool) -> Result<GrantStatus> {
        let (old, id) = (self.latest(&spec.id)?, &spec.id);
        let counts = self.counts_of_active(id).ok_or_else(|| {
            ErrorKind::WrongState
                .error(format!("the grant `{id}` is not active"))
                .remedy("renew it with --again alone first")
        })?;
        let grant = match is_renewed {
            true => {
                let new = Grant::new(&spec, counts.origin, self.now());
                let expires_at = if spec.expires == old.spec.expires {
                    counts.expires_at
                } else {
                    new.expires_at
                };
                Grant {
                    budget: new.budget,
                    usage: None,
                    uses: new.uses,
                    max_bytes: new.max_bytes,
                    expires_at,
                    ..counts
                }
            }
            false => counts,
        };
        self.give(grant, old.extended(spec))
    }

    async fn approve(&self, id: &str, scope: ApprovalScope) -> Result<GrantStatus> {
        let (_, subject) = self.question(id)?;
        let limited = |mut spec: GrantSpec| {
            spec.id = self.state().unused_id(&spec.id);
            match scope {
                ApprovalScope::Once => spec.uses = Some(1),
                ApprovalScope::For(span) => spec.expires = Some(span),
                ApprovalScope::Attempt => {}
            }
            spec
        };
        let (active, port) = match subject {
            Subject::Host(to) => {
                let spec = limited(GrantSpec::allow_host(&to.to_string())?);
                (kinds::activate(&self.config, spec, &Variables::default()).await?, None)
            }
            Subject::Extension(slot, kind) => {
                let parent = self.state().active[slot].clone();
                let active = parent.extended(limited(GrantSpec::new(parent.id(), *kind)));
                (active, self.state().ledger.grants[slot].port)
            }
        };
        let given = self.give(
            Grant { port, ..Grant::new(&active.spec, Origin::Approval, self.now()) },
            active,
        )?;
        self.close_where(Answer::Approved, |_, open| open.question.id == id);
        Ok(given)
    }

    fn close_covered_questions(&self) {
        self.close_where(Answer::Approved, |state, open| {
        matches!(&open.subject, Subject::Host(to) if state.decide(&TunnelRequest { to, method: "", path: "" }, self.now()).is_ok())
    });
    }

    fn give(&self, grant: Grant, active: ActiveGrant) -> Result<GrantStatus> {
        let status = grant.status(self.now());
        self.state().add(grant.given_at, grant, active)?;
        self.emit(RelayEvent::Granted(status.clone()));
        self.close_covered_questions();
        Ok(status)
    }

    /// Refuses a grant whose id, port or variable an active grant has.
    fn check_unclaimed(&self, spec: &GrantSpec) -> Result<()> {
        let (now, state) = (self.now(), self.state());
        let mut live = (state.active.iter().zip(&state.ledger.grants))
            .filter(|(_, grant)| grant.state(now) == GrantState::Active);
        match live.find_map(|(active, _)| Some((active.id(), spec.clash(&active.spec)?))) {
            Some((holder, claim)) => Err(ErrorKind::Conflict
                .error(format!("an active grant already has {claim}"))
                .remedy(format!("revoke `{holder}` first, or give the new grant another"))),
            None => Ok(()),
        }
    }

    async fn revoke(&self, id: Option<&str>) -> Result<Vec<GrantStatus>> {
        let slots = self.mark_revoked(id)?;
        self.close_where(
            Answer::Denied,
            |_, open| matches!(open.subject, Subject::Extension(slot, _) if slots.contains(&slot)),
        );
        self.until(|state| state.ledger.open.values().all(|(slot, _)| !slots.contains(slot))).await;
        let all = self.grants();
        let revoked: Vec<_> = slots.iter().map(|slot| all[*slot].clone()).collect();
        revoked.iter().for_each(|status| self.emit(RelayEvent::Revoked(status.clone())));
        (self.sync().await.context("the revocation holds, but is not yet in the receipt log"))
            .map_err(|error| error.remedy("make room on the state disk, and revoke again"))?;
        Ok(revoked)
    }

    fn mark_revoked(&self, id: Option<&str>) -> Result<Vec<usize>> {
        let mut state = self.state();
        state.check_room(0)?;
        let named = |slot: &usize| id.is_none_or(|id| state.active[*slot].belongs_to(id));
        let slots: Vec<usize> = (0..state.active.len()).filter(named).collect();
        if let (Some(id), true) = (id, slots.is_empty()) {
            return Err(no_such_grant(&state, id));
        }
        for &slot in &slots {
            if !state.ledger.grants[slot].revoked {
                let grant = state.active[slot].id().into();
                state.record(self.now(), LogEntry::Revoked { grant, slot });
            }
            state.active[slot].cut(CancelReason::Revoked);
        }
        Ok(slots)
    }
}

fn no_such_grant(state: &State, id: &str) -> Error {
    let ids: Vec<&str> = state.active.iter().map(|active| active.id()).take(20).collect();
    ErrorKind::NotFound.error(format!("the attempt has no grant `{id}`")).remedy(
        match ids.as_slice() {
            [] => "it has no grants at all".into(),
            ids => format!("name one of {}", ids.join(", ")),
        },
    )
}
