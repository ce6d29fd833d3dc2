//! Grants: what a worker may do outside. A value of these types has passed its checks.

#[macro_use]
mod textual;
mod choices;
mod credential;
mod exec;
mod git;
mod host;
mod http;
mod mcp;
mod names;
mod network;
mod packages;
mod pattern;
mod port;
mod pull_request;
mod query;
mod route;
mod settings;
mod spec;
pub mod table;
mod terms;
#[cfg(test)]
mod tests;
mod tunnel;

pub use self::choices::{Ecosystem, ForgeTool, Graphql};
pub use self::credential::{Credential, HostHeader, JsonCredential};
pub use self::exec::ExecGrant;
pub use self::git::GitGrant;
pub use self::host::{Endpoint, HOSTNAME, Host, HostRule};
pub use self::http::HttpGrant;
pub use self::mcp::McpGrant;
pub use self::names::check_header;
pub use self::network::{Network, Url};
pub use self::packages::PackagesGrant;
pub use self::pattern::NamePattern;
pub use self::port::PortGrant;
pub use self::pull_request::PullRequestGrant;
pub use self::route::RequestPath;
pub use self::settings::RelaySettings;
pub use self::spec::{GrantKind, GrantSpec, MODEL_GRANT};
pub use self::terms::Terms;
pub use self::tunnel::TunnelGrant;
