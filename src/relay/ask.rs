//! Live approval: a request for a host that no grant covers waits for the user.
//!
//! A question holds only a parsed host and port under a random id, and is answered only over the
//! control socket. It outlasts a client that gives up, so a worker can neither swap the host behind
//! an id nor raise questions faster than they lapse.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::authority::{Grant, Origin};
use super::control::Scope;
use super::held::Held;
use super::state::State;
use super::want::Want;
use super::{Event, GrantStatus, Refusal, Relay};
use crate::error::{Error, Result};
use crate::policy::grant::{Endpoint, GrantSpec};

/// How long a request waits under `--ask`.
pub const ASK_WAIT: Duration = Duration::from_secs(120);

const MOST_QUESTIONS: usize = 16;

/// A host that the worker wants and the user has yet to allow or refuse.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    /// What `approve` and `deny` take.
    pub id: String,
    /// The host that an approval would allow.
    pub host: String,
    /// The port that an approval would allow.
    pub port: u16,
    /// The request that raised the question, escaped.
    pub operation: String,
    /// When it was raised.
    pub asked_at: Timestamp,
    /// When silence becomes a refusal.
    pub deadline: Timestamp,
    /// How many requests wait for the answer now.
    pub waiting: usize,
}

/// How a question was closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// A grant now covers the host.
    Approved,
    /// The user refused.
    Denied,
    /// The time ran out, or the attempt ended.
    Unanswered,
}

#[derive(Default)]
pub struct Questions {
    open: Vec<Open>,
    never: HashSet<Endpoint>,
}

struct Open {
    question: Question,
    to: Endpoint,
    /// Each waiting request holds a clone.
    answer: Arc<std::sync::OnceLock<Answer>>,
}

impl Open {
    fn shown(&self) -> Question {
        Question { waiting: Arc::strong_count(&self.answer) - 1, ..self.question.clone() }
    }
}

impl Relay {
    /// Returns once `want` can be decided: at once, unless the user is to be asked.
    pub(super) async fn consult(&self, want: Want<'_>, to: &Endpoint) {
        // An approval for one use releases every waiter, and those that come second ask again.
        while let Some(answer) = self.raise(want, to) {
            self.until(|_| answer.get().is_some()).await;
            if answer.get() != Some(&Answer::Approved) {
                return;
            }
        }
    }

    fn raise(&self, want: Want<'_>, to: &Endpoint) -> Option<Arc<std::sync::OnceLock<Answer>>> {
        let (wait, now) = (self.config.ask?, self.now());
        let mut state = self.state();
        let denial = state.decide(want, now).err()?;
        if state.closed
            || want.flag().is_none()
            || denial.refusal == Refusal::GrantRevoked
            || state.questions.never.contains(to)
        {
            return None;
        }
        let open = &mut state.questions.open;
        if let Some(same) = open.iter().find(|open| open.to == *to) {
            return Some(same.answer.clone());
        }
        if open.len() >= MOST_QUESTIONS {
            return None;
        }
        let question = Question {
            id: crate::dirs::random_hex(4),
            host: to.host.to_string(),
            port: to.port,
            operation: want.describe(),
            asked_at: now,
            deadline: now.checked_add(wait).unwrap_or(Timestamp::MAX),
            waiting: 1,
        };
        let answer = Arc::default();
        open.push(Open { question: question.clone(), to: to.clone(), answer: Arc::clone(&answer) });
        drop(state);

        let (relay, id) = (self.clone(), question.id.clone());
        self.spawn(async move {
            tokio::time::sleep(wait).await;
            relay.close_where(Answer::Unanswered, |_, open| open.question.id == id);
        });
        self.emit(Event::Asked(question));
        Some(answer)
    }

    pub(super) fn pending(&self) -> Vec<Question> {
        self.state().questions.open.iter().map(Open::shown).collect()
    }

    pub(super) fn approve(&self, id: &str, scope: Scope) -> Result<GrantStatus> {
        let (_, to) = self.question(id)?;
        let mut spec = GrantSpec::allow_host(&to.to_string())?;
        spec.id = self.state().unused_id(&spec.id);
        match scope {
            Scope::Once => spec.uses = Some(1),
            Scope::For(span) => spec.expires = Some(span),
            Scope::Attempt => {}
        }
        self.give(Grant::new(&spec, Origin::Approval, self.now()), Held::plain(spec))
    }

    pub(super) fn deny(&self, id: &str, always: bool) -> Result<Question> {
        let (question, to) = self.question(id)?;
        if always {
            self.state().questions.never.insert(to);
        }
        self.close_where(Answer::Denied, |_, open| open.question.id == id);
        Ok(question)
    }

    pub(super) fn close_covered_questions(&self) {
        self.close_where(Answer::Approved, |state, open| {
            state.decide(Want::Tunnel { to: &open.to, method: "", path: "" }, self.now()).is_ok()
        });
    }

    pub(super) fn close_questions(&self) {
        self.close_where(Answer::Unanswered, |_, _| true);
    }

    fn question(&self, id: &str) -> Result<(Question, Endpoint)> {
        let state = self.state();
        let open = state.questions.open.iter().find(|open| open.question.id == id);
        open.map(|open| (open.shown(), open.to.clone())).ok_or_else(|| {
            Error::new(format!("no request `{id}` is pending"))
                .because("it was answered, or its time ran out")
                .remedy("list the waiting requests with `immure pending`")
        })
    }

    fn close_where(&self, answer: Answer, chosen: impl Fn(&State, &Open) -> bool) {
        let mut state = self.state();
        let open = std::mem::take(&mut state.questions.open);
        let (closed, kept): (Vec<_>, _) = open.into_iter().partition(|open| chosen(&state, open));
        state.questions.open = kept;
        drop(state);
        for open in closed {
            let _ = open.answer.set(answer);
            self.emit(Event::Answered { question: open.shown(), answer });
        }
        self.changed.notify_waiters();
    }
}
