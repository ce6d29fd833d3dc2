//! Plans an attempt whose policy and image are settled.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::basis::Basis;
use super::request::RunRequest;
use super::resume::ForkOrigin;
use super::shared_checkout::Findings;
use super::{location, resume};
use crate::base::error::Error;
use crate::base::text::shell_word;
use crate::base::{ErrorKind, Result, dirs};
use crate::engine;
use crate::host::authorities::Authorities;
use crate::host::{Checkout, Host};
use crate::plan::{INNER_ID, Sources};
use crate::policy::GrantSpec;
use crate::policy::grant::GrantKind;
use crate::policy::preset;
use crate::policy::{Caches, Filesystem, Policy};
use crate::relay::{self, Certifier};
use crate::sandbox::files::SCRATCH;
use crate::sandbox::local::confined::Confinement;
use crate::sandbox::{Backend, SandboxSpec, WorkspaceCopy};
use crate::store::{AttemptDir, Store};
use crate::supervisor::RunContext;
use crate::supervisor::checkpoints;
use crate::workspace::{CheckoutScan, Options, Placement, WorkerRepository};

/// The default for an agent, and for any worker on another host.
const CHECKPOINT_INTERVAL: Duration = Duration::from_mins(5);

/// Plans, and starts nothing. Also returns the warnings for the user.
pub fn assemble(
    mut request: RunRequest,
    basis: Basis,
) -> Result<(RunContext, Box<dyn Backend>, Vec<String>)> {
    let Basis {
        host,
        store,
        checkout,
        policy,
        resumed,
        fork,
        evidence,
        hidden_by_flags,
        image,
        purpose,
        mut notes,
        tree,
    } = basis;
    let context = request.context.clone();
    let forked = fork.as_ref().map(|origin| (origin.attempt.clone(), origin.checkpoint));
    if let Some(earlier) =
        evidence.as_ref().filter(|_| request.command.is_empty() && !request.is_idle)
    {
        request.command =
            resume::default_command(earlier, &policy.policy, fork.is_some(), &context)?;
    }
    let earlier_host = evidence.as_ref().and_then(|earlier| earlier.remote.as_deref());
    let location = location::choose(request.remote.as_deref().or(earlier_host), &context);
    let no_checkpoints = checkpoints::refusal(request.remove);
    let checkpoint_interval = checkpoint_interval(
        &policy.policy,
        &request.flags,
        location.is_remote(),
        no_checkpoints.clone(),
    )?;
    let engine = engine::choose(&policy.policy, &request.waived)?;
    let id = dirs::random_hex(6);
    let paths =
        store.paths(&id, resumed.as_ref().map_or(&id, |one| &one.attempt.marker().workspace));
    let root = checkout.root.clone();
    let has_checkout = policy.policy.has_checkout();
    let guarded =
        if has_checkout || checkout.is_git { root.clone() } else { Checkout::nowhere().root };
    let sources = Sources::new(&host, &guarded, paths.dir.join(SCRATCH))?;
    let upper = fork.as_ref().map_or_else(|| paths.root.clone(), ForkOrigin::root_layer);
    let image = image.map(|image| image.open(&policy.policy, Some(&upper))).transpose()?;

    let placement = location.placement(engine);
    let kept = match (&resumed, &fork) {
        (Some(resumed), _) => resume::reopen(&resumed.attempt, placement, &checkout.cwd)?,
        (_, Some(fork)) => {
            fork.mounts(&paths, placement)?.map(|mounts| (mounts, WorkspaceCopy::default()))
        }
        _ => None,
    };
    let mcp_servers =
        Vec::from_iter(policy.policy.grant.iter().filter_map(|grant| match &grant.kind {
            GrantKind::Mcp(terms) => Some(terms.server.clone()),
            _ => None,
        }));
    let agent = policy
        .policy
        .agent
        .as_ref()
        .map(|name| preset::on_this_host(name, &checkout, &mcp_servers, &context));
    let agent = agent.transpose()?.unwrap_or_default();
    let shares_system = placement != Placement::Portable && policy.policy.image.is_none();
    let (mut authorities, mut warnings) =
        Authorities::find(&context, policy.policy.relay.ca.as_deref(), shares_system);
    let certifier = certifier(&policy.policy)?;
    authorities.certificates.extend(certifier.as_ref().map(Certifier::certificate));
    let git = || Confinement {
        engine: location.helper_engine(engine),
        context: context.clone(),
        checkout: root.clone(),
    };
    let repository = (checkout.is_git && has_checkout).then(|| {
        let Filesystem { hide, history, .. } = &policy.policy.filesystem;
        let (dir, history) = (paths.workspace.clone(), history.unwrap_or(true));
        Arc::new(WorkerRepository {
            dir,
            context: context.clone(),
            hide: hide.clone(),
            history,
            confined: git(),
        }) as _
    });
    warnings.extend(agent.note.into_iter().chain(advice(&policy.policy, &request, placement)));
    let (mut workspace, mut copy, findings) = match kept {
        Some((mounts, copy)) => (mounts, copy, Findings::default()),
        None => {
            let mut options = scan_options(&policy.policy, &host, placement, &request, &store);
            options.include.splice(..0, agent.include);
            options.owner = image
                .iter()
                .flat_map(|open| &open.user)
                .fold(options.owner, |_, user| (user.uid, user.gid));
            let additions = image.as_ref().and_then(|open| open.image.additions());
            if additions.is_some() {
                options.caches =
                    options.caches.filter(|caches| *caches == Caches::None).or(Some(Caches::Copy));
            }
            let copy_to = |dir: &Path| {
                let scan = match tree {
                    _ if has_checkout => CheckoutScan::take(&checkout, &options)?,
                    tree => scan_in_place_of_checkout(tree, options.clone(), &store)?,
                };
                let mut findings = Findings::default();
                if has_checkout {
                    findings.gaps = idle_hide_patterns(&scan, &options.hide, &hidden_by_flags);
                    findings.notes = [scan.notes(), findings.gaps.clone()].concat();
                    findings.secrets = scan.secrets().to_vec();
                }
                Ok((
                    scan.mounts(dir),
                    WorkspaceCopy::new(scan, dir.into(), git(), additions),
                    findings,
                ))
            };
            match &request.shared_checkout {
                Some(shared) => {
                    shared.fork((&paths.workspace, &checkout.cwd), &options, &store, copy_to)?
                }
                None => copy_to(&paths.workspace)?,
            }
        }
    };
    let Findings { notes: found, gaps, secrets, packed } = findings;
    notes.extend(found);
    if let Some(target) = policy.policy.workspace_target() {
        workspace.move_to(target);
    }
    if let Some(fork) = fork {
        let (paths, cwd) = (paths.clone(), checkout.cwd.clone());
        copy = copy.after(move || fork.copy_to(&paths, placement, &cwd));
        let limited = policy.policy.grant.iter().filter(|grant| grant.is_limited());
        let note = |grant: &GrantSpec| {
            format!(
                "the limited grant {} stays with the forked attempt; `immure grant` gives the fork its own",
                grant.id()
            )
        };
        notes.extend(limited.map(note));
    }
    notes.extend(store.interrupted_applies(Some(&root))?.iter().map(AttemptDir::interrupted_note));
    if evidence.is_some() && request.policy_file.is_none() {
        notes.extend(policy.outdated(&root));
    }

    notes.extend(warnings);
    let mut labels = evidence.map(|earlier| earlier.labels).unwrap_or_default();
    labels.append(&mut request.labels);
    let RunRequest {
        name, command, waived, interactive, ask, remove, flags, shared_budget, ..
    } = request;
    let spec = SandboxSpec {
        paths,
        checkout,
        policy: policy.policy.clone(),
        engine,
        waived,
        command,
        interactive,
        workspace,
        packed_workspace: packed,
        image,
        purpose,
        secrets,
        model: None,
        authorities,
        mcp_servers,
    };
    let backend = location.plan(&spec, &host, sources)?;
    let grants = spec.policy.all_grants(backend.grants());
    // In a batch with an agent, these flags are for the tasks that have a prompt.
    if !(request.no_agent && request.shared_checkout.is_some()) {
        check_model_flags(&flags, &grants)?;
    }
    if forked.is_some()
        && flags.budget.is_none()
        && grants.iter().any(|grant| grant.kind.terms().budget().is_some())
    {
        notes.push("the budget stays with the forked attempt, so its model is refused here; give the fork its own --budget".into());
    }
    tracing::debug!(attempt = id, %engine, "planned");
    let run = RunContext {
        spec,
        store,
        name,
        labels,
        policy,
        copy,
        resumed,
        forked,
        checkpoint_interval,
        side_traffic: if interactive { agent.terminal_side_traffic } else { Vec::new() },
        certifier,
        repository,
        has_own_budget: flags.budget.is_some(),
        shared_budget,
        no_checkpoints,
        ask,
        remove,
        gaps,
    };
    Ok((run, backend, notes))
}

/// The attempt's own authority, if a grant is to be reached inside TLS.
fn certifier(policy: &Policy) -> Result<Option<Certifier>> {
    let is_needed = policy.grant.iter().any(|grant| grant.kind.terms().needs_inspection());
    policy.relay.inspect.unwrap_or(is_needed).then(Certifier::new).transpose()
}

/// Refuses `--budget` and `--login` where they would have no effect.
fn check_model_flags(flags: &Policy, grants: &[GrantSpec]) -> Result<()> {
    if flags.budget.is_some()
        && grants.iter().all(|grant| grant.kind.terms().budget() != flags.budget)
    {
        return Err(ErrorKind::InvalidInput
            .error("--budget has no model to count")
            .remedy("give --agent, or an http grant with the id `model`"));
    }
    let has_login = |grant: &GrantSpec| matches!(&grant.kind, GrantKind::Http(http) if http.credential.as_ref().is_some_and(|source| source.json.is_some()));
    if flags.login == Some(true) && !grants.iter().any(has_login) {
        return Err(ErrorKind::InvalidInput
            .error("--login has no login to use")
            .remedy("give --agent claude or --agent codex, and no grant `model` of your own"));
    }
    Ok(())
}

/// Lines about what the user probably meant to have, and will not.
fn advice(
    policy: &Policy,
    request: &RunRequest,
    placement: Placement,
) -> impl Iterator<Item = String> {
    let may_dial = request.ask || policy.agent.is_some() || !policy.grant.is_empty();
    let proxy = relay::unusable_proxy(&policy.relay, &request.context).filter(|_| may_dial);
    let program = request.command.first().filter(|_| policy.agent.is_none() && !request.no_agent);
    let preset =
        preset::BUILT_IN.iter().find(|(name, _)| program.is_some_and(|program| program == name));
    let bare = preset.map(|(name, _)| format!("{name} runs without its model and instructions; for those, use `immure run --agent {name}`"));
    let loopback = relay::proxy_only_rules(&policy.grant, placement != Placement::InPlace);
    proxy.into_iter().chain(bare).chain(loopback)
}

/// How often to take a checkpoint. Where there can be none, a flag that asks for them is refused.
fn checkpoint_interval(
    policy: &Policy,
    flags: &Policy,
    is_remote: bool,
    refusal: Option<Error>,
) -> Result<Option<Duration>> {
    let asked = |policy: &Policy| policy.filesystem.checkpoint_every.map(|every| every.0);
    let interval =
        asked(policy).or((policy.agent.is_some() || is_remote).then_some(CHECKPOINT_INTERVAL));
    match refusal {
        Some(error) if asked(flags).is_some_and(|every| !every.is_zero()) => Err(error),
        Some(_) => Ok(None),
        None => Ok(interval.filter(|every| !every.is_zero())),
    }
}

/// Scans `tree`, a directory of an image, or else an empty directory. The attempt then has a workspace
/// like any other, for its checkpoints and forks.
fn scan_in_place_of_checkout(
    tree: Option<PathBuf>,
    mut options: Options,
    store: &Store,
) -> Result<CheckoutScan> {
    (options.include, options.caches, options.hooks) =
        (vec!["*".into()], Some(Caches::Copy), false);
    options.pool = options.pool.filter(|_| tree.is_some());
    let root = tree.unwrap_or_else(|| store.root().join("empty"));
    dirs::create_private(&root)?;
    CheckoutScan::take(
        &Checkout { is_git: root.join(".git/HEAD").exists(), ..Checkout::at(root) },
        &options,
    )
}

pub fn scan_options(
    policy: &Policy,
    host: &Host,
    placement: Placement,
    request: &RunRequest,
    store: &Store,
) -> Options {
    let filesystem = &policy.filesystem;
    Options {
        context: host.context.clone(),
        hide: filesystem.hide.clone(),
        include: filesystem.include.clone(),
        caches: filesystem.caches,
        hooks: filesystem.hooks.unwrap_or(false),
        pool: Some(store.pool()),
        progress: request.progress.clone(),
        history: filesystem.history.unwrap_or(true),
        placement,
        owner: match placement {
            Placement::InPlace => (host.user.uid, host.user.gid),
            _ => (INNER_ID, INNER_ID),
        },
        throwaway: request.remove,
    }
}

/// A line for each `hide` pattern that matches nothing. A flag may have several readings.
fn idle_hide_patterns(
    scan: &CheckoutScan,
    hide: &[String],
    from_flags: &[Vec<String>],
) -> Vec<String> {
    let is_from_file = |glob: &&String| {
        !glob.starts_with('!') && !from_flags.iter().flatten().any(|flag| flag == *glob)
    };
    let from_files = hide.iter().filter(is_from_file);
    let from_files = from_files.map(|glob| ("the policy's hide", std::slice::from_ref(glob)));
    (from_flags.iter().map(|readings| ("--hide", &readings[..])).chain(from_files))
        .filter(|(_, readings)| !scan.leaves_out_any(readings))
        .map(|(source, readings)| format!("{source} {} hides nothing", shell_word(&readings[0])))
        .collect()
}
