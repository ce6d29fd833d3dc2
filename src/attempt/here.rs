//! Gathering the facts of this host, for the plan of an attempt that runs on it.

use std::path::{Path, PathBuf};

use super::cell::Scope;
use super::prepare::Common;
use super::stored;
use crate::engine::image::{Image, Images};
use crate::engine::{self, Tools};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::host::toolchains::Toolchains;
use crate::limits::Limits;
use crate::limits::scope::{self, Systemd};
use crate::plan::sources::Sources;
use crate::plan::{self, Isolation, Mount, Plan, Role};
use crate::policy::{EngineKind, Policy, preset};
use crate::workspace::{Mounts, Survey, hidden};

/// The holder, and the supervisor's threads for the three streams.
const STILL_TO_START: u32 = 4;

pub struct Here {
    pub plan: Plan,
    /// The command, and what a preset adds around it.
    pub agent: preset::Prepared,
    pub image: Option<Image>,
    pub scope: Option<Scope>,
    /// The directory that is the worker's home.
    pub home: PathBuf,
    /// The other directories on disk that the worker can fill.
    pub trees: Vec<PathBuf>,
}

pub fn plan(
    common: &mut Common,
    host: &Host,
    mut sources: Sources,
    workspace: &Mounts,
    notes: &mut Vec<String>,
    progress: &dyn Fn(String),
) -> Result<Here> {
    let (policy, checkout) = (&common.recipe.policy, &common.checkout);
    let (limits, systemd) = limits(host, policy, notes)?;
    let cwd: PathBuf = workspace.target.join(common.within()).components().collect();
    let agent = agent(common, host, &workspace.target, &cwd)?;
    let toolchains = match policy.image.is_none() && policy.filesystem.toolchains != Some(false) {
        true => Toolchains::find(host, &checkout.root, &checkout.cwd),
        false => Toolchains::none(),
    };
    sources.add_workspace(workspace)?;
    sources.add_toolchains(&toolchains);
    sources.add_agent(&agent.mounts)?;
    sources.add_policy(&policy.filesystem)?;
    refuse_unhiding(common, &sources)?;
    if common.engine == EngineKind::Landlock {
        refuse_exposed(&checkout.root, host, &sources)?;
    }
    let image =
        policy.image.as_deref().map(|reference| image(host, reference, progress)).transpose()?;
    let home = match &common.request.visit {
        Some(visit) => visit.trees(&common.store)?.1,
        None => common.home_dir(),
    };

    let mut plan = plan::build(plan::Inputs {
        host,
        engine: common.engine,
        waived: common.request.waived.clone(),
        image: image.as_ref().map(|image| (image.root.as_path(), image.env.as_slice())),
        mounts: sources.mounts,
        toolchains: &toolchains,
        home: Some(&home),
        limits,
        cwd: &cwd,
        env: &policy.env,
        host_env: &std::env::vars_os().collect(),
    })?;
    if common.engine.isolation() == Isolation::Shared {
        plan = in_place(plan, Some(&common.dir().join(stored::SCRATCH)))?;
    }
    #[cfg(test_hooks)]
    let plan = engine::weaken::plan(plan, host);
    let scope = systemd.map(|systemd| Scope {
        systemd: systemd.probed(&host.state),
        unit: scope::unit(&common.id),
    });
    common.grants.splice(..0, agent.grants.clone());
    let files = if common.request.visit.is_some() {
        workspace.tree.clone()
    } else {
        common.workspace_dir()
    };
    let trees = vec![files, common.dir().join(stored::SCRATCH)];
    Ok(Here { plan, agent, image, scope, home, trees })
}

/// A mount from the checkout shows the real directory, with all that its copy leaves out.
fn refuse_unhiding(common: &Common, sources: &Sources) -> Result<()> {
    let (root, hide) = (&common.checkout.root, &common.recipe.policy.filesystem.hide);
    let secrets = common.survey.as_ref().map_or(&[][..], Survey::secrets);
    let named = sources.mounts.iter().filter(|one| matches!(one.role, Role::Read | Role::Scratch));
    for source in named.filter_map(Mount::source) {
        if let Some(shown) = hidden::shown_by(source, root, hide, secrets)? {
            return Err(Error::new(format!("cannot mount {}", source.display()))
                .because(format!("it would show {shown}, which the workspace leaves out"))
                .remedy("name a narrower directory, or leave it out: the worker has a copy"));
        }
    }
    Ok(())
}

/// With no mounts, the workspace cannot cover the checkout in a directory that the worker reads.
fn refuse_exposed(checkout: &Path, host: &Host, sources: &Sources) -> Result<()> {
    let mut given = sources.mounts.iter().filter_map(Mount::source);
    let (cause, remedy) = match given.find(|source| checkout.starts_with(source)) {
        Some(source) => {
            (format!("the worker is given {}", source.display()), "name narrower paths")
        }
        None if host.layout.holds(checkout) => {
            ("it lies in a system directory, which every worker reads".into(), "move the checkout")
        }
        None => return Ok(()),
    };
    Err(Error::new(format!("the landlock engine cannot hide {}", checkout.display()))
        .because(cause)
        .remedy(format!("{remedy}, or use an engine with mounts")))
}

fn agent(common: &Common, host: &Host, workspace: &Path, cwd: &Path) -> Result<preset::Prepared> {
    let (request, policy) = (&common.request, &common.recipe.policy);
    let Some(name) = &policy.agent else {
        let mut plain = preset::Prepared::default();
        plain.argv = request.command.clone();
        return Ok(plain);
    };
    let context = preset::Context {
        home: &host.home,
        checkout: &common.checkout.root,
        workspace,
        cwd,
        interactive: request.interactive,
        policy,
    };
    match request.visit.as_ref().and_then(|visit| visit.order.model.clone()) {
        Some(choice) => preset::prepare_chosen(name, &request.command, context, choice),
        None => preset::prepare(name, &request.command, context),
    }
}

/// Without a user namespace RLIMIT_NPROC counts all of a user's threads, so the limit is on top of those.
pub(super) fn in_place(plan: Plan, tmp: Option<&Path>) -> Result<Plan> {
    let mut plan = plan::in_place::adapt(plan, tmp)?;
    if !plan.limits.is_scoped() {
        let others = crate::host::process::tasks_of(plan.user.uid) + STILL_TO_START;
        plan.limits.pids = plan.limits.pids.saturating_add(others);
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

fn image(host: &Host, reference: &str, progress: &dyn Fn(String)) -> Result<Image> {
    let tools = Tools::check(engine::of(EngineKind::Podman).tools())?;
    Images { state: &host.state, tools: &tools, user: &plan::User::of(host) }
        .get(reference, progress)
}
