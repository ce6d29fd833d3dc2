//! Refuses to start an agent whose own settings send it to another service than the preset would.
//!
//! The settings stay outside the sandbox. Without this check, the key and the prompts that were
//! meant for a company's gateway would go to the vendor.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::settings::{Variables, locate, lookup, read};
use crate::base::text::escape;
use crate::base::{ErrorKind, Result};

/// Where an agent can be told to use another service.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    /// A relative one is in the checkout. One may start with `~` or `$VARIABLE`.
    files: Vec<PathBuf>,
    /// Dotted keys in those files. `*` is any name, and `{NAME}` the value of that top-level key.
    keys: Vec<String>,
    /// Variables of the host.
    variables: Vec<String>,
    /// Values that mean the vendor, or that switch a setting off.
    defaults: Vec<String>,
}

impl Gateway {
    /// Fails if the agent's settings name a gateway. `remedy_variable` is how the user can name the
    /// upstream to immure.
    pub fn refuse_if_set(
        &self,
        agent: &str,
        remedy_variable: Option<&str>,
        checkout: &Path,
        variables: Variables,
    ) -> Result<()> {
        let Some(cause) = self.find(checkout, variables) else { return Ok(()) };
        let export = remedy_variable.map(|name| format!("export {name} with its address, or "));
        Err(ErrorKind::Denied
            .error(format!("{agent} is set to use another service than its vendor's"))
            .because(format!("{cause}, and immure would send your key and prompts to the vendor"))
            .remedy(format!(
                "{}write a grant `model` for it: see `immure help agents`",
                export.unwrap_or_default()
            )))
    }

    /// Says where a gateway is set. It never shows the value, which may hold a credential.
    fn find(&self, checkout: &Path, variables: Variables) -> Option<String> {
        let is_set = |name: &&String| {
            variables(name).is_some_and(|value| self.redirects(&value.to_string_lossy()))
        };
        if let Some(name) = self.variables.iter().find(is_set) {
            return Some(format!("{name} is set"));
        }
        self.files.iter().filter_map(|file| locate(file, checkout, variables)).find_map(|file| {
            let settings = match read(&file)? {
                Ok(settings) => settings,
                Err(cause) => {
                    return Some(format!(
                        "{} may say so, but is malformed ({cause})",
                        escape(&file)
                    ));
                }
            };
            let redirects = |value: &Value| match value {
                Value::String(text) => self.redirects(text),
                other => self.redirects(&other.to_string()),
            };
            let key =
                self.keys.iter().find(|key| lookup(&settings, key).into_iter().any(redirects))?;
            Some(format!("{} sets {key}", escape(&file)))
        })
    }

    fn redirects(&self, value: &str) -> bool {
        let value = value.trim().trim_end_matches('/');
        !matches!(value, "" | "0" | "false" | "null")
            && !self.defaults.iter().any(|usual| usual == value)
    }
}
