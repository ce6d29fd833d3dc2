//! Going on from a settled attempt, with its policy, its workspace and its home.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::prepare::{self, Request};
use super::stored::{HOME, Settled, Stored, WORKSPACE};
use crate::error::{Context, Error, Result};
use crate::policy::file::SettingsFile;
use crate::policy::trust::Consent;
use crate::policy::{FILE_NAME, Filesystem, Loaded, Policy, PolicyFile};
use crate::workspace::{self, Checkout, Mounts, Placement, Workspace};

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

pub struct Resumed {
    pub stored: Stored,
    settled: Settled,
    /// Those of its home and workspace that it kept.
    parts: Vec<&'static str>,
}

impl Resumed {
    pub fn claim(stored: Stored) -> Result<Self> {
        let settled = stored.settled()?;
        let mut parts = vec![HOME, WORKSPACE];
        parts.retain(|part| stored.dir().join(part).exists());
        match &settled.evidence.resumed_by {
            None => Ok(Self { stored, settled, parts }),
            Some(next) => {
                Err(Error::new(format!("the attempt {} was resumed already", stored.id()))
                    .because(format!("its workspace and home now belong to {next}"))
                    .remedy(format!("resume that one: `immure resume {next}`")))
            }
        }
    }

    pub fn name(&self) -> Option<String> {
        self.settled.evidence.name.clone()
    }

    pub fn remote(&self) -> Option<String> {
        self.settled.evidence.remote.clone()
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
        let root = Path::new(&self.settled.evidence.checkout);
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

    /// The workspace's mounts as they will be once it has moved into `dir`, if one was kept.
    pub fn mounts(&self, dir: &Path, placement: Placement, cwd: &Path) -> Result<Option<Mounts>> {
        let Some(kept) = Workspace::open(&self.stored.workspace_dir())? else { return Ok(None) };
        if placement == Placement::Portable && self.remote().is_none() {
            return Err(Error::new("an attempt that ran on this host cannot go on elsewhere")
                .because("its workspace borrows the checkout's git objects")
                .remedy("apply its work, and start a new attempt with --remote"));
        }
        let mut mounts = kept.mounts(placement, cwd)?;
        for cache in &mounts.caches {
            // A volatile overlay leaves a mark there that bars the next mount.
            workspace::remove_tree(&cache.work.join("work"))?;
        }
        let old = self.stored.dir();
        let halves = mounts.caches.iter_mut().flat_map(|cache| [&mut cache.upper, &mut cache.work]);
        for path in halves.chain([&mut mounts.tree, &mut mounts.target]) {
            if let Ok(rest) = path.strip_prefix(&old) {
                *path = dir.join(rest);
            }
        }
        Ok(Some(mounts))
    }

    pub fn hand_over(&self, to: &Stored, with_workspace: bool) -> Result<()> {
        self.record(Some(to))?;
        let parts = if with_workspace { &[HOME, WORKSPACE][..] } else { &[HOME] };
        parts.iter().try_for_each(|part| move_part(&self.stored, to, part))
    }

    /// Undoes [`Self::hand_over`] for an attempt whose worker never ran.
    pub fn take_back(&self, from: &Stored) -> Result<()> {
        let lacks = |part: &&&str| !self.stored.dir().join(part).exists();
        self.parts.iter().filter(lacks).try_for_each(|part| move_part(from, &self.stored, part))?;
        self.record(None)
    }

    fn record(&self, next: Option<&Stored>) -> Result<()> {
        let mut evidence = self.settled.evidence.clone();
        if let Some(next) = next {
            (evidence.resumed_by, evidence.size) = (Some(next.id().to_owned()), None);
        }
        self.stored.write(&evidence)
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

fn move_part(from: &Stored, to: &Stored, part: &str) -> Result<()> {
    match fs::rename(from.dir().join(part), to.dir().join(part)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        moved => moved.with_context(|| format!("cannot move the {part} of {}", from.id())),
    }
}
