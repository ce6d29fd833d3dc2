//! Going on from a settled attempt, with its policy, its workspace and its home.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Evidence;
use super::prepare::{self, Request};
use super::stored::{Settled, Stored};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::file::SettingsFile;
use crate::policy::trust::Consent;
use crate::policy::{FILE_NAME, Filesystem, Loaded, Policy, PolicyFile};
use crate::relay;
use crate::workspace::{self, Checkout, Mounts, Placement};

/// It can hold the values of `--env`, so it never leaves this user's state.
pub const RECIPE: &str = "recipe.json";
const VERSION: u32 = 1;

/// All that an attempt was given apart from its command.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    version: u32,
    pub policy: Policy,
    pub files: Vec<PolicyFile>,
    cwd: String,
}

impl Recipe {
    pub fn new(loaded: Loaded, cwd: &Path) -> Self {
        Self {
            version: VERSION,
            policy: loaded.policy,
            files: loaded.files,
            cwd: cwd.to_string_lossy().into(),
        }
    }

    /// A note, if the policy on disk is no longer this one. It may have been tightened.
    pub fn outdated(&self, checkout: &Path) -> Option<String> {
        let differs = |file: &&PolicyFile| {
            !SettingsFile::read(file.path.as_ref(), checkout)
                .is_ok_and(|now| now.sha256 == file.sha256)
        };
        let had_a_policy = self.files.iter().any(|file| file.consent != Consent::Configuration);
        let new = Some(checkout.join(FILE_NAME)).filter(|path| !had_a_policy && path.exists());
        let path = self.files.iter().find(differs).map(|file| file.path.clone().into()).or(new)?;
        Some(format!(
            "{} has changed, and the earlier policy goes on; --policy FILE takes a new one",
            crate::text::shell_word(path)
        ))
    }
}

/// The attempt that is being resumed, locked against other commands.
pub struct Resumed {
    pub stored: Stored,
    pub evidence: Evidence,
    _settled: Settled,
    /// Those of its home and workspace that it did not keep, and that the new attempt makes.
    absent: Vec<PathBuf>,
}

impl Resumed {
    pub fn claim(stored: Stored) -> Result<Self> {
        let settled = stored.settled()?;
        if let Some(next) = stored.successor()? {
            return Err(ErrorKind::WrongState
                .error(format!("the attempt {} was resumed already", stored.id()))
                .because(format!("its workspace and home now belong to {next}"))
                .remedy(format!("resume that one: `immure resume {next}`")));
        }
        let evidence = stored.evidence()?;
        stored.migrate(&settled)?;
        let absent = stored.files().into_iter().filter(|part| !part.exists()).collect();
        Ok(Self { stored, evidence, _settled: settled, absent })
    }

    pub fn name(&self) -> Option<String> {
        self.evidence.name.clone()
    }

    pub fn remote(&self) -> Option<String> {
        self.evidence.remote.clone()
    }

    /// The receipt logs that hold the grants spent so far, newest first.
    ///
    /// A log carries on all that its attempt inherited. Those of release 0.1 did not, so behind
    /// such an attempt the earlier ones are read too, as far as they are still there.
    pub fn receipt_logs(&self) -> Result<Vec<relay::EarlierLog>> {
        let (mut logs, mut next) = (Vec::new(), Some((self.stored.clone(), self.evidence.clone())));
        while let Some((stored, evidence)) = next.take() {
            let head = evidence.relay.and_then(|summary| summary.head);
            logs.push(relay::EarlierLog { dir: stored.relay_dir(), head });
            if let (None, Some(id)) = (evidence.workspace, evidence.resumed_from) {
                let precedes =
                    |other: &Stored| other.id() == id && other.marker() < stored.marker();
                let earlier = stored.store().all()?.into_iter().find(precedes);
                next = earlier
                    .map(|one| one.evidence().map(|evidence| (one, evidence)))
                    .transpose()?;
            }
        }
        Ok(logs)
    }

    /// The earlier policy under the new flags, unless a policy file is named in its place.
    pub fn recipe(&self, request: &Request) -> Result<(Checkout, Recipe)> {
        let bytes =
            fs::read(self.stored.dir().join(RECIPE)).context("cannot read the attempt's policy")?;
        let mut recipe: Recipe =
            serde_json::from_slice(&bytes).context("cannot read the attempt's policy")?;
        if recipe.version > VERSION {
            return Err(Error::new("a later immure made this attempt").remedy("upgrade immure"));
        }
        let root = Path::new(&self.evidence.checkout);
        let mut checkout = Checkout::discover(root)?;
        (checkout.root, checkout.cwd) = (
            root.into(),
            Some(PathBuf::from(&recipe.cwd)).filter(|cwd| cwd.is_dir()).unwrap_or(root.into()),
        );
        let copied = recipe.policy.filesystem.clone();
        if request.policy_file.is_some() {
            recipe = Recipe::new(prepare::load(request, &checkout)?, &checkout.cwd);
        } else {
            let mut flags = request.flags.clone();
            flags.anchor(&request.cwd)?;
            recipe.policy.overlay(flags);
            recipe.policy.validate()?;
        }
        if request.no_agent {
            recipe.policy.agent = None;
        }
        if let Some(key) = changed_key(&copied, &recipe.policy.filesystem)
            && self.stored.workspace()?.is_some()
        {
            return Err(Error::new(format!("cannot resume with another `{key}`"))
                .because("the attempt's copy of the checkout is made already, and is kept as it is")
                .remedy(format!(
                    "give `{key}` as before, or apply the work and start anew with `immure run`"
                )));
        }
        Ok((checkout, recipe))
    }

    /// The mounts of the workspace, if one was kept.
    pub fn mounts(&self, placement: Placement, cwd: &Path) -> Result<Option<Mounts>> {
        let Some(kept) = self.stored.workspace()? else { return Ok(None) };
        if placement == Placement::Portable && self.remote().is_none() {
            return Err(Error::new("an attempt that ran on this host cannot go on elsewhere")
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

    /// Removes a successor whose worker never ran, so that all is as before the resume.
    pub fn take_back(&self, successor: &Stored) -> Result<()> {
        if self.stored.evidence()?.resumed_by.is_some() {
            self.stored.write(&self.evidence)?;
        }
        successor.erase(&self.absent)
    }
}

/// The first that differs among the keys which decide what a copy holds.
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
