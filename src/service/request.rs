//! What a front end asks for when it starts an attempt, and the policy that results.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use super::shared_checkout::SharedCheckout;
use crate::base::{Context, Result};
use crate::host::Checkout;
use crate::policy::{self, Axis, Loaded, Policy};
use crate::relay::SharedBudget;
use crate::sandbox::Stopper;
use crate::store::AttemptDir;
use crate::workspace::Progress;
use crate::workspace::hidden;

#[derive(Clone, Default)]
pub struct RunRequest {
    pub context: Context,
    pub cwd: PathBuf,
    pub name: Option<String>,
    /// Added to those of the attempt that is resumed or forked.
    pub labels: BTreeMap<String, String>,
    pub command: Vec<OsString>,
    /// Run no command and no agent. The sandbox lives until it is stopped.
    pub is_idle: bool,
    /// What the command line asks for, which wins over every file.
    pub flags: Policy,
    pub policy_file: Option<PathBuf>,
    pub policy_sha256: Option<String>,
    pub waived: BTreeSet<Axis>,
    pub ask: bool,
    /// Keep nothing afterwards, not even the work.
    pub remove: bool,
    /// The worker will have a terminal.
    pub interactive: bool,
    pub resume: Option<AttemptDir>,
    /// The attempt to start from a copy of, and the checkpoint.
    pub fork: Option<(AttemptDir, Option<u32>)>,
    /// Is told how far a long copy has come, and what a build prints.
    pub progress: Option<Progress>,
    /// Make the image again, though nothing has changed.
    pub rebuild: bool,
    /// Is given the means to stop each attempt that makes the image.
    pub interrupt: Option<fn(&Stopper) -> std::io::Result<()>>,
    /// Stops those attempts.
    pub job_stopper: Stopper,
    /// Run the command itself, even if the resumed attempt ran an agent.
    pub no_agent: bool,
    /// A trial of one mechanism: the user's files must load, but only `flags` count.
    pub is_trial: bool,
    /// The host or the cluster to run it on.
    pub remote: Option<String>,
    /// What the attempts of a batch have in common.
    pub shared_checkout: Option<Arc<SharedCheckout>>,
    pub shared_budget: Option<Arc<SharedBudget>>,
}

/// Adds a second reading, from the working directory, to each `--hide` pattern. Returns the
/// readings of each.
pub fn read_hide_flags(request: &mut RunRequest) -> Result<Vec<Vec<String>>> {
    let mut all = Vec::new();
    if request.flags.filesystem.hide.is_empty() {
        return Ok(all);
    }
    let checkout = Checkout::discover(&request.cwd, &request.context)?;
    for glob in std::mem::take(&mut request.flags.filesystem.hide) {
        let here = hidden::from_working_directory(&glob, &checkout);
        let readings: Vec<_> = [glob].into_iter().chain(here).collect();
        request.flags.filesystem.hide.extend(readings.clone());
        all.extend(Some(readings).filter(|readings| !readings[0].starts_with('!')));
    }
    Ok(all)
}

pub fn load(request: &RunRequest, checkout: &Checkout) -> Result<Loaded> {
    let mut loaded = crate::policy::load(policy::Sources {
        context: &request.context,
        checkout: &checkout.root,
        cwd: &request.cwd,
        file: request.policy_file.as_deref(),
        sha256: request.policy_sha256.as_deref(),
        flags: request.flags.clone(),
    })?;
    if request.is_trial {
        loaded.policy = request.flags.clone();
    }
    // A file's agent is only a default: `run -- cargo test` runs cargo.
    if request.no_agent
        || request.is_idle
        || (request.flags.agent.is_none() && !request.command.is_empty())
    {
        loaded.policy.agent = None;
    }
    Ok(loaded)
}
