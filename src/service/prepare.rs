//! Turns a request into an attempt that is ready to start, and refuses all that it can this early.
//!
//! No record is written here. It may install tools, unpack an image, or migrate a resumed attempt.

use super::request::{self, RunRequest};
use super::{location, resume};
use crate::base::text::shell_word;
use crate::base::{Result, dirs};
use crate::engine;
use crate::host::{Checkout, Host};
use crate::plan::{INNER_ID, Sources};
use crate::policy::Policy;
use crate::sandbox::files::SCRATCH;
use crate::sandbox::local::confined::Confinement;
use crate::sandbox::{Backend, SandboxSpec, WorkspaceCopy};
use crate::store::{AttemptDir, ResolvedPolicy, Resumed, Store, index, lockdown};
use crate::supervisor::{Prepared, RunContext};
use crate::workspace::{CheckoutScan, Options, Placement};

/// Plans an attempt and checks its tools. `notify` gets slow steps as they begin, and warnings.
pub fn prepare(request: RunRequest, notify: &dyn Fn(String)) -> Result<Prepared> {
    let (run, backend, mut notes) = plan(request, notify)?;
    notes.extend_from_slice(backend.notes());
    Prepared::new(run, backend).inspect(|_| notes.into_iter().for_each(notify))
}

/// Only plans. Also returns the warnings for the user.
pub fn plan(
    mut request: RunRequest,
    progress: &dyn Fn(String),
) -> Result<(RunContext, Box<dyn Backend>, Vec<String>)> {
    let context = request.context.clone();
    let (host, store) = (Host::read(&context)?, Store::open(&context)?);
    lockdown::refuse_if_on(&store)?;
    request.name.as_deref().map(index::check_name).transpose()?;
    let hidden_by_flags = request::read_hide_flags(&mut request)?;
    let resumed = request.resume.take().map(Resumed::claim).transpose()?;
    let (checkout, policy) = match &resumed {
        Some(resumed) => resume::policy(resumed, &request)?,
        None => {
            let checkout = Checkout::discover(&request.cwd, &context)?;
            let policy = ResolvedPolicy::new(request::load(&request, &checkout)?, &checkout.cwd);
            (checkout, policy)
        }
    };
    let earlier = resumed.as_ref().and_then(|resumed| resumed.evidence.remote.as_deref());
    let location = location::choose(request.remote.as_deref().or(earlier), &context);
    let engine = engine::choose(&policy.policy, &request.waived)?;
    let id = dirs::random_hex(6);
    let paths =
        store.paths(&id, resumed.as_ref().map_or(&id, |one| &one.attempt.marker().workspace));
    let root = checkout.root.clone();
    let sources = Sources::new(&host, &root, paths.dir.join(SCRATCH))?;

    let placement = location.placement(engine);
    let kept = resumed.as_ref().map(|resumed| resume::mounts(resumed, placement, &checkout.cwd));
    let (mut notes, mut gaps, mut secrets) = Default::default();
    let (workspace, copy) = match kept.transpose()?.flatten() {
        Some(mounts) => (mounts, WorkspaceCopy::default()),
        None => {
            let options = scan_options(&policy.policy, &host, placement, request.remove);
            let scan = CheckoutScan::take(&checkout, &options)?;
            gaps = idle_hide_patterns(&scan, &options.hide, &hidden_by_flags);
            (notes, secrets) =
                ([scan.notes(), Vec::clone(&gaps)].concat(), scan.secrets().to_vec());
            let git = Confinement { engine: location.helper_engine(engine), context };
            (scan.mounts(&paths.workspace), WorkspaceCopy::new(scan, paths.workspace.clone(), git))
        }
    };
    Vec::extend(
        &mut notes,
        store.interrupted_applies(Some(&root))?.iter().map(AttemptDir::interrupted_note),
    );
    if resumed.is_some() && request.policy_file.is_none() {
        notes.extend(policy.outdated(&root));
    }

    let RunRequest { name, command, waived, interactive, ask, remove, .. } = request;
    let spec = SandboxSpec {
        paths,
        checkout,
        policy: policy.policy.clone(),
        engine,
        waived,
        command,
        interactive,
        workspace,
        secrets,
        model: None,
    };
    let backend = location.plan(&spec, &host, sources, progress)?;
    tracing::debug!(attempt = id, %engine, "planned");
    Ok((RunContext { spec, store, name, policy, copy, resumed, ask, remove, gaps }, backend, notes))
}

fn scan_options(policy: &Policy, host: &Host, placement: Placement, throwaway: bool) -> Options {
    let filesystem = &policy.filesystem;
    Options {
        context: host.context.clone(),
        hide: filesystem.hide.clone(),
        include: filesystem.include.clone(),
        caches: filesystem.caches.unwrap_or_default(),
        history: filesystem.history.unwrap_or(true),
        placement,
        owner: match placement {
            Placement::InPlace => (host.user.uid, host.user.gid),
            _ => (INNER_ID, INNER_ID),
        },
        throwaway,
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
