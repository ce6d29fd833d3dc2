//! The registry of the kinds of grant, and a grant as it is written. The table is flat, because a
//! tagged enum would lose the line of an unknown key.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::credential::HostHeader;
use super::host::{Endpoint, HostRule};
use super::network::Url;
use super::route::Route;
use crate::base::{Size, Span};

/// The registry of the kinds of grant. Each line gives a name, the type of its terms, and the module
/// that has them. The relay serves each through the `Protocol` that the same type implements.
macro_rules! with_grant_kinds {
    ($define:ident) => {
        $define! {
            Http(HttpGrant) in http,
            Tunnel(TunnelGrant) in tunnel,
            Port(PortGrant) in port,
            Exec(ExecGrant) in exec,
        }
    };
}
#[allow(clippy::single_component_path_imports)]
pub(crate) use with_grant_kinds;

macro_rules! define_names {
    ($($name:ident($terms:ident) in $module:ident,)*) => {
        #[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum Kind { $($name,)* }
    };
}
with_grant_kinds!(define_names);

macro_rules! grant_table {
    ($($(#[$doc:meta])* $key:ident: $type:ty,)*) => {
        /// One piece of authority.
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct GrantTable {
            pub id: String,
            pub kind: Kind,
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $key: Option<$type>,)*
        }

        impl GrantTable {
            pub fn bare(id: String, kind: Kind) -> Self {
                Self { id, kind, $($key: None,)* }
            }

            /// A key that is still set after the grant has taken its own.
            pub fn leftover(&self) -> Option<&'static str> {
                [$((stringify!($key), self.$key.is_some()),)*]
                    .into_iter()
                    .find_map(|(key, present)| present.then_some(key))
            }
        }
    };
}

grant_table! {
    /// How long the grant lasts, from when it is given.
    expires: Span,
    /// How many operations it allows.
    uses: u64,
    /// How many bytes all its operations may move, both ways together.
    max_bytes: Size,
    /// http: the upstream's origin, with an optional base path.
    url: Url,
    /// http: the worker's variable that gets the loopback base URL.
    url_env: String,
    /// http: the requests that pass.
    allow: Vec<Route>,
    /// http: a secret that the host adds to each request.
    credential: Credential,
    /// http: further headers that the host adds, from its variables.
    headers: Vec<HostHeader>,
    /// http: headers of the worker to drop.
    strip: Vec<String>,
    /// tunnel: the hosts that may be reached.
    hosts: Vec<HostRule>,
    /// http and tunnel: whether names may resolve to private and loopback addresses.
    private: bool,
    /// port: the loopback port inside.
    listen: u16,
    /// port: the service that it leads to.
    to: Endpoint,
    /// exec: the command, with `{name}` where a parameter goes.
    argv: Vec<String>,
    /// exec: for each parameter, the regular expression that its whole value must match.
    params: BTreeMap<String, String>,
    /// exec: the host's variables that the command gets.
    env: Vec<String>,
    /// exec: how long the command may run. Default: one minute.
    timeout: Span,
}
