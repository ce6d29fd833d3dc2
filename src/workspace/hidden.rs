//! Keeps hidden paths hidden, whatever the working directory and the mounts.

use std::path::Path;

use super::path::RelPath;
use super::rules::Globs;
use super::tree::Dir;
use crate::base::Result;
use crate::host::Checkout;
use crate::policy::glob;

/// `glob` as the shell would complete it in the working directory, where that is another pattern.
pub fn from_working_directory(glob: &str, checkout: &Checkout) -> Option<String> {
    let within = checkout.cwd.strip_prefix(&checkout.root).ok()?.to_str()?;
    let is_anchored = glob.trim_end_matches('/').contains('/') && !glob.starts_with(['/', '!']);
    let literal = glob::literal(within);
    (is_anchored && !within.is_empty())
        .then(|| format!("/{literal}/{}", glob.strip_prefix("./").unwrap_or(glob)))
}

/// Something that the copy leaves out, and that a mount of the host's `source` would show.
pub fn shown_by(
    source: &Path,
    root: &Path,
    hide: &[String],
    secrets: &[RelPath],
) -> Result<Option<RelPath>> {
    let Some(path) = RelPath::default().resolve(source, root) else { return Ok(None) };
    let hide = Globs::parse(hide, root)?;
    let is_git = path.as_bytes().split(|byte| *byte == b'/').any(|name| name == b".git");
    if is_git || hide.covers(&path) || hide.matches(&path, true) {
        return Ok(Some(path));
    }
    let secret = secrets.iter().find(|secret| secret.lineage().any(|dir| dir == path.as_bytes()));
    let below = || hide.first_below(&Dir::open(source).ok()?, &path, 0);
    Ok(secret.cloned().or_else(below))
}
