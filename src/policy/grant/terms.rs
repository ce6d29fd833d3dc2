//! The trait that each kind of grant implements.

use super::table::GrantTable;
use crate::base::{Budget, Result};

/// What one kind of grant allows.
pub trait Terms {
    /// Takes this kind's keys out of `table`.
    fn take(table: &mut GrantTable) -> Result<Self, String>
    where
        Self: Sized;

    /// Writes this kind's keys into `table`.
    fn put(&self, table: &mut GrantTable);

    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Describes what is allowed, without limits and without anything about the host's secrets.
    fn scope(&self) -> String;

    /// Names what no other active grant may have too, such as a port.
    fn claim(&self) -> Option<String> {
        None
    }

    /// The environment variables of the host that it reads.
    fn variables(&self) -> Vec<&String> {
        Vec::new()
    }

    /// The worker's environment variable that gets the URL of the grant's port.
    fn url_variable(&self) -> Option<String> {
        None
    }

    /// How many operations it allows if the grant has no `uses`.
    fn default_uses(&self) -> Option<u64> {
        None
    }

    fn budget(&self) -> Option<Budget> {
        None
    }

    /// Whether the worker is to reach it at `https` URLs, for which the relay must end TLS.
    fn needs_inspection(&self) -> bool {
        false
    }
}

pub fn list(items: &[impl ToString]) -> String {
    match items {
        [] => "nothing".into(),
        _ => items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    }
}
