//! Finds and reads an agent's own settings files on the host.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

const MAX_SETTINGS: u64 = 8 << 20;

/// Reads a variable of the host; an empty one counts as unset.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// The path of `file`. A relative one is in the checkout, and one may start with `~` or `$VARIABLE`.
pub fn locate(file: &Path, checkout: &Path, variables: Variables) -> Option<PathBuf> {
    let mut parts = file.iter();
    let start = match parts.next()?.to_str()? {
        "~" => variables("HOME")?,
        first if first.starts_with('$') => variables(&first[1..])?,
        _ => return Some(checkout.join(file)),
    };
    Some(std::iter::once(start.as_os_str()).chain(parts).collect())
}

/// The settings in `file`, or why they cannot be parsed. `None` if there is no such file.
pub fn read(file: &Path) -> Option<Result<Value, String>> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_SETTINGS)?;
    Some(crate::base::settings::parse(file, &std::fs::read(file).ok()?))
}

/// The values at a dotted `key`, in which `*` is any name, and `{NAME}` the value of that top-level key.
pub fn lookup<'a>(settings: &'a Value, key: &str) -> Vec<&'a Value> {
    key.split('.').fold(vec![settings], |tables, step| {
        let chosen_by = step.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        let step = chosen_by.map_or(Some(step), |other| settings[other].as_str());
        let entries = tables.into_iter().filter_map(Value::as_object).flatten();
        entries
            .filter(|(name, _)| step == Some("*") || step == Some(name))
            .map(|(_, value)| value)
            .collect()
    })
}
