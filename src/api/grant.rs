//! Grants, built as the tables of a policy file are, and checked by the same code.

use std::time::Duration;

use serde_json::{Value, json};

use crate::base::{ErrorKind, Result};
use crate::policy::GrantSpec;

/// One piece of authority: what a worker may do outside, one operation at a time.
///
/// Each method sets the key of that name in a `[[grant]]` table. The grant is checked when it is
/// given, by [`Run::start`](crate::Run::start) or [`Attempt::grant`](crate::Attempt::grant), which
/// also refuse a key that belongs to another kind.
///
/// ```
/// use std::time::Duration;
/// use immure::{Credential, Grant};
///
/// let model = Grant::http("model", "https://models.example.com", ["POST /v1/messages"])
///     .url_env("MODEL_BASE_URL")
///     .credential(Credential::env("MODEL_API_KEY", "x-api-key"))
///     .expires(Duration::from_secs(7200));
/// let comment = Grant::exec("comment", ["gh", "issue", "comment", "42", "--body={text}"])
///     .param("text", "[A-Za-z0-9 ,.]{1,200}")
///     .env(["GH_TOKEN"])
///     .uses(1);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Grant(Value);

impl Grant {
    /// Requests to `url` that match a rule such as `POST /v1/messages` or `GET /v1/models/*`.
    pub fn http(id: &str, url: &str, allow: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(json!({ "id": id, "kind": "http", "url": url, "allow": list(allow) }))
    }

    /// Connections through the proxy to hosts such as `docs.example.com` or `*.example.com:443`.
    pub fn tunnel(id: &str, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(json!({ "id": id, "kind": "tunnel", "hosts": list(hosts) }))
    }

    /// Connections from the loopback port `listen` inside to `HOST:PORT` as the host sees it.
    pub fn port(id: &str, listen: u16, to: &str) -> Self {
        Self(json!({ "id": id, "kind": "port", "listen": listen, "to": to }))
    }

    /// A host command, with `{name}` where a [`param`](Self::param) goes. The worker runs it by
    /// `immure call ID name=value`.
    pub fn exec(id: &str, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(json!({ "id": id, "kind": "exec", "argv": list(argv) }))
    }

    /// How long it lasts from when it is given.
    pub fn expires(self, after: Duration) -> Self {
        self.with("expires", seconds(after))
    }

    /// How many operations it admits.
    pub fn uses(self, count: u64) -> Self {
        self.with("uses", count)
    }

    /// How much all its operations may move, both ways together.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.with("max_bytes", bytes)
    }

    /// For `http` and `tunnel`: lets a name resolve to a private or loopback address.
    pub fn private(self) -> Self {
        self.with("private", true)
    }

    /// For `http`: the worker's variable that gets the loopback base URL.
    pub fn url_env(self, name: &str) -> Self {
        self.with("url_env", name)
    }

    /// For `http`: a secret that is added to each request on the host.
    pub fn credential(self, credential: Credential) -> Self {
        self.with("credential", credential.0)
    }

    /// For `http`: headers of the worker to drop.
    pub fn strip(self, headers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("strip", list(headers))
    }

    /// For `exec`: a parameter, and the regular expression that its whole value must match.
    pub fn param(mut self, name: &str, pattern: &str) -> Self {
        self.0["params"][name] = pattern.into();
        self
    }

    /// For `exec`: the variables of this process that the command gets.
    pub fn env(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("env", list(names))
    }

    /// For `exec`: how long the command may run. The default is one minute.
    pub fn timeout(self, after: Duration) -> Self {
        self.with("timeout", seconds(after))
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[key] = value.into();
        self
    }

    pub(super) fn check(self) -> Result<GrantSpec> {
        let what = format!("the grant {} is not valid", self.0["id"]);
        serde_json::from_value(self.0)
            .map_err(|cause| ErrorKind::InvalidInput.error(what).because(cause))
    }
}

/// Where the host finds a secret, and the header that carries it. The worker never sees it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Credential(Value);

impl Credential {
    /// A variable of this process.
    pub fn env(name: &str, header: &str) -> Self {
        Self(json!({ "env": name, "header": header }))
    }

    /// A file that the worker cannot write: an absolute path, or one that starts with `~/`.
    pub fn file(path: &str, header: &str) -> Self {
        Self(json!({ "file": path, "header": header }))
    }

    /// The output of a host program.
    pub fn command(argv: impl IntoIterator<Item = impl Into<String>>, header: &str) -> Self {
        Self(json!({ "command": list(argv), "header": header }))
    }

    /// Text before the secret, such as `Bearer `.
    pub fn prefix(mut self, text: &str) -> Self {
        self.0["prefix"] = text.into();
        self
    }
}

fn list(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

/// As text, so that it passes the bounds that a policy file's times do.
pub(super) fn seconds(time: Duration) -> String {
    time.as_secs_f64().to_string()
}
