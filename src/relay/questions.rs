//! The questions that wait for the user under `--ask`.

use std::collections::HashSet;
use std::sync::Arc;

use crate::policy::grant::Endpoint;
use crate::record::{Answer, Question};

#[derive(Default)]
pub struct Questions {
    pub(super) open: Vec<Open>,
    pub(super) never: HashSet<Endpoint>,
}

pub struct Open {
    pub(super) question: Question,
    pub(super) to: Endpoint,
    /// The answer. Each waiting request holds a clone, so the count of clones is the count of
    /// waiters.
    pub(super) answer: Arc<std::sync::OnceLock<Answer>>,
}

impl Open {
    pub(super) fn shown(&self) -> Question {
        Question { waiting: Arc::strong_count(&self.answer) - 1, ..self.question.clone() }
    }
}
