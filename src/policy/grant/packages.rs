//! `packages` grants: downloads from the registries that the user's own tools use.

use super::choices::Ecosystem;
use super::table::GrantTable;
use super::terms::{self, Terms};
use crate::base::Span;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PackagesGrant {
    /// Empty for those that the project uses.
    pub ecosystems: Vec<Ecosystem>,
    pub min_age: Option<Span>,
    pub private: bool,
}

impl Terms for PackagesGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        if table.ecosystems.as_ref().is_some_and(Vec::is_empty) {
            return Err(
                "`ecosystems` is empty; leave it out for those that the project uses".into()
            );
        }
        Ok(Self {
            ecosystems: table.ecosystems.take().unwrap_or_default(),
            min_age: table.min_age.take(),
            private: table.private.take().unwrap_or_default(),
        })
    }

    fn put(&self, table: &mut GrantTable) {
        table.ecosystems = Some(self.ecosystems.clone()).filter(|named| !named.is_empty());
        (table.min_age, table.private) = (self.min_age, self.private.then_some(true));
    }

    fn scope(&self) -> String {
        let whose = match &self.ecosystems[..] {
            [] => "the project".into(),
            named => terms::list(named),
        };
        let age = self.min_age.map(|age| format!(", of npm and pip only those {age} old"));
        format!("download packages for {whose}{}", age.unwrap_or_default())
    }

    fn needs_inspection(&self) -> bool {
        true
    }
}
