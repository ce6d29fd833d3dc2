//! Grants: what a worker may do outside. A value of these types has passed its checks.

#[macro_use]
mod textual;
mod command;
mod host;
mod network;
mod route;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use command::ExecGrant;
pub use host::{Endpoint, Host, HostRule};
pub use network::{Network, Url};
pub use route::{RequestPath, Route};

use crate::error::{Error, Result};
use crate::units::{Size, Span};

/// One piece of authority.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "table::GrantTable", into = "table::GrantTable")]
pub struct GrantSpec {
    pub(crate) id: String,
    pub(crate) kind: GrantKind,
    pub(crate) expires: Option<Span>,
    pub(crate) uses: Option<u64>,
    pub(crate) max_bytes: Option<Size>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum GrantKind {
    Http(HttpGrant),
    Tunnel(TunnelGrant),
    Port(PortGrant),
    Exec(ExecGrant),
}

#[derive(Debug, Clone, PartialEq)]
pub struct HttpGrant {
    /// The origin, and a base path that is put before the worker's path.
    pub url: Url,
    pub url_env: Option<String>,
    /// Matched against the path that the worker sent, without the base path.
    pub allow: Vec<Route>,
    pub credential: Option<Credential>,
    /// Further headers of the worker to drop.
    pub strip: Vec<String>,
    pub private: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TunnelGrant {
    pub hosts: Vec<HostRule>,
    pub private: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PortGrant {
    pub listen: u16,
    pub to: Endpoint,
}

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

/// How the relay reaches the network.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RelaySettings {
    /// A PEM file of authorities that `http` grants trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// An upstream proxy, such as `http://proxy.example.com:3128`.
    pub proxy: Option<Url>,
    /// The host variable that holds the upstream proxy's `user:password`.
    pub proxy_auth_env: Option<String>,
    /// Hosts that are dialled without the upstream proxy.
    pub no_proxy: Vec<HostRule>,
    /// Private networks, such as `10.0.0.0/8`, that any granted name may resolve to.
    pub private_networks: Vec<Network>,
    /// Fixed addresses for names, used in place of DNS.
    pub resolve: BTreeMap<String, IpAddr>,
}

impl RelaySettings {
    /// These settings, with what they leave open taken from `weaker`.
    pub(crate) fn or(mut self, mut weaker: Self) -> Self {
        // A password belongs to the proxy that it was written beside.
        if self.proxy.is_none() {
            self.proxy = weaker.proxy;
            self.proxy_auth_env = self.proxy_auth_env.or(weaker.proxy_auth_env);
        }
        self.ca = self.ca.or(weaker.ca);
        self.no_proxy.extend(weaker.no_proxy);
        self.private_networks.extend(weaker.private_networks);
        weaker.resolve.extend(self.resolve);
        Self { resolve: weaker.resolve, ..self }
    }
}

impl GrantKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Tunnel(_) => "tunnel",
            Self::Port(_) => "port",
            Self::Exec(_) => "exec",
        }
    }
}

impl GrantSpec {
    pub(crate) fn new(id: impl Into<String>, kind: GrantKind) -> Self {
        Self { id: id.into(), kind, expires: None, uses: None, max_bytes: None }
    }

    /// The tunnel grant that `--allow HOST[:PORT]` stands for. Its id is the rule itself.
    pub fn allow_host(rule: &str) -> Result<Self> {
        let rule: HostRule = rule.parse().map_err(|cause| {
            Error::new(format!("cannot allow `{rule}`"))
                .because(cause)
                .remedy("write HOST or HOST:PORT, such as docs.example.com or '*.example.com:443'")
        })?;
        let id = rule.to_string();
        Ok(Self::new(id, GrantKind::Tunnel(TunnelGrant { hosts: vec![rule], private: false })))
    }

    /// The name by which the grant is revoked and its receipts are filed.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Checks a grant that was built in code. One that was parsed has been checked.
    pub(crate) fn validate(&self) -> Result<()> {
        table::check(self)
            .map_err(|cause| Error::new(format!("grant `{}` is invalid", self.id)).because(cause))
    }

    /// Checks each grant, and that no two claim one id, port or variable.
    pub(crate) fn validate_all(grants: &[Self]) -> Result<()> {
        for (index, grant) in grants.iter().enumerate() {
            grant.validate()?;
            if let Some(shared) = grants[..index].iter().find_map(|other| grant.clash(other)) {
                return Err(Error::new(format!("two grants have {shared}"))
                    .remedy("give each grant its own"));
            }
        }
        Ok(())
    }

    /// What this grant and `other` both claim.
    pub(crate) fn clash(&self, other: &Self) -> Option<String> {
        match (&self.kind, &other.kind) {
            _ if self.id == other.id => Some(format!("the id `{}`", self.id)),
            (GrantKind::Port(a), GrantKind::Port(b)) if a.listen == b.listen => {
                Some(format!("the port {}", a.listen))
            }
            (GrantKind::Http(a), GrantKind::Http(b)) if a.url_env == b.url_env => {
                a.url_env.as_ref().map(|name| format!("the variable {name}"))
            }
            _ => None,
        }
    }

    /// What the grant allows, without its limits or anything about the host's secrets.
    pub(crate) fn scope(&self) -> String {
        match &self.kind {
            GrantKind::Http(http) => format!("{} at {}", list(&http.allow), http.url),
            GrantKind::Tunnel(tunnel) => list(&tunnel.hosts),
            GrantKind::Port(port) => format!("port {} to {}", port.listen, port.to),
            GrantKind::Exec(exec) => exec.describe(),
        }
    }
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

fn list(items: &[impl ToString]) -> String {
    match items {
        [] => "nothing".into(),
        _ => items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    }
}
