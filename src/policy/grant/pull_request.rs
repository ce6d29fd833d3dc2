//! `pull_request` grants: a pull request from a branch that the worker has pushed.

use super::choices::ForgeTool;
use super::git::{DEFAULT_REMOTE, check_remote};
use super::pattern::NamePattern;
use super::table::GrantTable;
use super::terms::{self, Terms};

#[derive(Debug, Clone, PartialEq)]
pub struct PullRequestGrant {
    pub remote: String,
    pub branches: Vec<NamePattern>,
    pub base: Option<String>,
    pub tool: Option<ForgeTool>,
}

impl Terms for PullRequestGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        Ok(Self {
            remote: table.remote.take().unwrap_or(DEFAULT_REMOTE.into()),
            branches: table.branches.take().ok_or("`branches` is missing")?,
            base: table.base.take(),
            tool: table.tool.take(),
        })
    }

    fn put(&self, table: &mut GrantTable) {
        let Self { remote, branches, base, tool } = self.clone();
        (table.remote, table.branches, table.base, table.tool) =
            (Some(remote), Some(branches), base, tool);
    }

    fn check(&self) -> Result<(), String> {
        self.base.as_deref().map(str::parse::<NamePattern>).transpose()?;
        check_remote(&self.remote)
    }

    fn scope(&self) -> String {
        let base = self.base.as_ref().map(|base| format!(" into {base}")).unwrap_or_default();
        format!("a pull request from {}{base} at {}", terms::list(&self.branches), self.remote)
    }

    fn default_uses(&self) -> Option<u64> {
        Some(1)
    }
}
