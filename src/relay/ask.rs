//! Live approval: a request that no grant covers waits for the user.
//!
//! A question holds only parsed terms under a random id, and is answered only over the
//! control socket. It outlasts a client that gives up, so a worker can neither swap what is behind
//! an id nor raise questions faster than they lapse.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::access::AccessRequest;
use super::authority::RuleMatch;
use super::questions::{Open, Subject};
use super::receipts::entry::bounded;
use super::shared::Relay;
use super::state::State;
use crate::base::text::escape;
use crate::base::{ErrorKind, Result, dirs};
use crate::policy::GrantSpec;
use crate::record::{Answer, Question, Refusal, RelayEvent};

/// How long a request waits under `--ask`.
pub const ASK_WAIT: Duration = Duration::from_secs(120);

const MAX_QUESTIONS: usize = 16;

impl Relay {
    /// Asks the user about `access` if `--ask` applies, and returns once it can be decided.
    pub(super) async fn await_approval(&self, access: &dyn AccessRequest) {
        // An approval for one use releases every waiter, and those that come second ask again.
        while let Some(answer) = self.raise_question(access) {
            self.until(|state| answer.get().is_some() || state.decide(access, self.now()).is_ok())
                .await;
            if answer.get() != Some(&Answer::Approved) {
                return;
            }
        }
    }

    fn raise_question(
        &self,
        access: &dyn AccessRequest,
    ) -> Option<Arc<std::sync::OnceLock<Answer>>> {
        let (wait, now) = (self.config.ask?, self.now());
        let mut state = self.state();
        let denial = state.decide(access, now).err()?;
        let subject = subject(&state, access)?;
        if state.closed
            || denial.refusal == Refusal::GrantRevoked
            || state.questions.never.contains(&subject)
        {
            return None;
        }
        let open = &mut state.questions.open;
        if let Some(same) = open.iter().find(|open| open.subject == subject) {
            return Some(same.answer.clone());
        }
        if open.len() >= MAX_QUESTIONS {
            return None;
        }
        let (host, port, scope) = match &subject {
            Subject::Host(to) => (to.host.to_string(), to.port, None),
            Subject::Extension(_, kind) => (String::new(), 0, Some(escape(kind.terms().scope()))),
        };
        let question = Question {
            id: dirs::random_hex(4),
            host,
            port,
            scope,
            operation: bounded(&access.describe()),
            asked_at: now,
            deadline: now.checked_add(wait).unwrap_or(Timestamp::MAX),
            waiting: 1,
        };
        let answer = Arc::default();
        open.push(Open { question: question.clone(), subject, answer: Arc::clone(&answer) });
        drop(state);

        let (relay, id) = (self.clone(), question.id.clone());
        self.spawn(async move {
            tokio::time::sleep(wait).await;
            relay.close_where(Answer::Unanswered, |_, open| open.question.id == id);
        });
        self.emit(RelayEvent::Asked(question));
        Some(answer)
    }

    pub(super) fn pending(&self) -> Vec<Question> {
        self.state().questions.open.iter().map(Open::shown).collect()
    }

    pub(super) fn deny(&self, id: &str, always: bool) -> Result<Question> {
        let (question, subject) = self.question(id)?;
        if always {
            self.state().questions.never.push(subject);
        }
        self.close_where(Answer::Denied, |_, open| open.question.id == id);
        Ok(question)
    }

    pub(super) fn close_questions(&self) {
        self.close_where(Answer::Unanswered, |_, _| true);
    }

    pub(super) fn question(&self, id: &str) -> Result<(Question, Subject)> {
        let state = self.state();
        let open = state.questions.open.iter().find(|open| open.question.id == id);
        open.map(|open| (open.shown(), open.subject.clone())).ok_or_else(|| {
            ErrorKind::NotFound
                .error(format!("no request `{id}` is pending"))
                .because("it was answered, or its time ran out")
                .remedy("list the waiting requests with `immure pending`")
        })
    }

    pub(super) fn close_where(&self, answer: Answer, chosen: impl Fn(&State, &Open) -> bool) {
        let mut state = self.state();
        let open = std::mem::take(&mut state.questions.open);
        let (closed, kept): (Vec<_>, _) = open.into_iter().partition(|open| chosen(&state, open));
        state.questions.open = kept;
        drop(state);
        for open in closed {
            let _ = open.answer.set(answer);
            self.emit(RelayEvent::Answered { question: open.shown(), answer });
        }
        self.changed.notify_waiters();
    }
}

/// What to ask for, so that `access` would pass. A grant that is revoked or has a budget is never
/// extended.
fn subject(state: &State, access: &dyn AccessRequest) -> Option<Subject> {
    /// The user has to be able to read all of it.
    const MAX_SCOPE: usize = 1024;
    if let Some(to) = access.host() {
        return Some(Subject::Host(to.clone()));
    }
    let mut grants = state.active.iter().zip(&state.ledger.grants).enumerate().rev();
    grants.find_map(|(slot, (active, grant))| {
        let is_open = active.parent.is_none() && !grant.revoked && grant.budget.is_none();
        let is_addressed = is_open && access.matches(active) != RuleMatch::Unrelated;
        let kind = is_addressed.then(|| access.proposal(active))??;
        let trial = active.extended(GrantSpec::new(active.id(), kind.clone()));
        let is_fit = trial.spec.validate().is_ok() && kind.terms().scope().len() <= MAX_SCOPE;
        (is_fit && matches!(access.matches(&trial), RuleMatch::Matches { .. }))
            .then(|| Subject::Extension(slot, kind.into()))
    })
}
