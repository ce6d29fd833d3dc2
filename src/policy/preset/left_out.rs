//! Names the user's settings and MCP servers, which stay outside since they may hold secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::settings::{Variables, locate, lookup, read};
use crate::base::text::escape;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeftOut {
    /// The agent's settings files. One may start with `~` or `$VARIABLE`.
    pub files: Vec<PathBuf>,
    /// Dotted keys of the tables in them that list MCP servers. `{checkout}` is the checkout's path.
    pub mcp_keys: Vec<String>,
    /// Further files, which hold the agent's own state and matter only for their servers.
    state_files: Vec<PathBuf>,
}

impl LeftOut {
    /// Each MCP server in the files, by name, with its settings and its file. A later one wins.
    pub fn mcp_servers(
        &self,
        checkout: &Path,
        variables: Variables,
    ) -> BTreeMap<String, (Value, PathBuf)> {
        let mut servers = BTreeMap::new();
        for written in self.files.iter().chain(&self.state_files) {
            let Some(file) = locate(written, checkout, variables) else { continue };
            let Some(Ok(mut settings @ Value::Object(_))) = read(&file) else { continue };
            settings["checkout"] = checkout.to_string_lossy().into();
            let tables = self.mcp_keys.iter().flat_map(|key| lookup(&settings, key));
            let entries = tables.filter_map(Value::as_object).flatten();
            servers
                .extend(entries.map(|(name, entry)| (name.clone(), (entry.clone(), file.clone()))));
        }
        servers
    }

    pub fn malformed_files(
        &self,
        checkout: &Path,
        variables: Variables,
    ) -> impl Iterator<Item = PathBuf> {
        let files = self
            .files
            .iter()
            .chain(&self.state_files)
            .filter_map(move |written| locate(written, checkout, variables));
        files.filter(|file| matches!(read(file), Some(Err(_))))
    }

    /// A line for the user, without the servers that are `granted`. It has names alone, and never a value.
    pub fn describe(
        &self,
        agent: &str,
        checkout: &Path,
        granted: &[String],
        variables: Variables,
    ) -> Option<String> {
        let with_settings = |written: &PathBuf| {
            let file = locate(written, checkout, variables)?;
            let is_empty = read(&file)? == Ok(Value::Object(Default::default()));
            (!is_empty).then(|| escape(if written.starts_with("~") { written } else { &file }))
        };
        let files = self.files.iter().filter_map(with_settings).collect();
        let servers = self.mcp_servers(checkout, variables).into_keys();
        let servers: BTreeSet<_> =
            servers.filter(|name| !granted.contains(name)).map(escape).collect();
        let flag = if servers.is_empty() { "" } else { "--mcp NAME gives a server, and " };
        let list = |what: &str, names: BTreeSet<String>| {
            (!names.is_empty()).then(|| format!("{what} {}", Vec::from_iter(names).join(", ")))
        };
        let parts: Vec<_> = [list("the settings in", files), list("the MCP servers", servers)]
            .into_iter()
            .flatten()
            .collect();
        (!parts.is_empty()).then(|| {
            format!(
                "{agent} runs without {}; {flag}a preset of your own adds them: see `immure help agents`",
                parts.join(" and ")
            )
        })
    }
}

/// Reads a JSON file of the system's, and drops the top-level `keys`. Also returns a line that names
/// what did not come in. `None` if there is no such file.
pub fn system_settings(file: &Path, keys: &[String]) -> Option<(Option<Vec<u8>>, Option<String>)> {
    let Ok(Value::Object(mut settings)) = read(file)? else {
        return Some((
            None,
            Some(format!("{} is left out, since it is not a JSON object", escape(file))),
        ));
    };
    let dropped: Vec<_> =
        keys.iter().filter(|key| settings.remove(*key).is_some()).map(String::as_str).collect();
    let note = (!dropped.is_empty()).then(|| {
        format!(
            "{} applies without its {}; --env sets a variable",
            escape(file),
            dropped.join(", ")
        )
    });
    Some((Some(Value::Object(settings).to_string().into()), note))
}
