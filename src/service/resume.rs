//! Works out the policy and the mounts with which a settled attempt goes on.

use std::path::{Path, PathBuf};

use super::location;
use super::request::{self, RunRequest};
use crate::base::{ErrorKind, Result};
use crate::host::Checkout;
use crate::policy::Filesystem;
use crate::store::{ResolvedPolicy, Resumed};
use crate::workspace::{self, Mounts, Placement};

/// Names the first key that differs, of those that decide what a copy holds.
fn changed_key(old: &Filesystem, new: &Filesystem) -> Option<&'static str> {
    // A glob that is given again moves to the end, which matters only beside a negated one.
    let settled = |globs: &[String]| {
        let mut globs = globs.to_vec();
        if !globs.iter().any(|glob| glob.starts_with('!')) {
            globs.sort();
        }
        globs
    };
    let changes = [
        ("hide", settled(&old.hide) != settled(&new.hide)),
        ("include", settled(&old.include) != settled(&new.include)),
        ("caches", old.caches.unwrap_or_default() != new.caches.unwrap_or_default()),
        ("history", old.history.unwrap_or(true) != new.history.unwrap_or(true)),
    ];
    changes.into_iter().find_map(|(key, changed)| changed.then_some(key))
}

/// The earlier policy under the new flags, unless a policy file is named in its place.
pub fn policy(resumed: &Resumed, request: &RunRequest) -> Result<(Checkout, ResolvedPolicy)> {
    let mut resolved = ResolvedPolicy::read(&resumed.attempt.dir())?;
    let root = Path::new(&resumed.evidence.checkout);
    let mut checkout = Checkout::discover(root, &request.context)?;
    (checkout.root, checkout.cwd) = (
        root.into(),
        Some(PathBuf::from(&resolved.cwd)).filter(|cwd| cwd.is_dir()).unwrap_or(root.into()),
    );
    let copied = resolved.policy.filesystem.clone();
    if request.policy_file.is_some() {
        resolved = ResolvedPolicy::new(request::load(request, &checkout)?, &checkout.cwd);
    } else {
        let mut flags = request.flags.clone();
        flags.anchor(&request.cwd, &request.context)?;
        resolved.policy.overlay(flags);
        resolved.policy.validate()?;
    }
    if request.no_agent {
        resolved.policy.agent = None;
    }
    if let Some(key) = changed_key(&copied, &resolved.policy.filesystem)
        && resumed.attempt.workspace()?.is_some()
    {
        return Err(ErrorKind::InvalidInput
            .error(format!("cannot resume with another `{key}`"))
            .because("the attempt's copy of the checkout is made already, and is kept as it is")
            .remedy(format!(
                "give `{key}` as before, or apply the work and start anew with `immure run`"
            )));
    }
    Ok((checkout, resolved))
}

/// The mounts of the workspace, if one was kept.
pub fn mounts(resumed: &Resumed, placement: Placement, cwd: &Path) -> Result<Option<Mounts>> {
    let Some(kept) = resumed.attempt.workspace()? else { return Ok(None) };
    let earlier = location::of(&resumed.attempt).placement(resumed.evidence.engine);
    if placement == Placement::Portable && earlier != Placement::Portable {
        return Err(ErrorKind::Unsupported
            .error("an attempt that ran on this host cannot go on elsewhere")
            .because("its workspace borrows the checkout's git objects")
            .remedy("apply its work, and start a new attempt with --remote"));
    }
    let mounts = kept.mounts(placement, cwd)?;
    for cache in &mounts.caches {
        // A volatile overlay leaves a mark there that bars the next mount.
        workspace::remove_tree(&cache.work.join("work"))?;
    }
    Ok(Some(mounts))
}
