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

    fn check(&self) -> Result<(), String> {
        let is_filtered =
            |ecosystem: &Ecosystem| matches!(ecosystem, Ecosystem::Npm | Ecosystem::Pip);
        match self.min_age {
            Some(age) if (1..60).contains(&age.0.as_secs()) => {
                Err(format!("an age of {age} hides nothing; write days like 7d"))
            }
            Some(_) if !self.ecosystems.is_empty() && !self.ecosystems.iter().any(is_filtered) => {
                Err("`min_age` is only for npm and pip".into())
            }
            _ => Ok(()),
        }
    }

    fn scope(&self) -> String {
        let whose = match &self.ecosystems[..] {
            [] => "the project".into(),
            named => terms::list(named),
        };
        let age =
            self.min_age.map(|age| format!("; npm and pip versions must be at least {age} old"));
        format!("download packages for {whose}{}", age.unwrap_or_default())
    }

    fn needs_inspection(&self) -> bool {
        true
    }
}
