//! From a request to a plan. Whatever can be refused without starting anything is refused here.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::cell::Scope;
use super::lockdown;
use super::resume::{Recipe, Resumed};
use super::store::{self, Store};
use super::stored::{self, Stored};
use crate::dirs;
use crate::engine::image::{Image, Images};
use crate::engine::{self, Tools};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::host::toolchains::Toolchains;
use crate::limits::Limits;
use crate::limits::scope::{self, Systemd};
use crate::plan::sources::Sources;
use crate::plan::{self, INNER_ID, Isolation, Plan};
use crate::policy::{self, Axis, EngineKind, LimitMode, Loaded, Policy, preset};
use crate::workspace::{self, Checkout, Placement, Survey};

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
}

pub struct Prepared {
    pub plan: Plan,
    pub(super) request: Request,
    pub(super) id: String,
    pub(super) store: Store,
    pub(super) checkout: Checkout,
    pub(super) recipe: Recipe,
    /// Absent where a resumed attempt's workspace is taken over.
    pub(super) survey: Option<Survey>,
    pub(super) resumed: Option<Resumed>,
    /// The command, and what a preset adds around it.
    pub(super) agent: preset::Prepared,
    pub(super) image: Option<Image>,
    pub(super) scope: Option<Scope>,
    /// Lines that the user should hear before the worker starts.
    pub notes: Vec<String>,
}

/// `progress` hears of slow steps as they begin.
pub fn prepare(mut request: Request, progress: &dyn Fn(String)) -> Result<Prepared> {
    let host = Host::read()?;
    let store = Store::at(host.state.clone());
    lockdown::refuse_if_on(&store)?;
    request.name.as_deref().map(store::check_name).transpose()?;
    let resumed = request.resume.take().map(Resumed::claim).transpose()?;
    let (checkout, recipe) = match &resumed {
        Some(resumed) => resumed.recipe(&request)?,
        None => {
            let checkout = Checkout::discover(&request.cwd)?;
            let recipe = Recipe::new(load(&request, &checkout)?, &checkout.cwd);
            (checkout, recipe)
        }
    };
    let policy = &recipe.policy;
    let engine = choose_engine(policy)?;
    engine::require_axes(engine, &request.waived)?;
    refuse_unsupported(engine, policy)?;
    let id = dirs::random_hex(6);
    let dir = store.dir_of(&id);
    let mut sources = Sources::new(&host, &checkout.root, dir.join(stored::SCRATCH))?;
    let mut notes = Vec::new();
    let (limits, systemd) = limits(&host, policy, &mut notes)?;
    let shared = engine.isolation() == Isolation::Shared;
    let placement = if shared { Placement::InPlace } else { Placement::Mounted };

    let kept = resumed
        .as_ref()
        .map(|resumed| resumed.mounts(&dir, placement, &checkout.cwd))
        .transpose()?
        .flatten();
    let (workspace, survey) = match kept {
        Some(mounts) => (mounts, None),
        None => {
            let survey =
                Survey::take(&checkout, &workspace_options(&host, policy, &request, placement))?;
            notes.extend(survey.notes());
            (survey.mounts(&dir.join(stored::WORKSPACE)), Some(survey))
        }
    };
    let within = checkout.cwd.strip_prefix(&checkout.root).unwrap_or("".as_ref());
    let cwd: PathBuf = workspace.target.join(within).components().collect();
    let agent = agent(&request, &host, (&workspace.target, &cwd), policy)?;
    let toolchains = match policy.image.is_none() && policy.filesystem.toolchains != Some(false) {
        true => Toolchains::find(&host, &checkout.root, &checkout.cwd),
        false => Toolchains::none(),
    };
    sources.add_workspace(&workspace)?;
    sources.add_toolchains(&toolchains);
    sources.add_agent(&agent.mounts)?;
    sources.add_policy(&policy.filesystem)?;
    let image =
        policy.image.as_deref().map(|reference| image(&host, reference, progress)).transpose()?;

    let plan = plan::build(plan::Inputs {
        host: &host,
        engine,
        waived: request.waived.clone(),
        image: image.as_ref().map(|image| (image.root.as_path(), image.env.as_slice())),
        mounts: sources.mounts,
        toolchains: &toolchains,
        home: Some(&dir.join(stored::HOME)),
        limits,
        cwd: &cwd,
        env: &policy.env,
        host_env: &std::env::vars_os().collect(),
    })?;
    let plan = if shared { in_place(plan, Some(&dir.join(stored::SCRATCH)))? } else { plan };
    #[cfg(debug_assertions)]
    let plan = engine::weaken::plan(plan, &host);
    let scope = systemd.map(|systemd| Scope { systemd, unit: scope::unit(&id) });
    Ok(Prepared {
        plan,
        request,
        id,
        store,
        checkout,
        recipe,
        survey,
        resumed,
        agent,
        image,
        scope,
        notes,
    })
}

impl Prepared {
    /// Checks the engine's pins, which on the first run means installing the tools.
    pub fn tools(&self) -> Result<Tools> {
        if self.agent.argv.is_empty() {
            return Err(Error::new("there is nothing to run")
                .remedy("give a command after `--`, or name an agent with --agent"));
        }
        Tools::check(engine::of(self.plan.engine).tools())
    }
}

pub(super) fn load(request: &Request, checkout: &Checkout) -> Result<Loaded> {
    let mut loaded = policy::load(policy::Sources {
        checkout: &checkout.root,
        cwd: &request.cwd,
        file: request.policy_file.as_deref(),
        sha256: request.policy_sha256.as_deref(),
        flags: request.flags.clone(),
    })?;
    // A file's agent is only a default: `run -- cargo test` runs cargo.
    if request.flags.agent.is_none() && !request.command.is_empty() {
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

/// Without a user namespace RLIMIT_NPROC counts all of a user's threads, so the limit is on top of those.
pub(super) fn in_place(plan: Plan, tmp: Option<&Path>) -> Result<Plan> {
    let mut plan = plan::in_place::adapt(plan, tmp)?;
    if !plan.limits.is_scoped() {
        plan.limits.pids =
            plan.limits.pids.saturating_add(crate::host::process::tasks_of(plan.user.uid));
    }
    Ok(plan)
}

fn limits(
    host: &Host,
    policy: &Policy,
    notes: &mut Vec<String>,
) -> Result<(Limits, Option<Systemd>)> {
    let systemd = Systemd::find(policy.limits.cpus.is_some());
    let available = systemd.as_ref().map(drop).map_err(String::as_str);
    let limits = Limits::decide(&policy.limits, host.memory, available)?;
    if limits.memory.is_none() {
        let why = available.err().unwrap_or("`--limits rlimit` was given no --memory");
        notes.push(format!("memory is not limited: {why}"));
    }
    let systemd = systemd.ok().filter(|_| limits.is_scoped());
    Ok((limits, systemd))
}

fn agent(
    request: &Request,
    host: &Host,
    (checkout, cwd): (&Path, &Path),
    policy: &Policy,
) -> Result<preset::Prepared> {
    let Some(name) = &policy.agent else {
        let mut plain = preset::Prepared::default();
        plain.argv = request.command.clone();
        return Ok(plain);
    };
    let (home, interactive) = (&host.home, request.interactive);
    let context = preset::Context { home, checkout, cwd, interactive, policy };
    preset::prepare(name, &request.command, context)
}

fn workspace_options(
    host: &Host,
    policy: &Policy,
    request: &Request,
    placement: Placement,
) -> workspace::Options {
    let filesystem = &policy.filesystem;
    workspace::Options {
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
        throwaway: request.remove,
    }
}

fn image(host: &Host, reference: &str, progress: &dyn Fn(String)) -> Result<Image> {
    let tools = Tools::check(engine::of(EngineKind::Podman).tools())?;
    Images { state: &host.state, tools: &tools, user: &plan::User::of(host) }
        .get(reference, progress)
}
