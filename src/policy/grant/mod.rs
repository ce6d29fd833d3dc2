//! Grants: what a worker may do outside. A value of these types has passed its checks.

#[macro_use]
mod textual;
mod credential;
mod exec;
mod host;
mod http;
mod network;
mod port;
mod route;
mod settings;
mod spec;
pub mod table;
mod terms;
#[cfg(test)]
mod tests;
mod tunnel;

pub use self::credential::{Credential, HostHeader};
pub use self::exec::ExecGrant;
pub use self::host::{Endpoint, HOSTNAME, Host, HostRule};
pub use self::http::HttpGrant;
pub use self::network::{Network, Url};
pub use self::port::PortGrant;
pub use self::route::RequestPath;
pub use self::settings::RelaySettings;
pub use self::spec::{GrantKind, GrantSpec};
pub use self::terms::check_header;
pub use self::tunnel::TunnelGrant;
