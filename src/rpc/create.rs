//! `create`: starts a sandbox that this process owns.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::authority::shorthand_grants;
use super::call::{Call, blocking, cancelled};
use super::events::EventLog;
use super::sandboxes::{self, Description};
use super::state::{Keep, Owned};
use crate::base::{ErrorKind, Result};
use crate::policy::grant::Ecosystem;
use crate::policy::{Axis, Policy};
use crate::service::hosted::{HostedIo, SupervisorThread};
use crate::service::request::RunRequest;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Create {
    /// Where `immure run` would be typed: in the checkout, and where relative paths start. The
    /// default is the server's own directory, and for a new sandbox with an image no checkout.
    directory: Option<PathBuf>,
    /// The keys of a policy file. They count as flags do, so they win over every file.
    policy: Policy,
    /// A file in place of the checkout's `immure.toml`.
    policy_file: Option<PathBuf>,
    /// Accepts that file only if it has this hash, without `immure trust`.
    policy_sha256: Option<String>,
    /// Hosts to grant, as `--allow` takes them.
    allow: Vec<String>,
    /// Registries to grant, as `--packages` takes them. Empty for those that the project uses.
    packages: Option<Vec<Ecosystem>>,
    /// The worker, or the arguments of the policy's `agent`. With neither, the sandbox lives until
    /// it is stopped.
    command: Option<Vec<String>>,
    name: Option<String>,
    labels: BTreeMap<String, String>,
    /// The host to run it on, as `ssh` names it.
    remote: Option<String>,
    /// Holds a request that no grant covers, until `approve` or `deny`.
    ask: bool,
    /// The axes that the engine may lack.
    without: BTreeSet<Axis>,
    /// What stays when it is closed, also by the end of the server.
    keep: Keep,
    /// As `--rm`: nothing stays once it has ended, and it can have no checkpoint and no fork.
    remove: bool,
    /// An attempt to start from a copy of, with `@N` for a checkpoint.
    fork: Option<String>,
    /// A settled attempt to go on with.
    resume: Option<String>,
}

pub async fn create(call: Call, params: Create) -> Result<Description> {
    let (keep, is_resumed) = (params.keep, params.resume.is_some());
    let request = request(&call, params)?;
    let _turn = tokio::select! {
        biased;
        () = call.cancel.cancelled() => return Err(cancelled()),
        turn = call.state.starts.acquire() => turn,
    };
    let (events, listener) = EventLog::open();
    let io = HostedIo { input: None, sinks: [None, None], listener, warnings: call.warnings() };
    let (supervisor, started) = SupervisorThread::spawn(|| Ok(request), io)?;
    let mut started = std::pin::pin!(started);
    let attempt = tokio::select! {
        attempt = &mut started => attempt,
        () = call.cancel.cancelled() => {
            supervisor.stop(Some(Duration::ZERO));
            started.await
        }
    }?;
    // Without the mark, a killed server only leaves more than was asked for.
    let _disposable = (keep == Keep::Nothing).then(|| attempt.mark_disposable().ok()).flatten();
    let owned = Owned { attempt: attempt.clone(), supervisor, events, keep, _disposable };
    call.state.owned.borrow_mut().insert(attempt.id().into(), Rc::new(owned));
    if call.cancel.is_cancelled() {
        // The client never had this sandbox, so it cannot have meant to drop the earlier one's work.
        let keep = if is_resumed { Keep::All } else { keep };
        sandboxes::close_one(&call, attempt, Some(keep), None).await?;
        return Err(cancelled());
    }
    let owned = call.owned(&attempt);
    match blocking(move || attempt.evidence()).await {
        Ok(evidence) => Ok(Description::new(evidence, Some(keep))),
        // With `remove`, a short command's record may be gone already.
        Err(error) => match owned.filter(|owned| !owned.attempt.exists()) {
            Some(owned) => Ok(Description::new(owned.supervisor.ended().await?, Some(keep))),
            None => Err(error),
        },
    }
}

fn request(call: &Call, params: Create) -> Result<RunRequest> {
    let invalid =
        |what: &str, remedy: &str| Err(ErrorKind::InvalidInput.error(what).remedy(remedy));
    if params.resume.is_some() && (params.fork.is_some() || params.remove) {
        return invalid("`resume` goes with neither `fork` nor `remove`", "leave one out");
    }
    if params.policy.version.is_some_and(|version| version != 1) {
        return invalid("that version of the policy does not exist", "leave `version` out");
    }
    let (store, mut flags) = (&call.state.store, params.policy);
    flags.grant.extend(shorthand_grants(&params.allow, params.packages)?);
    let is_new = params.fork.is_none() && params.resume.is_none();
    if is_new && params.directory.is_none() && flags.image.is_some() {
        flags.checkout.get_or_insert(false);
    }
    let context = store.context().clone();
    let directory = match params.directory.unwrap_or_default() {
        path if path.is_absolute() => path,
        path => context.cwd()?.join(path),
    };
    let cwd = directory.canonicalize().map_err(|cause| {
        let error = ErrorKind::NotFound.error(format!("cannot find {}", directory.display()));
        error.because(cause).remedy("give a directory that exists")
    })?;
    let fork = params.fork.as_deref().map(crate::store::index::split_checkpoint);
    Ok(RunRequest {
        name: params.name,
        labels: params.labels,
        is_idle: params.command.is_none() && flags.agent.is_none(),
        no_agent: flags.agent.is_none(),
        command: params.command.into_iter().flatten().map(Into::into).collect(),
        policy_file: params.policy_file.map(|file| cwd.join(file)),
        policy_sha256: params.policy_sha256,
        waived: params.without,
        ask: params.ask,
        remove: params.remove,
        remote: params.remote,
        progress: Some(call.progress()),
        resume: params.resume.map(|name| call.find(&name)).transpose()?,
        fork: fork.map(|(name, number)| call.find(name).map(|one| (one, number))).transpose()?,
        context,
        cwd,
        flags,
        ..RunRequest::default()
    })
}
