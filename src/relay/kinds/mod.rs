//! The kinds of grant, each behind the `Protocol` trait.

pub mod exec;
mod git;
mod http;
mod mcp;
mod packages;
pub mod port;
mod pull_request;
pub mod tunnel;

use super::active::ActiveGrant;
use super::config::{Config, Variables};
use super::protocol::Protocol;
use crate::base::{Result, ResultExt};
use crate::policy::GrantSpec;
use crate::policy::grant::GrantKind;

macro_rules! define_lookup {
    ($($name:ident($terms:ident) in $module:ident,)*) => {
        pub fn of(grant: &GrantSpec) -> &dyn Protocol {
            match &grant.kind { $(GrantKind::$name(terms) => terms,)* }
        }
    };
}
crate::policy::grant::table::with_grant_kinds!(define_lookup);

/// Finds the secrets and programs that a grant needs, or refuses it.
pub async fn activate(
    config: &Config,
    spec: GrantSpec,
    variables: &Variables,
) -> Result<ActiveGrant> {
    let resources = of(&spec).prepare(config, variables).await;
    let resources = resources.with_context(|| format!("cannot give the grant `{}`", spec.id))?;
    Ok(ActiveGrant::new(spec, resources, variables.clone()))
}
