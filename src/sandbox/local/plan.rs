//! Plans a sandbox on this host, from its spec and the facts of the host.

use std::path::{Component, Path, PathBuf};

use super::agent_in_image;
use super::container::Scope;
use super::etc_copy::EtcCopy;
use super::systemd::{self, Systemd};
use super::trust;
use crate::base::{ErrorKind, Result};
use crate::engine;
use crate::host::toolchains::Toolchains;
use crate::host::{Checkout, Host};
use crate::image::{Builder, Image, OpenImage};
use crate::plan::sources::can_hold_overlay;
use crate::plan::{self, Inputs, Isolation, Mount, Plan, Role, Sources};
use crate::plan::{Capabilities, ImageRoot, RootEntry, Scratch};
use crate::policy::LimitMode;
use crate::policy::preset::{self, PreparedAgent, PresetInputs};
use crate::policy::{Axis, Policy};
use crate::record::Limits;
use crate::record::evidence::InnerUser;
use crate::sandbox::files::SCRATCH;
use crate::sandbox::spec::{Purpose, SandboxSpec};
use crate::workspace::hidden;

/// Tasks not yet started that count toward RLIMIT_NPROC: one subreaper and three I/O threads.
const TASKS_NOT_YET_STARTED: u32 = 4;

pub struct LocalPlan {
    pub plan: Plan,
    /// The command, and what a preset adds around it.
    pub agent: PreparedAgent,
    pub image: Option<Image>,
    pub builder: Option<Box<Builder>>,
    pub scope: Option<Scope>,
    pub notes: Vec<String>,
    /// Files for the home.
    pub trust_stores: Vec<(PathBuf, Vec<u8>)>,
    _etc: Option<EtcCopy>,
}

impl LocalPlan {
    pub fn new(spec: &SandboxSpec, host: &Host, mut sources: Sources) -> Result<Self> {
        let SandboxSpec { policy, checkout, workspace, paths, .. } = spec;
        let (capabilities, mut notes) = (engine::capabilities(spec.engine), Vec::new());
        let (limits, systemd) = limits(host, policy, capabilities, &mut notes)?;
        let home =
            spec.image.as_ref().and_then(OpenImage::home).unwrap_or(plan::default_home(host));
        let cwd = start_directory(spec, home);
        let mut agent = agent(spec, host, home, &cwd)?;
        let toolchains = match policy.image.is_none() && policy.filesystem.toolchains != Some(false)
        {
            true => Toolchains::find(host, &checkout.root, &checkout.cwd),
            false => Toolchains::none(),
        };
        if policy.has_workspace() {
            let own = policy.workspace_from.as_ref().map(|_| crate::image::directory(&host.state));
            sources.add_workspace(workspace, own.as_deref())?;
        }
        sources.add_toolchains(&toolchains);
        if let Some(image) = &spec.image {
            agent_in_image::adapt(&mut agent, image, &host.context)?;
        }
        sources.add_agent(&agent.mounts)?;
        notes.extend_from_slice(&agent.notes);
        for mount in &agent.optional_mounts {
            let refused = sources.add_agent(std::slice::from_ref(mount)).err();
            notes.extend(
                refused
                    .map(|error| format!("an instruction file is left out: {}", error.one_line())),
            );
        }
        sources.add_policy(&policy.filesystem)?;
        refuse_unhiding(spec, &sources)?;
        let is_in_place = capabilities.isolation == Isolation::Shared;
        if is_in_place && capabilities.confines(Axis::Filesystem) {
            refuse_exposed(spec, host, &sources)?;
        }
        let image = spec
            .image
            .as_ref()
            .map(|image| image_root(spec, image, host, home, &cwd))
            .transpose()?;
        let builder = match &spec.purpose {
            Purpose::Build(builder) => Some(builder.clone()),
            _ => None,
        };
        sources.mounts.extend(builder.iter().flat_map(|builder| builder.mounts.clone()));
        let etc = if image.is_none() { EtcCopy::get(host, capabilities)? } else { None };
        let mut plan = plan::build(Inputs {
            host,
            engine: spec.engine,
            capabilities,
            waived: spec.waived.clone(),
            image: image.as_ref(),
            etc: etc.as_ref().map(|etc| etc.around(&sources.mounts)).as_ref(),
            debug: policy.debug == Some(true),
            mounts: sources.mounts,
            toolchains: &toolchains,
            home: Some(&paths.home),
            home_at: home,
            limits,
            cwd: &cwd,
            env: &policy.env,
            host_env: host.context.variables(),
        })?;
        let settings = agent
            .system_files
            .iter()
            .cloned()
            .map(|(path, bytes)| RootEntry::Settings { path, bytes });
        plan.rootfs.entries.extend(settings);
        if is_in_place {
            plan = in_place(plan, Some(&paths.dir.join(SCRATCH)))?;
        }
        let trust_stores = trust::install(&spec.authorities, &mut plan.env);
        let bundle = (!trust_stores.is_empty()).then(|| home.join(trust::BUNDLE));
        builder.iter().for_each(|builder| builder.adapt(&mut plan, bundle.as_deref()));
        if let Some(bundle) = bundle.filter(|_| {
            image.is_some_and(|image| image.present.contains(Path::new(plan::root::APT)))
        }) {
            let path = Path::new(plan::root::APT).join("00immure-trust");
            plan.rootfs
                .entries
                .push(RootEntry::File { path, text: plan::root::apt_trust(&bundle) });
        }
        #[cfg(test_hooks)]
        let plan = engine::weaken::plan(plan, host);
        let scope = systemd.map(|systemd| Scope {
            systemd: systemd.probed(&host.state),
            unit: systemd::unit(&paths.id),
        });
        let image = spec.image.as_ref().map(|open| open.image.clone());
        Ok(Self { plan, agent, image, builder, scope, notes, trust_stores, _etc: etc })
    }
}

fn start_directory(spec: &SandboxSpec, home: &Path) -> PathBuf {
    let usual = match &spec.image {
        _ if spec.policy.has_workspace() => spec.workspace.target.join(spec.relative_cwd()),
        Some(open) => Path::new("/").join(&open.image.workdir),
        // Without mounts the home is where it lies.
        None if engine::capabilities(spec.engine).isolation == Isolation::Shared => {
            spec.paths.home.clone()
        }
        None => home.into(),
    };
    usual.join(spec.policy.workdir.as_deref().unwrap_or_default()).components().collect()
}

fn image_root(
    spec: &SandboxSpec,
    open: &OpenImage,
    host: &Host,
    home: &Path,
    cwd: &Path,
) -> Result<ImageRoot> {
    let (can_write, scratch) = (can_hold_overlay(&host.state), spec.paths.dir.join(SCRATCH));
    let is_writable = spec.policy.writable_root == Some(true);
    if is_writable && !can_write {
        return Err(ErrorKind::Unsupported
            .error("cannot make a writable root")
            .because(format!(
                "the file system of {} cannot hold an overlay's upper layer",
                host.state.display()
            ))
            .remedy("set IMMURE_HOME to a directory on ext4, XFS or btrfs"));
    }
    let mut user = open.user.clone();
    if matches!(spec.purpose, Purpose::Setup(_)) {
        let home = home.to_string_lossy().into();
        user = Some(InnerUser { name: "root".into(), uid: 0, gid: 0, home });
    }
    let asked = plan::root::ASKED.map(Path::new).into_iter().chain([cwd]);
    // A directory on the way up from a relative `workdir` is not made.
    let is_present = |path: &&Path| {
        open.files.has(path) || path.components().any(|part| part == Component::ParentDir)
    };
    let has_files = |path: &Path| open.files.directory(path).is_some_and(|dir| !dir.is_empty());
    Ok(ImageRoot {
        layers: open.image.layer_paths(),
        env: open.image.env.clone(),
        upper: is_writable
            .then(|| Scratch { upper: spec.paths.root.clone(), work: scratch.join("root") }),
        user,
        accounts: open.accounts.clone(),
        present: asked.filter(is_present).map(Into::into).collect(),
        has_own_tmp: is_writable && !open.files.has_link("tmp") && has_files("/tmp".as_ref()),
        home_work: (has_files(home) && can_write).then(|| scratch.join("home")),
    })
}

/// Refuses a mount from the checkout that would show what the workspace leaves out.
fn refuse_unhiding(spec: &SandboxSpec, sources: &Sources) -> Result<()> {
    let (root, hide, secrets) = (&spec.checkout.root, &spec.policy.filesystem.hide, &spec.secrets);
    let named = sources.mounts.iter().filter(|one| matches!(one.role, Role::Read | Role::Scratch));
    for source in named.filter_map(Mount::source) {
        if let Some(shown) = hidden::shown_by(source, root, hide, secrets)? {
            return Err(ErrorKind::Denied
                .error(format!("cannot mount {}", source.display()))
                .because(format!("it would show {shown}, which the workspace leaves out"))
                .remedy("name a narrower directory, or leave it out: the worker has a copy"));
        }
    }
    Ok(())
}

/// Refuses a checkout that the worker could read directly, on an engine that cannot cover it.
fn refuse_exposed(spec: &SandboxSpec, host: &Host, sources: &Sources) -> Result<()> {
    let SandboxSpec { engine, checkout: Checkout { root: checkout, .. }, .. } = spec;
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
    Err(ErrorKind::Unsupported
        .error(format!("the {engine} engine cannot hide {}", checkout.display()))
        .because(cause)
        .remedy(format!("{remedy}, or use an engine with mounts")))
}

fn agent(spec: &SandboxSpec, host: &Host, home: &Path, cwd: &Path) -> Result<PreparedAgent> {
    let Some(name) = &spec.policy.agent else {
        let mut plain = PreparedAgent::default();
        plain.argv = spec.command.clone();
        return Ok(plain);
    };
    let inputs = PresetInputs {
        home: &host.home,
        checkout: &spec.checkout.root,
        home_at: if spec.image.is_some() { home } else { &host.home },
        workspace: if spec.policy.has_workspace() { &spec.workspace.target } else { cwd },
        cwd,
        interactive: spec.interactive,
        has_mounts: engine::capabilities(spec.engine).isolation != Isolation::Shared,
        policy: &spec.policy,
        mcp_servers: &spec.mcp_servers,
    };
    preset::prepare(name, &spec.command, inputs, spec.model.clone(), &host.context)
}

/// Adapts a plan to an engine without mounts. RLIMIT_NPROC then counts all of the user's threads,
/// so those are added to the limit.
pub(super) fn in_place(plan: Plan, tmp: Option<&Path>) -> Result<Plan> {
    let mut plan = crate::plan::in_place::adapt(plan, tmp)?;
    if !plan.limits.is_scoped() {
        let others = crate::host::process::tasks_of(plan.user.uid) + TASKS_NOT_YET_STARTED;
        plan.limits.pids = plan.limits.pids.saturating_add(others);
    }
    Ok(plan)
}

fn limits(
    host: &Host,
    policy: &Policy,
    engine: Capabilities,
    notes: &mut Vec<String>,
) -> Result<(Limits, Option<Systemd>)> {
    let systemd = Systemd::find(policy.limits.cpus.is_some(), &host.context);
    let available = systemd.as_ref().map(drop).map_err(String::as_str);
    let mut asked = policy.limits.clone();
    // In a user namespace, RLIMIT_NPROC counts exactly the attempt's tasks.
    if available.is_err()
        && engine.isolation == Isolation::Namespaces
        && asked.memory.is_none()
        && asked.cpus.is_none()
    {
        asked.mode.get_or_insert(LimitMode::Rlimit);
    }
    let limits = Limits::decide(&asked, host.memory, available)?;
    if limits.memory.is_none() {
        let why = available.err().unwrap_or("`--limits rlimit` was given no --memory");
        notes.push(format!("memory is not limited: {why}"));
    }
    let systemd = systemd.ok().filter(|_| limits.is_scoped());
    Ok((limits, systemd))
}
