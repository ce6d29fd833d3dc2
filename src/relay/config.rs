//! What a relay is opened with.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::net::Certifier;
use super::receipts::EarlierLog;
use super::shared_budget::SharedBudget;
use crate::base::{Context, ErrorKind, Result};
use crate::host::authorities;
use crate::host::mirror::Repository;
use crate::host::route::passes_through;
use crate::policy::grant::HostRule;
use crate::policy::{GrantSpec, RelaySettings};
use crate::record::RelayEvent;

pub struct Config {
    /// The supervisor's environment, from which secrets and programs are taken.
    pub context: Context,
    pub dir: PathBuf,
    /// What the user calls the attempt, for hints such as `immure grant NAME`.
    pub attempt: String,
    pub checkout: PathBuf,
    /// Host paths that the worker can write. No program or secret is taken from them.
    pub forbidden: Vec<PathBuf>,
    /// The static init, which keeps host commands.
    pub init: PathBuf,
    pub grants: Vec<GrantSpec>,
    pub settings: RelaySettings,
    /// Ends the worker's TLS. It is absent if the sandbox was not told to trust one.
    pub certifier: Option<Certifier>,
    /// The agent, in whose settings an MCP server is looked for first.
    pub agent: Option<String>,
    /// The worker's git repository, for `git` grants.
    pub repository: Option<Arc<dyn Repository>>,
    /// How long a request that no grant covers waits for the user.
    pub ask: Option<Duration>,
    /// Hosts that the agent asks for once unbidden. That refusal is not worth a question or advice.
    pub side_traffic: Vec<HostRule>,
    /// The logs of the attempts that this one resumes, newest first.
    pub inherit: Vec<EarlierLog>,
    /// Whether `--budget` was given, so that a fork does not need that of its origin.
    pub has_own_budget: bool,
    /// A budget that other attempts draw on too. Each grant with a budget of its own is under it.
    pub shared_budget: Option<Arc<SharedBudget>>,
    pub on_event: Box<dyn Fn(RelayEvent) + Send + Sync>,
    /// Told the pid of each host command's keeper before the command starts.
    pub on_command: Box<dyn Fn(u32) -> Result<()> + Send + Sync>,
}

impl Config {
    /// The files of authorities that the environment names, but for those that a worker controls.
    pub(super) fn authority_files(&self) -> Vec<PathBuf> {
        let mut files = authorities::named_files(&self.context);
        files.retain(|file| {
            !writable_by_worker(self, file) && !passes_through(file, &self.checkout)
        });
        files
    }
}

/// Environment variables from the shell that gave a grant, which win over the supervisor's own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Copies the variables that `grants` name from `context`.
    pub fn named_by(grants: &[GrantSpec], context: &Context) -> Self {
        let names = grants.iter().flat_map(|grant| grant.kind.terms().variables());
        let value = |name: &String| Some((name.clone(), context.variable(name)?.to_str()?.into()));
        Self(names.filter_map(value).collect())
    }

    /// The value of `name` here, or else in `context`.
    pub(super) fn require(&self, name: &str, context: &Context) -> Result<String> {
        let fallback = || Some(context.variable(name)?.to_str()?.into());
        self.0.get(name).cloned().or_else(fallback).ok_or_else(|| {
            ErrorKind::NotFound
                .error(format!("the variable {name} is not set on the host"))
                .remedy(format!("export {name}; it stays on the host"))
        })
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

pub fn writable_by_worker(config: &Config, path: &Path) -> bool {
    config.forbidden.iter().any(|dir| passes_through(path, dir))
}
