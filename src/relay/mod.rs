//! The worker's only way out: grants, their authority and their receipts.
//!
//! Each connection or request goes through one pipeline:
//!
//! 1. `accept` takes it, and a module of `kinds` inspects it to an `AccessRequest`.
//! 2. `operation` has `authority` decide it, and logs the intent under the same lock.
//! 3. That module forwards it over `net`, which knows nothing of grants.
//! 4. The operation's `Meter` counts each byte against the grant, and the outcome is logged.
//!
//! One future owns every socket and process of an operation, so dropping it cancels the operation.

mod accept;
mod access;
mod active;
mod admin;
mod ask;
mod authority;
mod call;
pub mod config;
pub mod control;
mod direct;
mod dns;
mod exec;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod git;
mod graphql;
mod http;
mod inspect;
mod kinds;
mod lifecycle;
mod listeners;
mod login;
mod mcp;
mod names;
mod net;
mod operation;
mod packages;
mod placeholder;
mod protocol;
mod questions;
pub mod receipts;
mod redact;
mod secret;
mod server;
mod shared;
mod shared_budget;
pub mod state;
#[cfg(test)]
mod tests;
mod usage;

pub use self::ask::ASK_WAIT;
pub use self::config::Config;
pub use self::direct::proxy_only_rules;
pub use self::lifecycle::reconcile;
pub use self::listeners::{Bind, Listener, WorkerNetwork};
pub use self::net::{Bridged, Certifier, Echo, unusable_proxy};
pub use self::protocol::Inside;
pub use self::receipts::{EarlierLog, Follower, History, LOG, read};
pub use self::server::wanted_ports;
pub use self::shared::Relay;
pub use self::shared_budget::SharedBudget;
