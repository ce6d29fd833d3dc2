//! The one place that chooses between this host and another.

use std::path::Path;

use crate::base::Context;
use crate::engine;
use crate::remote::backend::Remote;
use crate::sandbox::Location;
use crate::sandbox::local::backend::Local;
use crate::sandbox::local::confined::Confinement;
use crate::store::AttemptDir;

/// This host, or the host or the cluster that `remote` names.
pub fn choose(remote: Option<&str>, context: &Context) -> Box<dyn Location> {
    match remote {
        Some(host) => Box::new(Remote::new(host, context)),
        None => Box::new(Local),
    }
}

/// Where `attempt` ran. With a damaged record, this host.
pub fn of(attempt: &AttemptDir) -> Box<dyn Location> {
    let remote = attempt.evidence().ok().and_then(|evidence| evidence.remote);
    choose(remote.as_deref(), attempt.store().context())
}

/// How to confine git for `attempt`.
pub fn confinement(attempt: &AttemptDir, checkout: &Path) -> Confinement {
    let used = attempt.evidence().map_or(engine::DEFAULT, |evidence| evidence.engine);
    Confinement {
        engine: of(attempt).helper_engine(used),
        context: attempt.store().context().clone(),
        checkout: checkout.into(),
    }
}
