//! `port` grants: a loopback port inside that leads to one service.

use std::str::FromStr;

use super::host::Endpoint;
use super::table::GrantTable;
use super::terms::Terms;
use crate::base::Result;

#[derive(Debug, Clone, PartialEq)]
pub struct PortGrant {
    pub listen: u16,
    pub to: Endpoint,
}

/// Reads `PORT` or `PORT=HOST:PORT`, as `--port` takes it.
impl FromStr for PortGrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (listen, to) = text.split_once('=').unwrap_or((text, "localhost"));
        let listen = listen.parse().map_err(|_| "write a port such as 5432, or 5432=HOST:PORT")?;
        Ok(Self { listen, to: Endpoint::parse(to, Some(listen))? })
    }
}

impl Terms for PortGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        let listen = table.listen.take().ok_or("`listen` is missing")?;
        Ok(Self { listen, to: table.to.take().ok_or("`to` is missing")? })
    }

    fn put(&self, table: &mut GrantTable) {
        (table.listen, table.to) = (Some(self.listen), Some(self.to.clone()));
    }

    fn check(&self) -> Result<(), String> {
        match self.listen {
            0 | 61080..=61336 => {
                Err("`listen` cannot be 0, nor 61080 to 61336, which the relay uses".into())
            }
            _ => Ok(()),
        }
    }

    fn scope(&self) -> String {
        format!("port {} to {}", self.listen, self.to)
    }

    fn claim(&self) -> Option<String> {
        Some(format!("the port {}", self.listen))
    }
}
