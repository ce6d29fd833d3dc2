//! Consent to a file that the checkout controls: one record for each place, holding a hash.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::SettingsFile;
use crate::base::text::{sha256_hex, shell_word};
use crate::base::{Context, ErrorKind, Result, ResultExt, dirs};
use crate::host::route::SymlinkRoute;

const VERSION: u64 = 1;

/// Why a file counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Consent {
    /// It is the user's own configuration.
    Configuration,
    /// The user named it, and it lies outside the checkout.
    Named,
    /// `immure trust` recorded its place and hash.
    Trusted,
    /// `--policy-sha256` gave its hash.
    Pinned,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    /// For people; the record's name is what ties it to a place.
    #[serde(default)]
    path: String,
    #[serde(default)]
    sha256: String,
}

fn record_path(place: &Path, context: &Context) -> Result<PathBuf> {
    Ok(context.state_dir()?.join("trust").join(sha256_hex(place.as_os_str().as_bytes()) + ".json"))
}

pub fn record(file: &SettingsFile, context: &Context) -> Result<()> {
    let path = record_path(&file.place, context)?;
    let record = Record {
        version: VERSION,
        path: file.place.display().to_string(),
        sha256: file.sha256.clone(),
    };
    dirs::create_private(path.parent().unwrap_or(&path))?;
    dirs::replace_file(&path, &serde_json::to_vec(&record).context("cannot encode JSON")?, 0o600)
}

/// Removes the trust record, and returns whether there was one.
pub fn forget(place: &Path, context: &Context) -> Result<bool> {
    let path = record_path(place, context)?;
    match fs::remove_file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => {
            removed.map(|()| true).with_context(|| format!("cannot remove {}", path.display()))
        }
    }
}

fn recorded_hash(place: &Path, checkout: &Path, context: &Context) -> Result<Option<String>> {
    let path = record_path(place, context)?;
    let what = || format!("cannot use the trust record {}", path.display());
    let route = match SymlinkRoute::follow(&path, checkout) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        route => route.with_context(what)?,
    };
    if route.inside {
        return Err(ErrorKind::Denied
            .error(what())
            .because("it lies in the checkout, which could have brought it along")
            .remedy("set IMMURE_HOME to a directory outside the checkout"));
    }
    let again = format!("run `immure trust {}` again", shell_word(place));
    let record: Record = serde_json::from_slice(&fs::read(&path).with_context(what)?)
        .map_err(|error| ErrorKind::Damaged.error(what()).because(error).remedy(&again))?;
    if record.version != VERSION {
        return Err(ErrorKind::NewerVersion
            .error(what())
            .because(format!("it has version {}, and this immure reads {VERSION}", record.version))
            .remedy(format!("upgrade immure, or {again}")));
    }
    Ok(Some(record.sha256))
}

/// Refuses unless `file` has the hash that the user gave.
pub fn check_pin(file: &SettingsFile, sha256: &str) -> Result<Consent> {
    let wanted = sha256.trim().trim_start_matches("sha256:");
    if wanted.eq_ignore_ascii_case(&file.sha256) {
        return Ok(Consent::Pinned);
    }
    Err(ErrorKind::Denied
        .error(format!("{} does not match --policy-sha256", file.place.display()))
        .because(format!("its SHA-256 is {}, not {wanted}", file.sha256))
        .remedy("review the file, then give its present hash"))
}

/// Refuses a file that the checkout controls unless it is trusted. Any other counts as `outside`.
pub fn check(
    file: &SettingsFile,
    checkout: &Path,
    context: &Context,
    outside: Consent,
) -> Result<Consent> {
    if !file.is_inside() {
        return Ok(outside);
    }
    let state = match recorded_hash(&file.place, checkout, context)? {
        Some(sha256) if sha256 == file.sha256 => return Ok(Consent::Trusted),
        Some(_) => "has changed since it was trusted",
        None => "is not trusted",
    };
    let asks = match file.settings().join("\n") {
        asks if asks.is_empty() => "nothing".to_owned(),
        asks => asks,
    };
    let mut remedy = format!("if you agree, run `immure trust {}`", shell_word(&file.place));
    if outside == Consent::Named {
        remedy += &format!("\nor pass --policy-sha256 {}", file.sha256);
    }
    Err(ErrorKind::Denied
        .error(format!("{} {state}", file.place.display()))
        .because(format!("the checkout controls it, and it asks for:\n{asks}"))
        .remedy(remedy))
}
