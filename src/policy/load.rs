//! Gathers the one policy of a run from its sources.

use std::path::Path;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::SettingsFile;
use super::trust::{self, Consent};
use super::{EngineKind, FILE_NAME, Policy};
use crate::dirs;
use crate::error::{Error, Result};

pub struct Sources<'a> {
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

/// Flags win over `IMMURE_ENGINE`, that over the policy file, and that over the configuration.
pub fn load(Sources { checkout, cwd, file, sha256, mut flags }: Sources) -> Result<Loaded> {
    flags.validate()?;
    let mut loaded = Loaded { policy: Policy::default(), files: Vec::new() };

    let configuration = dirs::config()?.join("config.toml");
    if let Some(file) = SettingsFile::read_if_present(&configuration, checkout)? {
        loaded.add(&file, || trust::check(&file, checkout, Consent::Configuration))?;
    }

    let file = match file {
        Some(path) => Some(SettingsFile::read(&super::absolute(path, cwd)?, checkout)?),
        None => SettingsFile::read_if_present(&checkout.join(FILE_NAME), checkout)?,
    };
    match (&file, sha256) {
        (Some(file), Some(sha256)) => loaded.add(file, || trust::check_pin(file, sha256))?,
        (Some(file), None) => loaded.add(file, || trust::check(file, checkout, Consent::Named))?,
        (None, Some(_)) => {
            return Err(Error::new("--policy-sha256 was given, but there is no policy")
                .because(format!("{} has no {FILE_NAME}", checkout.display()))
                .remedy("name the file with --policy"));
        }
        (None, None) => {}
    }

    if flags.engine.is_none() {
        flags.engine = engine_from_environment()?;
    }
    flags.anchor(cwd)?;
    loaded.policy.overlay(flags);
    loaded.policy.validate()?;
    Ok(loaded)
}

impl Loaded {
    /// Parses before it asks for consent, so that nobody is told to trust what cannot load.
    fn add(&mut self, file: &SettingsFile, consent: impl Fn() -> Result<Consent>) -> Result<()> {
        let mut policy = file.parse(Policy::check)?;
        self.files.push(PolicyFile {
            path: file.place.display().to_string(),
            sha256: file.sha256.clone(),
            consent: consent()?,
        });
        policy.anchor(file.directory())?;
        self.policy.overlay(policy);
        Ok(())
    }
}

fn engine_from_environment() -> Result<Option<EngineKind>> {
    let Some(name) = std::env::var_os("IMMURE_ENGINE").filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let name = name.to_string_lossy();
    EngineKind::from_str(name.trim(), true).map(Some).map_err(|_| {
        let known: Vec<_> = EngineKind::value_variants().iter().map(ToString::to_string).collect();
        Error::new(format!("IMMURE_ENGINE names no engine: `{name}`"))
            .remedy(format!("unset it, or choose one of {}", known.join(", ")))
    })
}
