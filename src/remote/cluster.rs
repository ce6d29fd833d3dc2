//! What immure needs of a cluster. The cluster does all of the scheduling.

use async_trait::async_trait;
use tokio::process::Command;

use crate::base::{Error, Result, Size};
use crate::record::limits::Enforcer;
use crate::record::remote::Allocation;

/// The pod or the job of one attempt. Its main process is `immure serve --hold`.
#[async_trait]
pub trait Cluster: Send + Sync {
    fn kind(&self) -> Enforcer;

    /// Asks for the pod or the job. The inner error is why the cluster takes none just now.
    async fn submit(&self, needs: &Needs) -> Result<Result<Allocation, String>>;

    /// Asks how it stands. An error means that the cluster did not say.
    async fn status(&self, allocation: &Allocation) -> Result<Status>;

    /// The command whose standard streams lead to `immure serve` in it.
    fn enter(&self, allocation: &Allocation) -> Command;

    /// Ends and removes it, if it is there. It is found by the attempt's id.
    async fn release(&self, allocation: Option<&Allocation>) -> Result<()>;

    /// Whether the worker's files outlast it, for another on the same node to fetch.
    fn leaves_files_on_node(&self) -> bool;
}

#[derive(Default)]
pub struct Needs {
    pub memory: Option<Size>,
    pub cpus: Option<f64>,
    /// Whether the engine makes namespaces of its own.
    pub namespaces: bool,
    pub node: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Status {
    pub phase: Phase,
    /// Whether the cluster has killed it for its memory, now or earlier.
    pub ran_out_of_memory: bool,
}

/// Each text is the cluster's own reason.
#[derive(Debug, PartialEq)]
pub enum Phase {
    Waiting(String),
    /// On this node.
    Running(String),
    /// It cannot start, however long one waits.
    Stuck(Error),
    /// It was told to end, and may still answer for a moment.
    Ending(String),
    Ended(String),
}

impl From<Phase> for Status {
    fn from(phase: Phase) -> Self {
        Self { phase, ran_out_of_memory: false }
    }
}

/// The name of the pod or the job of the attempt `id`.
pub fn name_of(id: &str) -> String {
    format!("immure-{id}")
}
