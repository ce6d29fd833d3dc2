//! The flags for pushes, packages and MCP servers, which `run` and `grant` share.

use crate::base::Span;
use crate::policy::GrantSpec;
use crate::policy::grant::{Ecosystem, McpGrant, NamePattern, PackagesGrant};

#[derive(clap::Args)]
#[group(skip)]
pub struct GrantFlags {
    /// Let the worker fetch from origin, and push to matching branches, such as 'agent/*'
    #[arg(long, value_name = "BRANCH", value_delimiter = ',', help_heading = ACCESS)]
    git_push: Vec<NamePattern>,
    /// Let the worker open one pull request from a branch of --git-push
    #[arg(long, requires = "git_push", help_heading = ACCESS)]
    git_pr: bool,
    /// Let the worker download from your registries [default: those that the project uses]
    #[arg(long, value_name = "TOOL", num_args = 0..=1, value_delimiter = ',', help_heading = ACCESS)]
    packages: Option<Vec<Ecosystem>>,
    /// Hide npm and pip versions that are newer than this, such as 7d
    #[arg(long, value_name = "TIME", requires = "packages", help_heading = ACCESS)]
    min_age: Option<Span>,
    /// Give the agent one of your MCP servers, or only these tools of it
    #[arg(long, value_name = "NAME[:TOOL,...]", help_heading = ACCESS)]
    mcp: Vec<McpGrant>,
}

pub const ACCESS: &str = "Access";
/// The flags that each make a grant.
pub const NAMES: [&str; 3] = ["git_push", "packages", "mcp"];

impl GrantFlags {
    pub fn grants(&self) -> Vec<GrantSpec> {
        let push = (!self.git_push.is_empty()).then(|| GrantSpec::git_push(self.git_push.clone()));
        let pull_request = self.git_pr.then(|| GrantSpec::git_pr(self.git_push.clone()));
        let packages = self.packages.clone().map(|ecosystems| {
            GrantSpec::packages(PackagesGrant { ecosystems, min_age: self.min_age, private: false })
        });
        let mut servers: Vec<McpGrant> = Vec::new();
        for named in self.mcp.iter().cloned() {
            match servers.iter_mut().find(|known| known.server == named.server) {
                Some(known) if named.tools.is_none() => *known = named,
                Some(known) => known
                    .tools
                    .iter_mut()
                    .for_each(|tools| tools.extend(named.tools.iter().flatten().cloned())),
                None => servers.push(named),
            }
        }
        [push, pull_request, packages]
            .into_iter()
            .flatten()
            .chain(servers.into_iter().map(GrantSpec::mcp))
            .collect()
    }
}
