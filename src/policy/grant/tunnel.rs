//! `tunnel` grants: connections to named hosts.

use super::host::HostRule;
use super::table::GrantTable;
use super::terms::{self, Terms};
use crate::base::Result;

#[derive(Debug, Clone, PartialEq)]
pub struct TunnelGrant {
    pub hosts: Vec<HostRule>,
    pub private: bool,
}

impl Terms for TunnelGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        let hosts = table.hosts.take().ok_or("`hosts` is missing")?;
        Ok(Self { hosts, private: table.private.take().unwrap_or_default() })
    }

    fn put(&self, table: &mut GrantTable) {
        (table.hosts, table.private) = (Some(self.hosts.clone()), self.private.then_some(true));
    }

    fn scope(&self) -> String {
        terms::list(&self.hosts)
    }
}
