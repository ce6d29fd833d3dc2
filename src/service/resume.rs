//! Works out the policy and the mounts with which an earlier attempt goes on, resumed or forked.

use std::path::{Path, PathBuf};

use super::location;
use super::request::{self, RunRequest};
use crate::base::{Context, runtime};
use crate::base::{ErrorKind, Result};
use crate::host::Checkout;
use crate::policy::Filesystem;
use crate::policy::{Policy, preset};
use crate::record::Evidence;
use crate::sandbox::WorkspaceCopy;
use crate::sandbox::files::AttemptPaths;
use crate::store::AttemptDir;
use crate::store::ResolvedPolicy;
use crate::store::attempt::Settled;
use crate::workspace::Workspace;
use crate::workspace::{self, Mounts, Placement};
use std::ffi::OsString;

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
        ("hooks", old.hooks.unwrap_or(false) != new.hooks.unwrap_or(false)),
        ("history", old.history.unwrap_or(true) != new.history.unwrap_or(true)),
    ];
    changes.into_iter().find_map(|(key, changed)| changed.then_some(key))
}

/// The earlier policy under the new flags, unless a policy file is named in its place.
pub fn policy(earlier: &AttemptDir, request: &RunRequest) -> Result<(Checkout, ResolvedPolicy)> {
    let mut resolved = ResolvedPolicy::read(&earlier.dir())?;
    let evidence = earlier.evidence()?;
    let root = Path::new(&evidence.checkout);
    let was = resolved.policy.clone();
    let mut checkout = match Checkout::discover(root, &request.context) {
        Err(_) if !was.has_checkout() => Checkout::at(root),
        found => found?,
    };
    (checkout.root, checkout.cwd) = (
        root.into(),
        Some(PathBuf::from(&resolved.cwd)).filter(|cwd| cwd.is_dir()).unwrap_or(root.into()),
    );
    if request.policy_file.is_some() {
        resolved = ResolvedPolicy::new(request::load(request, &checkout)?, &checkout.cwd);
    } else {
        let mut flags = request.flags.clone();
        flags.anchor(&request.cwd, &request.context)?;
        resolved.policy.overlay(flags);
        resolved.policy.validate()?;
    }
    if request.no_agent || request.is_idle {
        resolved.policy.agent = None;
    }
    let now = &resolved.policy;
    let moved = [
        ("checkout", was.has_checkout() != now.has_checkout()),
        ("workspace_from", was.workspace_from != now.workspace_from),
        (
            "writable_root",
            earlier.root_dir().exists()
                && now.writable_root != Some(true)
                && now.devcontainer != Some(true),
        ),
    ];
    if let Some((key, _)) = moved.iter().find(|(_, is_moved)| *is_moved) {
        return Err(ErrorKind::InvalidInput
            .error(format!("cannot go on with another `{key}`"))
            .because("the worker's files would not be where it left them")
            .remedy(format!("give `{key}` as before, or start anew with `immure run`")));
    }
    if let Some(key) = changed_key(&was.filesystem, &now.filesystem)
        && earlier.workspace_dir().exists()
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

/// What to run if the user named nothing: an agent continues its conversation, and a fork of a
/// command runs that again.
pub fn default_command(
    earlier: &Evidence,
    policy: &Policy,
    is_fork: bool,
    context: &Context,
) -> Result<Vec<OsString>> {
    let words = match &policy.agent {
        Some(agent)
            if earlier.started.is_some()
                && earlier.agent.as_ref().is_none_or(|was| was == agent) =>
        {
            preset::continue_args(agent, earlier.checkout.as_ref(), context)?
        }
        None if is_fork && earlier.agent.is_none() => earlier.command.clone(),
        _ => Vec::new(),
    };
    Ok(words.into_iter().map(Into::into).collect())
}

fn check_placement(earlier: &AttemptDir, placement: Placement) -> Result<()> {
    if placement == Placement::Portable
        && location::of(earlier).placement(earlier.evidence()?.engine) != placement
    {
        return Err(ErrorKind::Unsupported
            .error("an attempt that ran on this host cannot go on elsewhere")
            .because("its workspace borrows the checkout's git objects")
            .remedy("apply its work, and start a new attempt with --remote"));
    }
    Ok(())
}

/// The mounts of the resumed attempt's workspace, and the step that rebuilds its tree. `None` if it
/// kept none.
pub fn reopen(
    earlier: &AttemptDir,
    placement: Placement,
    cwd: &Path,
) -> Result<Option<(Mounts, WorkspaceCopy)>> {
    let Some(mut kept) = earlier.workspace()? else { return Ok(None) };
    check_placement(earlier, placement)?;
    let (mounts, cwd) = (kept.mounts(&kept.dir, placement), cwd.to_owned());
    for cache in &mounts.caches {
        // A volatile overlay leaves a mark there that bars the next mount.
        workspace::remove_tree(&cache.work.join("work"))?;
    }
    Ok(Some((mounts, WorkspaceCopy::default().after(move || kept.reopen(placement, &cwd)))))
}

/// An attempt's files at one moment, which a fork starts from.
pub struct ForkOrigin {
    pub attempt: AttemptDir,
    pub checkpoint: Option<u32>,
    workspace: Option<Workspace>,
    /// Keeps the attempt from being resumed or removed, unless the files are a checkpoint's.
    settled: Option<Settled>,
}

impl ForkOrigin {
    /// Takes a checkpoint if none is named and the attempt is live.
    pub fn open((attempt, mut checkpoint): (AttemptDir, Option<u32>)) -> Result<Self> {
        if checkpoint.is_none() && attempt.is_live() {
            checkpoint = Some(runtime::block_on(attempt.checkpoint())?.number);
        }
        let (settled, workspace) = match checkpoint {
            Some(number) => (None, Some(attempt.workspace_at(number)?)),
            None => (Some(attempt.settled()?), attempt.workspace()?),
        };
        Ok(Self { attempt, checkpoint, workspace, settled })
    }

    /// The mounts of the fork's workspace at `paths`, if the origin kept one.
    pub fn mounts(&self, paths: &AttemptPaths, placement: Placement) -> Result<Option<Mounts>> {
        let mounts = |kept: &Workspace| {
            check_placement(&self.attempt, placement)
                .map(|()| kept.mounts(&paths.workspace, placement))
        };
        self.workspace.as_ref().map(mounts).transpose()
    }

    /// The root layer that the fork starts from. It may not exist.
    pub fn root_layer(&self) -> PathBuf {
        self.workspace
            .as_ref()
            .and_then(Workspace::root_at_checkpoint)
            .unwrap_or_else(|| self.attempt.root_dir())
    }

    /// Copies the workspace, the home and the root layer to `paths`.
    pub fn copy_to(self, paths: &AttemptPaths, placement: Placement, cwd: &Path) -> Result<()> {
        let home = self.workspace.as_ref().and_then(Workspace::home_at_checkpoint);
        Workspace::fork_layer(&home.unwrap_or_else(|| self.attempt.home_dir()), &paths.home)?;
        Workspace::fork_layer(&self.root_layer(), &paths.root)?;
        let pool = self.attempt.store().pool();
        let copied = self
            .workspace
            .map_or(Ok(()), |kept| kept.fork(&paths.workspace, &pool, placement, cwd));
        drop(self.settled);
        copied
    }
}
