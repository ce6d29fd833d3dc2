//! Where in a cluster an attempt ran.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The pod or the job of an attempt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Allocation {
    /// The pod's name, or the job's id.
    pub name: String,
    /// The pod's UID, which tells it from another of the same name.
    pub uid: Option<String>,
    /// The kubectl context in which the pod was made.
    pub context: Option<String>,
    /// Absent until it runs.
    pub node: Option<String>,
    /// The cluster's reason, for as long as it has not started.
    pub waiting: Option<String>,
}
