//! Turns a request into an attempt that is ready to start, and refuses all that it can this early.
//!
//! It may install tools, unpack or build an image, or migrate a resumed attempt. Only a build and a
//! setup write a record, as attempts of their own.

use super::basis::Basis;
use super::environment;
use super::plan::assemble;
use super::request::RunRequest;
use crate::base::{ErrorKind, Result};
use crate::sandbox::Backend;
use crate::supervisor::{Prepared, RunContext};

/// Plans an attempt and checks its tools. `notify` gets the warnings, and the slow steps as they
/// begin unless the request has a `progress` for those.
pub fn prepare(request: RunRequest, notify: &dyn Fn(String)) -> Result<Prepared> {
    let (is_idle, progress) = (request.is_idle, request.progress.clone());
    let (run, backend, mut notes) = plan(request, progress.as_deref().map_or(notify, |own| own))?;
    let continues =
        run.resumed.as_ref().map(|one| &one.attempt).or(run.forked.as_ref().map(|one| &one.0));
    let was_idle =
        || continues.is_some_and(|one| one.evidence().is_ok_and(|was| was.command.is_empty()));
    if run.spec.command.is_empty() && run.spec.policy.agent.is_none() && !is_idle && !was_idle() {
        return Err(ErrorKind::InvalidInput
            .error("there is nothing to run")
            .remedy("give a command after `--`, or name an agent with --agent"));
    }

    notes.extend_from_slice(backend.notes());
    Prepared::new(run, backend).inspect(|_| notes.into_iter().for_each(notify))
}

/// Only plans. Also returns the warnings for the user.
pub fn plan(
    mut request: RunRequest,
    progress: &dyn Fn(String),
) -> Result<(RunContext, Box<dyn Backend>, Vec<String>)> {
    let mut basis = Basis::load(&mut request)?;
    environment::resolve(&mut basis, &request, progress)?;
    assemble(request, basis)
}

/// Makes the image that `request` would run in, and runs nothing else.
#[cfg(feature = "cli")]
pub fn image(mut request: RunRequest, notify: &dyn Fn(String)) -> Result<crate::image::Image> {
    let mut basis = Basis::load(&mut request)?;
    let policy = &mut basis.policy.policy;
    if policy.image.is_none() && policy.devcontainer != Some(true) {
        let usual = ["Dockerfile", "Containerfile"].map(|name| basis.checkout.cwd.join(name));
        policy.image =
            usual.iter().find(|path| path.exists()).map(|path| path.to_string_lossy().into());
    }
    environment::resolve(&mut basis, &request, notify)?;
    basis.notes.into_iter().for_each(notify);
    basis.image.ok_or_else(|| {
        ErrorKind::InvalidInput
            .error("there is nothing to build")
            .remedy("give --image with a Dockerfile, or --devcontainer")
    })
}
