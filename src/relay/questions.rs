//! The questions that wait for the user under `--ask`.

use std::sync::Arc;

use crate::policy::grant::{Endpoint, GrantKind};
use crate::record::{Answer, Question};

#[derive(Default)]
pub struct Questions {
    pub(super) open: Vec<Open>,
    pub(super) never: Vec<Subject>,
}

/// What an approval would allow.
#[derive(Clone, PartialEq)]
pub enum Subject {
    Host(Endpoint),
    /// These terms, with the resources of the grant in this slot.
    Extension(usize, Box<GrantKind>),
}

pub struct Open {
    pub(super) question: Question,
    pub(super) subject: Subject,
    /// The answer. Each waiting request holds a clone, so the count of clones is the count of
    /// waiters.
    pub(super) answer: Arc<std::sync::OnceLock<Answer>>,
}

impl Open {
    pub(super) fn shown(&self) -> Question {
        Question { waiting: Arc::strong_count(&self.answer) - 1, ..self.question.clone() }
    }
}
