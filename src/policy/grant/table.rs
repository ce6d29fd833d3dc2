//! The registry of the kinds of grant, and a grant as it is written. The table is flat, because a
//! tagged enum would lose the line of an unknown key.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::{Ecosystem, ForgeTool, Graphql};
use super::credential::Credential;
use super::credential::HostHeader;
use super::host::{Endpoint, HostRule};
use super::network::Url;
use super::pattern::NamePattern;
use super::route::Route;
use crate::base::{Budget, Size, Span};

/// The registry of the kinds of grant. Each line gives a name, the type of its terms, and the module
/// that has them. The relay serves each through the `Protocol` that the same type implements.
macro_rules! with_grant_kinds {
    ($define:ident) => {
        $define! {
            Http(HttpGrant) in http,
            Tunnel(TunnelGrant) in tunnel,
            Port(PortGrant) in port,
            Exec(ExecGrant) in exec,
            Git(GitGrant) in git,
            PullRequest(PullRequestGrant) in pull_request,
            Packages(PackagesGrant) in packages,
            Mcp(McpGrant) in mcp,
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
    /// http: the upstream's origin, with an optional base path. mcp: the server's URL.
    url: Url,
    /// http: the worker's variable that gets the loopback base URL.
    url_env: String,
    /// http: the requests that pass.
    allow: Vec<Route>,
    /// http and mcp: a secret that the host adds to each request.
    credential: Credential,
    /// http: further headers that the host adds, from its variables.
    headers: Vec<HostHeader>,
    /// http: headers of the worker to drop.
    strip: Vec<String>,
    /// http: whether a segment of a path may hold `%2f`.
    encoded_slashes: bool,
    /// http: the worker's variable that gets a stand-in for the credential.
    placeholder_env: String,
    /// http: a GraphQL endpoint, and the mutations that pass there beside all queries.
    graphql: Graphql,
    /// http: the tokens or the money that a model's requests may spend.
    budget: Budget,
    /// tunnel: the hosts that may be reached.
    hosts: Vec<HostRule>,
    /// http, tunnel and packages: whether names may resolve to private and loopback addresses.
    private: bool,
    /// port: the loopback port inside.
    listen: u16,
    /// port: the service that it leads to.
    to: Endpoint,
    /// exec: the command, with `{name}` where a parameter goes. mcp: the server's command.
    argv: Vec<String>,
    /// exec: for each parameter, the regular expression that its whole value must match.
    params: BTreeMap<String, String>,
    /// exec and mcp: the host's variables that the command gets.
    env: Vec<String>,
    /// exec: how long the command may run. Default: one minute.
    timeout: Span,
    /// git and pull_request: the remote. Default: `origin`.
    remote: String,
    /// git: the branches that may be pushed. pull_request: those that it may come from.
    branches: Vec<NamePattern>,
    /// git: the tags that may be pushed.
    tags: Vec<NamePattern>,
    /// git: whether a push may discard commits, or move a tag.
    force: bool,
    /// git: whether a push may delete a branch or a tag.
    delete: bool,
    /// git: the held-back files and directories that commits may touch.
    paths: Vec<String>,
    /// pull_request: the branch that it goes to. Default: the repository's default branch.
    base: String,
    /// pull_request: the program that opens it. Default: chosen by the remote's host.
    tool: ForgeTool,
    /// packages: whose registries are reached. Default: those that the project uses.
    ecosystems: Vec<Ecosystem>,
    /// packages: how old a version must be for npm and pip to get it.
    min_age: Span,
    /// mcp: the server's name in your agents' settings. Default: the id.
    server: String,
    /// mcp: the tools that may be listed and called. Default: all.
    tools: Vec<String>,
    /// mcp: whether resources may be read. Default: only if `tools` is absent.
    resources: bool,
    /// mcp: whether prompts may be read. Default: only if `tools` is absent.
    prompts: bool,
}
