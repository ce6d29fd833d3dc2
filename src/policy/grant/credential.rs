//! Where the secret of an `http` grant comes from.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where the host finds a secret, and the header that carries it. Exactly one source is named.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// A variable of the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<String>,
    /// A file: an absolute path, or one that starts with `~/`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// A program and its arguments, which print the secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    pub header: String,
    /// Text before the secret, such as `Bearer `.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
}

impl Credential {
    /// Where the secret comes from, in words.
    pub fn source(&self) -> String {
        match (&self.env, &self.file, &self.command) {
            (Some(name), ..) => format!("the variable {name}"),
            (_, Some(path), _) => format!("the file {}", path.display()),
            (.., argv) => format!("the output of `{}`", argv.as_deref().unwrap_or(&[]).join(" ")),
        }
    }
}

/// A header that the host adds if its variable is set there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostHeader {
    /// A variable of the host.
    pub env: String,
    /// The header's name. Without one, the variable holds lines of `Name: value`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
}
