//! Where the secret of an `http` grant comes from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hyper::header::HeaderValue;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{check_header, check_variable};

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
    /// For a file that is another program's login: where in its JSON the secret is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json: Option<JsonCredential>,
}

/// The dotted keys of a JSON file that holds a token. The file is read for each request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JsonCredential {
    pub token: String,
    /// When the token expires, in milliseconds since 1970. Default: its own `exp`, if it is a JWT.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
    /// Further headers, each with the key of its value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// What to tell the user to do once the token has expired.
    pub renew: String,
}

impl Credential {
    pub(super) fn check(&self) -> Result<(), String> {
        check_header(&self.header)?;
        HeaderValue::from_str(&self.prefix).map_err(|_| "`prefix` cannot stand in a header")?;
        if let Some(json) = &self.json {
            self.file.as_ref().ok_or("a credential with `json` is a `file`")?;
            json.headers.keys().try_for_each(|name| check_header(name))?;
        }
        match (&self.env, &self.file, &self.command) {
            (Some(name), None, None) => check_variable(name),
            (None, Some(path), None) if path.is_absolute() || path.starts_with("~") => Ok(()),
            (None, Some(_), None) => Err("a credential's `file` starts with `/` or `~/`".into()),
            (None, None, Some(argv)) if !argv.is_empty() => Ok(()),
            _ => Err("a credential has exactly one of `env`, `file` and `command`".into()),
        }
    }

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
