//! Names the user's settings and MCP servers, which stay outside since they may hold secrets.

use std::collections::BTreeSet;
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
    /// A line for the user. It has names alone, and never a value.
    pub fn describe(&self, agent: &str, checkout: &Path, variables: Variables) -> Option<String> {
        let (mut files, mut servers) = (BTreeSet::new(), BTreeSet::new());
        for written in self.files.iter().chain(&self.state_files) {
            let Some(file) = locate(written, checkout, variables) else { continue };
            let Some(mut settings) = read(&file).map(Result::unwrap_or_default) else { continue };
            if self.files.contains(written) && settings != Value::Object(Default::default()) {
                files.insert(escape(if written.starts_with("~") { written } else { &file }));
            }
            if let Some(top) = settings.as_object_mut() {
                top.insert("checkout".into(), checkout.to_string_lossy().into());
            }
            let tables = self
                .mcp_keys
                .iter()
                .flat_map(|key| lookup(&settings, key))
                .filter_map(Value::as_object);
            servers.extend(tables.flat_map(|table| table.keys()).map(escape));
        }
        let list = |what: &str, names: BTreeSet<String>| {
            (!names.is_empty()).then(|| format!("{what} {}", Vec::from_iter(names).join(", ")))
        };
        let parts: Vec<_> = [list("the settings in", files), list("the MCP servers", servers)]
            .into_iter()
            .flatten()
            .collect();
        (!parts.is_empty()).then(|| {
            format!(
                "{agent} runs without {}; a preset of your own adds them: see `immure help agents`",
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
