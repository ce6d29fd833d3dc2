//! `mcp` grants: some or all of what one MCP server of the host offers.

use std::str::FromStr;

use super::credential::Credential;
use super::names::check_variable;
use super::network::Url;
use super::table::GrantTable;
use super::terms::{self, Terms};

#[derive(Debug, Clone, PartialEq)]
pub struct McpGrant {
    pub server: String,
    /// `None` for all.
    pub tools: Option<Vec<String>>,
    pub resources: bool,
    pub prompts: bool,
    /// With neither this nor `url`, the server is looked up in the settings of the user's agents.
    pub argv: Option<Vec<String>>,
    pub env: Vec<String>,
    pub url: Option<Url>,
    pub credential: Option<Credential>,
}

impl McpGrant {
    pub fn covers_tool(&self, name: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(|tool| tool == name))
    }

    /// The worker's variable that gets the URL of the server `name`.
    pub fn variable_for(name: &str) -> String {
        format!("IMMURE_MCP_{}", name.to_ascii_uppercase().replace(['-', '.'], "_"))
    }
}

/// Reads `NAME` or `NAME:TOOL,TOOL`, as `--mcp` takes it.
impl FromStr for McpGrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (server, tools) =
            text.split_once(':').map_or((text, None), |(name, tools)| (name, Some(tools)));
        let grant = Self {
            server: server.into(),
            tools: tools.map(|tools| tools.split(',').map(|tool| tool.trim().into()).collect()),
            resources: tools.is_none(),
            prompts: tools.is_none(),
            argv: None,
            env: Vec::new(),
            url: None,
            credential: None,
        };
        grant.check().map(|()| grant)
    }
}

impl Terms for McpGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        let tools = table.tools.take();
        Ok(Self {
            server: table.server.take().unwrap_or_else(|| table.id.clone()),
            resources: table.resources.take().unwrap_or(tools.is_none()),
            prompts: table.prompts.take().unwrap_or(tools.is_none()),
            tools,
            argv: table.argv.take(),
            env: table.env.take().unwrap_or_default(),
            url: table.url.take(),
            credential: table.credential.take(),
        })
    }

    fn put(&self, table: &mut GrantTable) {
        let Self { server, tools, resources, prompts, argv, env, url, credential } = self.clone();
        (table.server, table.tools) = (Some(server), tools);
        (table.resources, table.prompts) = (Some(resources), Some(prompts));
        (table.argv, table.env, table.url, table.credential) = (argv, Some(env), url, credential);
    }

    fn check(&self) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=100).contains(&self.server.len()) || !self.server.bytes().all(is_plain) {
            return Err("the name of a server is letters, digits and `._-`".into());
        }
        if self.tools.iter().flatten().any(|tool| tool.is_empty() || tool.contains('*')) {
            return Err("name each tool in full, or name none to allow all".into());
        }
        self.env.iter().try_for_each(|name| check_variable(name))?;
        self.credential.iter().try_for_each(Credential::check)?;
        match (&self.argv, &self.url) {
            (Some(_), Some(_)) => Err("a server has `argv` or `url`, and not both".into()),
            (Some(argv), _) if argv.is_empty() => Err("`argv` is empty".into()),
            (None, _) if !self.env.is_empty() => Err("`env` needs `argv`".into()),
            (_, None) if self.credential.is_some() => Err("`credential` needs `url`".into()),
            _ => Ok(()),
        }
    }

    fn scope(&self) -> String {
        let tools = match self.tools.as_deref() {
            None => Some("all tools".into()),
            Some([]) => None,
            Some(named) => Some(format!("the tools {}", named.join(" "))),
        };
        let rest = [(self.resources, "resources"), (self.prompts, "prompts")];
        let rest = rest.into_iter().filter(|(is_on, _)| *is_on).map(|(_, what)| what.into());
        let parts: Vec<String> = tools.into_iter().chain(rest).collect();
        format!("{} of the MCP server {}", terms::list(&parts), self.server)
    }

    fn variables(&self) -> Vec<&String> {
        self.env.iter().chain(self.credential.iter().flat_map(|source| &source.env)).collect()
    }

    fn url_variable(&self) -> Option<String> {
        Some(Self::variable_for(&self.server))
    }
}
