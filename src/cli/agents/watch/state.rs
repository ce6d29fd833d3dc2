//! What the live view shows and has selected, and what each key means. No I/O.

use std::time::{Duration, Instant};

use ratatui::crossterm::event::KeyCode;
use serde::Serialize;

use crate::base::Span;
use crate::record::{AttemptOutcome, GrantStatus, Question, Receipt};
use crate::relay::control::{ApprovalScope, RelayRequest};

/// A question takes an answer only after it has been the selected one for this long. The worker
/// decides when questions come, and could slip one under a key that was meant for another.
const READING_TIME: Duration = Duration::from_millis(400);
pub const A_WHILE: Span = Span(Duration::from_secs(600));

#[derive(Debug, Clone, Default, Serialize)]
pub struct Attempt {
    pub id: String,
    pub name: String,
    pub state: String,
    pub outcome: Option<AttemptOutcome>,
    pub live: bool,
    pub checkout: String,
    pub command: String,
    pub grants: Vec<GrantStatus>,
    pub pending: Vec<Question>,
    /// The latest, oldest first.
    pub receipts: Vec<Receipt>,
    /// Why some of this could not be read.
    pub fault: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Operation {
    Relay(RelayRequest),
    Stop,
}

#[derive(Debug, Clone)]
pub struct Action {
    pub attempt: String,
    pub operation: Operation,
    /// A description for the user, such as "revoke model of fix-tests".
    pub words: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Pane {
    #[default]
    Attempts,
    Pending,
    Grants,
}

/// The state of the view. Selections are kept by id, since rows come and go.
#[derive(Default)]
pub struct Watch {
    pub attempts: Vec<Attempt>,
    pub focus: Pane,
    pub message: String,
    pub confirming: Option<Action>,
    attempt: Option<String>,
    /// The index of the selected grant. It stays valid, since the list only grows.
    grant: usize,
    question: Option<(String, String)>,
    answerable_at: Option<Instant>,
}

impl Watch {
    pub fn show(&mut self, attempts: Vec<Attempt>, now: Instant) {
        self.attempts = attempts;
        if self.attempt().is_none() {
            self.select_attempt(0);
        }
        if self.question().is_none() {
            self.select_question(0, now);
        }
    }

    pub fn attempt(&self) -> Option<(usize, &Attempt)> {
        self.attempts.iter().enumerate().find(|(_, row)| Some(&row.id) == self.attempt.as_ref())
    }

    pub fn grant(&self) -> Option<(usize, &GrantStatus)> {
        Some((self.grant, self.attempt()?.1.grants.get(self.grant)?))
    }

    /// The pending questions of all attempts, oldest first.
    pub fn questions(&self) -> Vec<(&Attempt, &Question)> {
        let mut all: Vec<_> = (self.attempts.iter())
            .flat_map(|attempt| attempt.pending.iter().map(move |question| (attempt, question)))
            .collect();
        all.sort_by_key(|(_, question)| question.asked_at);
        all
    }

    pub fn question(&self) -> Option<(usize, (&Attempt, &Question))> {
        let selected = self.question.as_ref()?;
        (self.questions().into_iter().enumerate())
            .find(|(_, (attempt, question))| attempt.id == selected.0 && question.id == selected.1)
    }

    pub fn press(&mut self, key: KeyCode, now: Instant) -> Option<Action> {
        self.message.clear();
        if let Some(action) = self.confirming.take() {
            return (key == KeyCode::Char('y')).then_some(action);
        }
        match key {
            KeyCode::Tab | KeyCode::Right => self.focus = self.focus.next(),
            KeyCode::BackTab | KeyCode::Left => self.focus = self.focus.next().next(),
            KeyCode::Down | KeyCode::Char('j') => self.step(1, now),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1, now),
            KeyCode::Char(key @ ('a' | 't' | 'A' | 'd' | 'D')) => return self.answer(key, now),
            KeyCode::Char(key @ ('r' | 'R' | 's')) => {
                self.confirming = self.withdrawal(key);
                if self.confirming.is_none() {
                    self.message =
                        "select a live attempt first, and for r one of its grants".into();
                }
            }
            _ => {}
        }
        None
    }

    fn answer(&mut self, key: char, now: Instant) -> Option<Action> {
        let Some((_, (attempt, asked))) = self.question() else {
            self.message = "no request is waiting".into();
            return None;
        };
        if self.answerable_at.is_some_and(|moment| now < moment) {
            self.message =
                "the selected request has just changed: read it, then press again".into();
            return None;
        }
        let question = asked.id.clone();
        let (request, verb, extent) = match key {
            'a' => {
                (RelayRequest::Approve { question, scope: ApprovalScope::Once }, "approve", "once")
            }
            't' => (
                RelayRequest::Approve { question, scope: ApprovalScope::For(A_WHILE) },
                "approve",
                "for a while",
            ),
            'A' => (
                RelayRequest::Approve { question, scope: ApprovalScope::Attempt },
                "approve",
                "for the attempt",
            ),
            'd' => (RelayRequest::Deny { question, always: false }, "deny", "once"),
            _ => (RelayRequest::Deny { question, always: true }, "deny", "for the attempt"),
        };
        let words = format!("{verb} {} {extent}", asked.subject());
        Some(Action { attempt: attempt.id.clone(), operation: Operation::Relay(request), words })
    }

    fn withdrawal(&self, key: char) -> Option<Action> {
        let (_, attempt) = self.attempt().filter(|(_, attempt)| attempt.live)?;
        let revoke = |id| Operation::Relay(RelayRequest::Revoke { id });
        let (operation, words) = match key {
            's' => (Operation::Stop, "stop".to_owned()),
            'R' => (revoke(None), "revoke every grant of".to_owned()),
            _ => {
                let id = &self.grant()?.1.id;
                (revoke(Some(id.clone())), format!("revoke {id} of"))
            }
        };
        Some(Action {
            attempt: attempt.id.clone(),
            operation,
            words: format!("{words} {}", attempt.name),
        })
    }

    fn step(&mut self, by: isize, now: Instant) {
        let moved = |at: Option<usize>, rows: usize| {
            at.unwrap_or(0).saturating_add_signed(by).min(rows.saturating_sub(1))
        };
        match self.focus {
            Pane::Attempts => {
                self.select_attempt(moved(self.attempt().map(|(at, _)| at), self.attempts.len()));
            }
            Pane::Pending => {
                let index = moved(self.question().map(|(at, _)| at), self.questions().len());
                self.select_question(index, now);
            }
            Pane::Grants => {
                let rows = self.attempt().map_or(0, |(_, attempt)| attempt.grants.len());
                self.grant = moved(Some(self.grant), rows);
            }
        }
    }

    fn select_attempt(&mut self, index: usize) {
        self.attempt = self.attempts.get(index).map(|attempt| attempt.id.clone());
        self.grant = 0;
    }

    fn select_question(&mut self, index: usize, now: Instant) {
        let chosen =
            self.questions().get(index).map(|(of, asked)| (of.id.clone(), asked.id.clone()));
        self.question = chosen;
        self.answerable_at = Some(now + READING_TIME);
    }
}

impl Pane {
    fn next(self) -> Self {
        match self {
            Self::Attempts => Self::Pending,
            Self::Pending => Self::Grants,
            Self::Grants => Self::Attempts,
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn asking(name: &str, hosts: &[&str]) -> Attempt {
        let question = |host: &&str| Question {
            id: host.to_string(),
            host: host.to_string(),
            scope: None,
            port: 443,
            operation: format!("CONNECT {host}"),
            asked_at: jiff::Timestamp::UNIX_EPOCH,
            deadline: jiff::Timestamp::UNIX_EPOCH,
            waiting: 1,
        };
        let pending = hosts.iter().map(question).collect();
        Attempt { id: name.into(), name: name.into(), live: true, pending, ..Attempt::default() }
    }

    #[test]
    fn a_key_never_answers_a_question_that_has_just_taken_anothers_place() {
        let (mut watch, start) = (Watch::default(), Instant::now());
        let approved = |watch: &mut Watch, waits: u32| {
            watch.press(KeyCode::Char('a'), start + READING_TIME * waits).map(|action| action.words)
        };
        watch.show(vec![asking("one", &["good.test"])], start);
        watch.show(vec![asking("one", &["bad.test", "good.test"])], start + READING_TIME);
        assert_eq!(approved(&mut watch, 1).unwrap(), "approve good.test:443 once");
        watch.show(vec![asking("one", &["bad.test"])], start + READING_TIME * 2);
        assert_eq!(approved(&mut watch, 2), None);
        assert_eq!(approved(&mut watch, 3).unwrap(), "approve bad.test:443 once");
    }

    #[test]
    fn a_stop_needs_a_yes_and_hits_the_attempt_that_was_named() {
        let (mut watch, now) = (Watch::default(), Instant::now());
        watch.show(vec![asking("one", &[])], now);
        for key in ['s', 'n', 'y', 's'] {
            assert!(watch.press(KeyCode::Char(key), now).is_none());
        }
        watch.show(vec![asking("two", &[])], now);
        assert_eq!(watch.press(KeyCode::Char('y'), now).unwrap().attempt, "one");
    }
}
