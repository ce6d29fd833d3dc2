//! The policy that an attempt ran with, stored for `resume`.

use std::path::Path;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::base::{ErrorKind, Result, text};
use crate::policy::file::SettingsFile;
use crate::policy::trust::Consent;
use crate::policy::{FILE_NAME, Loaded, Policy, PolicyFile};

/// The file's name. It can hold the values of `--env`, so it never leaves this user's state.
pub const POLICY: &str = "recipe.json";

/// All that an attempt was given apart from its command.
#[derive(Serialize, Deserialize)]
pub struct ResolvedPolicy {
    pub(super) version: u32,
    pub policy: Policy,
    pub files: Vec<PolicyFile>,
    pub cwd: String,
}

impl ResolvedPolicy {
    pub fn new(loaded: Loaded, cwd: &Path) -> Self {
        Self {
            version: VERSION,
            policy: loaded.policy,
            files: loaded.files,
            cwd: cwd.to_string_lossy().into(),
        }
    }

    pub fn read(attempt_dir: &Path) -> Result<Self> {
        let unreadable = |cause: &dyn fmt::Display| {
            ErrorKind::Damaged.error("cannot read the attempt's policy").because(cause)
        };
        let bytes = fs::read(attempt_dir.join(POLICY)).map_err(|cause| unreadable(&cause))?;
        let policy: Self = serde_json::from_slice(&bytes).map_err(|cause| unreadable(&cause))?;
        if policy.version > VERSION {
            let error = ErrorKind::NewerVersion.error("a later immure made this attempt");
            return Err(error.remedy("upgrade immure"));
        }
        Ok(policy)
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
            text::shell_word(path)
        ))
    }
}

const VERSION: u32 = 1;
