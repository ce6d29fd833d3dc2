//! The `[relay]` table of a policy.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host::HostRule;
use super::network::{Network, Url};

/// How the relay reaches the network.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RelaySettings {
    /// A PEM file of authorities. The worker trusts them beside the system's, and `http` grants in
    /// their place.
    pub ca: Option<PathBuf>,
    /// An upstream proxy, such as `http://proxy.example.com:3128`. Default: the host's `HTTPS_PROXY`.
    pub proxy: Option<Url>,
    /// The host variable that holds the upstream proxy's `user:password`.
    pub proxy_auth_env: Option<String>,
    /// Hosts that are dialled without the upstream proxy.
    pub no_proxy: Vec<HostRule>,
    /// Private networks, such as `10.0.0.0/8`, that any granted name may resolve to.
    pub private_networks: Vec<Network>,
    /// Fixed addresses for names, used in place of DNS.
    pub resolve: BTreeMap<String, IpAddr>,
    /// Whether the worker gets `HTTPS_PROXY` and its kin. Default: true.
    pub proxy_variables: Option<bool>,
    /// Whether the relay ends TLS for `http` and `packages` grants, so that their real URLs work.
    /// Default: if the policy has such a grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspect: Option<bool>,
}

impl RelaySettings {
    /// Fills in what these settings leave unset from `weaker`.
    pub(crate) fn or(mut self, mut weaker: Self) -> Self {
        // A password belongs to the proxy that it was written beside.
        if self.proxy.is_none() {
            self.proxy = weaker.proxy;
            self.proxy_auth_env = self.proxy_auth_env.or(weaker.proxy_auth_env);
        }
        self.ca = self.ca.or(weaker.ca);
        self.inspect = self.inspect.or(weaker.inspect);
        self.proxy_variables = self.proxy_variables.or(weaker.proxy_variables);
        self.no_proxy.extend(weaker.no_proxy);
        self.private_networks.extend(weaker.private_networks);
        weaker.resolve.extend(self.resolve);
        Self { resolve: weaker.resolve, ..self }
    }
}
