//! From a request to what will be started. Whatever can be refused this early is refused here.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::here::{self, Here};
use super::lockdown;
use super::remote::{Outing, Visit};
use super::resume::{Recipe, Resumed};
use super::store::{self, HOMES, Store, WORKSPACES};
use super::stored::{self, Stored};
use crate::dirs;
use crate::engine::{self, Tools};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::plan::sources::Sources;
use crate::plan::{INNER_ID, Isolation, Plan};
use crate::policy::{self, Axis, EngineKind, GrantSpec, LimitMode, Loaded, Policy};
use crate::text::shell_word;
use crate::workspace::{self, Checkout, Mounts, Placement, Survey, hidden};

#[derive(Default)]
pub struct Request {
    pub cwd: PathBuf,
    pub name: Option<String>,
    pub command: Vec<OsString>,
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
    pub resume: Option<Stored>,
    /// The command stands alone, even if the resumed attempt ran an agent.
    pub no_agent: bool,
    /// A trial of one mechanism: the user's files must load, but only `flags` count.
    pub is_trial: bool,
    /// The host to run it on, as `ssh` names it.
    pub remote: Option<String>,
    /// It is run for another host.
    pub visit: Option<Visit>,
}

pub struct Prepared {
    pub(super) common: Common,
    pub(super) site: Site,
    /// Lines that the user should hear before the worker starts.
    pub notes: Vec<String>,
}

/// What is the same wherever the worker runs.
pub(super) struct Common {
    pub request: Request,
    pub id: String,
    pub store: Store,
    pub checkout: Checkout,
    pub recipe: Recipe,
    pub engine: EngineKind,
    /// The policy's, after a preset's.
    pub grants: Vec<GrantSpec>,
    /// Absent where a workspace exists already.
    pub survey: Option<Survey>,
    pub resumed: Option<Resumed>,
    /// What the policy asks for and does not get, for the evidence.
    pub gaps: Vec<String>,
}

pub(super) enum Site {
    Here(Box<Here>),
    Away(Box<Outing>),
}

/// `progress` hears of slow steps as they begin.
pub fn prepare(mut request: Request, progress: &dyn Fn(String)) -> Result<Prepared> {
    let host = Host::read()?;
    let store = Store::at(host.state.clone());
    lockdown::refuse_if_on(&store)?;
    request.name.as_deref().map(store::check_name).transpose()?;
    let hidden_by_flags = read_hide_flags(&mut request)?;
    let resumed = request.resume.take().map(Resumed::claim).transpose()?;
    request.remote = request.remote.take().or_else(|| resumed.as_ref()?.remote());
    let (checkout, recipe) = match (&resumed, &request.visit) {
        (Some(resumed), _) => resumed.recipe(&request)?,
        (_, Some(visit)) => visit.recipe()?,
        _ => {
            let checkout = Checkout::discover(&request.cwd)?;
            let recipe = Recipe::new(load(&request, &checkout)?, &checkout.cwd);
            (checkout, recipe)
        }
    };
    let engine = choose_engine(&recipe.policy)?;
    engine::require_axes(engine, &request.waived)?;
    refuse_unsupported(engine, &recipe.policy)?;
    let id =
        request.visit.as_ref().map_or_else(|| dirs::random_hex(6), |visit| visit.order.id.clone());
    let root = checkout.root.clone();
    let sources = Sources::new(&host, &root, store.dir_of(&id).join(stored::SCRATCH))?;
    let grants = recipe.policy.grant.clone();
    let mut common = Common {
        request,
        id,
        store,
        checkout,
        recipe,
        engine,
        grants,
        survey: None,
        resumed,
        gaps: Vec::new(),
    };

    let workspace = common.plan_workspace(&host)?;
    let mut notes: Vec<_> = common.survey.iter().flat_map(Survey::notes).collect();
    common.gaps = common.idle_hide_patterns(&hidden_by_flags);
    notes.extend(common.gaps.clone());
    notes.extend(
        common.store.interrupted_applies(Some(&root))?.iter().map(Stored::interrupted_note),
    );
    if common.resumed.is_some() && common.request.policy_file.is_none() {
        notes.extend(common.recipe.outdated(&root));
    }
    let site = match common.request.remote.clone() {
        Some(remote) => Site::Away(Outing::plan(&mut common, &host, remote)?.into()),
        None => Site::Here(
            here::plan(&mut common, &host, sources, &workspace, &mut notes, progress)?.into(),
        ),
    };
    Ok(Prepared { common, site, notes })
}

impl Prepared {
    /// Absent for an attempt on another host, which makes its own.
    pub fn plan(&self) -> Option<&Plan> {
        if let Site::Here(here) = &self.site { Some(&here.plan) } else { None }
    }

    /// Checks the engine's pins, which on the first run means installing the tools.
    pub fn tools(&self) -> Result<Tools> {
        if self.common.request.command.is_empty() && self.common.recipe.policy.agent.is_none() {
            return Err(Error::new("there is nothing to run")
                .remedy("give a command after `--`, or name an agent with --agent"));
        }
        Tools::check(self.plan().map_or(&[], |plan| engine::of(plan.engine).tools()))
    }
}

impl Common {
    pub fn dir(&self) -> PathBuf {
        self.store.dir_of(&self.id)
    }

    pub fn workspace_id(&self) -> &str {
        self.resumed.as_ref().map_or(&self.id, |resumed| &resumed.stored.marker().workspace)
    }

    pub fn workspace_dir(&self) -> PathBuf {
        self.store.root().join(WORKSPACES).join(self.workspace_id())
    }

    pub fn home_dir(&self) -> PathBuf {
        self.store.root().join(HOMES).join(self.workspace_id())
    }

    /// A line for each `hide` pattern that matches nothing. A flag may have several readings.
    fn idle_hide_patterns(&self, from_flags: &[Vec<String>]) -> Vec<String> {
        let Some(survey) = &self.survey else { return Vec::new() };
        let is_from_file = |glob: &&String| {
            !glob.starts_with('!') && !from_flags.iter().flatten().any(|flag| flag == *glob)
        };
        let from_files = self.recipe.policy.filesystem.hide.iter().filter(is_from_file);
        let from_files = from_files.map(|glob| ("the policy's hide", std::slice::from_ref(glob)));
        (from_flags.iter().map(|readings| ("--hide", &readings[..])).chain(from_files))
            .filter(|(_, readings)| !survey.leaves_out_any(readings))
            .map(|(source, readings)| {
                format!("{source} {} hides nothing", shell_word(&readings[0]))
            })
            .collect()
    }

    /// The working directory, relative to the top of the checkout.
    pub fn within(&self) -> &Path {
        self.checkout.cwd.strip_prefix(&self.checkout.root).unwrap_or("".as_ref())
    }

    fn plan_workspace(&mut self, host: &Host) -> Result<Mounts> {
        let placement = match (&self.request.remote, self.engine.isolation()) {
            (Some(_), _) => Placement::Portable,
            (None, Isolation::Shared) => Placement::InPlace,
            (None, _) => Placement::Mounted,
        };
        if let Some(visit) = &self.request.visit {
            let (tree, _) = visit.trees(&self.store)?;
            let target =
                if placement == Placement::InPlace { &tree } else { &self.checkout.root }.clone();
            return Ok(Mounts { tree, target, caches: Vec::new(), borrowed: Vec::new() });
        }
        let kept =
            self.resumed.as_ref().map(|resumed| resumed.mounts(placement, &self.checkout.cwd));
        if let Some(mounts) = kept.transpose()?.flatten() {
            return Ok(mounts);
        }
        let filesystem = &self.recipe.policy.filesystem;
        let options = workspace::Options {
            hide: filesystem.hide.clone(),
            include: filesystem.include.clone(),
            caches: filesystem.caches.unwrap_or_default(),
            history: filesystem.history.unwrap_or(true),
            placement,
            owner: if placement == Placement::InPlace {
                (host.user.uid, host.user.gid)
            } else {
                (INNER_ID, INNER_ID)
            },
            throwaway: self.request.remove,
        };
        let dir = self.workspace_dir();
        Ok(self.survey.insert(Survey::take(&self.checkout, &options)?).mounts(&dir))
    }
}

/// A flag's pattern counts from the working directory as well. Gives the readings of each.
fn read_hide_flags(request: &mut Request) -> Result<Vec<Vec<String>>> {
    let mut all = Vec::new();
    if request.flags.filesystem.hide.is_empty() {
        return Ok(all);
    }
    let checkout = Checkout::discover(&request.cwd)?;
    for glob in std::mem::take(&mut request.flags.filesystem.hide) {
        let here = hidden::from_working_directory(&glob, &checkout);
        let readings: Vec<_> = [glob].into_iter().chain(here).collect();
        request.flags.filesystem.hide.extend(readings.clone());
        all.extend(Some(readings).filter(|readings| !readings[0].starts_with('!')));
    }
    Ok(all)
}

pub(super) fn load(request: &Request, checkout: &Checkout) -> Result<Loaded> {
    let mut loaded = policy::load(policy::Sources {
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
    if request.no_agent || (request.flags.agent.is_none() && !request.command.is_empty()) {
        loaded.policy.agent = None;
    }
    Ok(loaded)
}

fn choose_engine(policy: &Policy) -> Result<EngineKind> {
    match (policy.engine, &policy.image) {
        (None | Some(EngineKind::Podman), Some(_)) => Ok(EngineKind::Podman),
        (Some(other), Some(_)) => {
            Err(Error::new(format!("the {other} engine cannot run an image"))
                .remedy("use `--engine podman`, or leave the image out"))
        }
        (named, None) => Ok(named.unwrap_or(EngineKind::Crun)),
    }
}

fn refuse_unsupported(engine: EngineKind, policy: &Policy) -> Result<()> {
    let refusal = |option: &str, cause: &str| {
        Err(Error::new(format!("the {engine} engine cannot give {option}"))
            .because(cause)
            .remedy("leave it out, or use another engine"))
    };
    let names_a_limit = policy.limits.pids.is_some() || policy.limits.memory.is_some();
    match engine.isolation() {
        Isolation::Shared if !policy.publish.is_empty() => {
            refusal("--publish", "it has no network of its own")
        }
        Isolation::Shared if !policy.filesystem.scratch.is_empty() => {
            refusal("--scratch", "it mounts nothing")
        }
        Isolation::Sandbox if names_a_limit && policy.limits.mode == Some(LimitMode::Rlimit) => {
            refusal("--pids or --memory with `--limits rlimit`", "gVisor enforces neither rlimit")
        }
        _ => Ok(()),
    }
}
