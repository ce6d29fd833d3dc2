//! What became of one repetition of a task.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::Error;
use crate::record::{AttemptOutcome, Evidence, State, Usage};

pub const VERSION: u32 = 1;

/// One line of a batch's output.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskResult {
    pub version: u32,
    pub task: String,
    /// Counted from 1.
    pub repeat: u32,
    /// Whether its worker may have run. If not, the next run of the batch tries it again.
    pub started: bool,
    /// Whether an earlier run of the batch did it.
    pub earlier: bool,
    pub attempt: Option<String>,
    pub state: Option<State>,
    pub outcome: Option<AttemptOutcome>,
    /// Why it did not start, or is not settled.
    pub error: Option<Error>,
    pub files_changed: Option<u64>,
    pub tokens: u64,
    pub usage: Option<Usage>,
    /// From the worker's start until its work was back.
    pub seconds: Option<f64>,
    pub node: Option<String>,
}

impl TaskResult {
    pub fn new(task: &str, repeat: u32) -> Self {
        Self { version: VERSION, task: task.into(), repeat, ..Self::default() }
    }

    /// This task, as the attempt with that `evidence` did it.
    pub fn with(&self, evidence: &Evidence, error: Option<Error>) -> Self {
        let usage = evidence.relay.as_ref().and_then(|relay| relay.usage);
        let took =
            evidence.ended.zip(evidence.started).map(|(end, start)| end.duration_since(start));
        Self {
            started: true,
            attempt: Some(evidence.id.clone()),
            state: Some(evidence.state),
            outcome: Some(evidence.outcome()),
            error,
            files_changed: evidence.changes.map(|changes| changes.files),
            tokens: usage.map_or(0, |usage| usage.tokens()),
            usage,
            seconds: took.map(|took| took.as_millis() as f64 / 1000.0),
            node: evidence.allocation.as_ref().and_then(|allocation| allocation.node.clone()),
            ..Self::new(&self.task, self.repeat)
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.state == Some(State::Settled)
            && self.outcome.as_ref().is_some_and(|end| end.status == 0)
    }
}
