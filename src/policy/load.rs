//! Gathers the one policy of a run from its sources.

use std::ffi::OsStr;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::engine::EngineKind;
use super::file::SettingsFile;
use super::model::{FILE_NAME, Policy};
use super::trust::{self, Consent};
use crate::base::{Context, ErrorKind, Result};

pub struct Sources<'a> {
    pub context: &'a Context,
    pub checkout: &'a Path,
    /// Where relative paths of `file` and `flags` start.
    pub cwd: &'a Path,
    /// Stands in for the checkout's `immure.toml`.
    pub file: Option<&'a Path>,
    pub sha256: Option<&'a str>,
    pub flags: Policy,
}

#[derive(Debug)]
pub struct Loaded {
    pub policy: Policy,
    /// Weakest first.
    pub files: Vec<PolicyFile>,
}

/// A file that had a say in an attempt's policy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyFile {
    pub path: String,
    pub sha256: String,
    pub consent: Consent,
}

/// Loads and merges the policy. Flags win over `IMMURE_ENGINE`, that over the policy file, and that
/// over the configuration.
pub fn load(
    Sources { context, checkout, cwd, file, sha256, mut flags }: Sources,
) -> Result<Loaded> {
    flags.validate()?;
    let mut loaded = Loaded { policy: Policy::default(), files: Vec::new() };

    let configuration = context.config_dir()?.join("config.toml");
    if let Some(file) = SettingsFile::read_if_present(&configuration, checkout)? {
        loaded.add(&file, context, || {
            trust::check(&file, checkout, context, Consent::Configuration)
        })?;
    }

    let file = match file {
        Some(path) => Some(SettingsFile::read(&super::absolute(path, cwd, context)?, checkout)?),
        None if !flags.has_checkout() => None,
        None => SettingsFile::read_if_present(&checkout.join(FILE_NAME), checkout)?,
    };
    match (&file, sha256) {
        (Some(file), Some(sha256)) => {
            loaded.add(file, context, || trust::check_pin(file, sha256))?
        }
        (Some(file), None) => {
            loaded.add(file, context, || trust::check(file, checkout, context, Consent::Named))?
        }
        (None, Some(_)) => {
            return Err(ErrorKind::InvalidInput
                .error("--policy-sha256 was given, but there is no policy")
                .because(format!("{} has no {FILE_NAME}", checkout.display()))
                .remedy("name the file with --policy"));
        }
        (None, None) => {}
    }

    if flags.engine.is_none() {
        flags.engine = engine_from_environment(context)?;
    }
    flags.anchor(cwd, context)?;
    loaded.policy.overlay(flags);
    loaded.policy.validate()?;
    Ok(loaded)
}

impl Loaded {
    /// Adds one file. It is parsed before consent is asked, so nobody is told to trust what cannot
    /// load.
    fn add(
        &mut self,
        file: &SettingsFile,
        context: &Context,
        consent: impl Fn() -> Result<Consent>,
    ) -> Result<()> {
        let mut policy = file.parse(Policy::check)?;
        self.files.push(PolicyFile {
            path: file.place.display().to_string(),
            sha256: file.sha256.clone(),
            consent: consent()?,
        });
        policy.anchor(file.directory(), context)?;
        self.policy.overlay(policy);
        Ok(())
    }
}

/// The engine that `IMMURE_ENGINE` names, if it is set.
pub fn engine_from_environment(context: &Context) -> Result<Option<EngineKind>> {
    let Some(name) = context.non_empty("IMMURE_ENGINE").map(OsStr::to_string_lossy) else {
        return Ok(None);
    };
    let known: Vec<_> = EngineKind::ALL.iter().map(ToString::to_string).collect();
    let index = known.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
    index.map(|index| Some(EngineKind::ALL[index])).ok_or_else(|| {
        ErrorKind::InvalidInput
            .error(format!("IMMURE_ENGINE names no engine: `{name}`"))
            .remedy(format!("unset it, or choose one of {}", known.join(", ")))
    })
}
