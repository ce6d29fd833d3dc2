//! The trait that each engine implements.

use std::os::fd::OwnedFd;

use super::tools::Tools;
use crate::base::Result;
use crate::init::wire::Step;
use crate::plan::{Capabilities, Plan};

pub trait Engine: Sync {
    fn capabilities(&self) -> Capabilities;

    /// The launcher's steps. After the last, init runs with its control socket to the supervisor.
    fn steps(&self, plan: &Plan, tools: &Tools) -> Result<Vec<Step>>;

    /// Describes what this engine leaves unprotected, beyond the gaps of the plan itself.
    fn gaps(&self, _: &Plan) -> Vec<String> {
        Vec::new()
    }

    /// Makes Landlock rules for init's children, which let them connect to the host's `ports`.
    fn ruleset(&self, _: &Plan, _ports: &[u16]) -> Result<Option<OwnedFd>> {
        Ok(None)
    }
}
