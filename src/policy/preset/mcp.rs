//! Finds one of the user's MCP servers in the settings of their agents.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Deserialize;

use super::format::{BUILT_IN, Preset};
use crate::base::text::escape;
use crate::base::{Context, ErrorKind, Result};

/// How to reach a server. It holds secrets, so it is not `Debug`.
pub enum McpServer {
    Stdio { argv: Vec<String>, env: BTreeMap<String, String>, cwd: Option<PathBuf> },
    Http { url: String, headers: BTreeMap<String, String> },
}

/// The tools that the user's settings leave to their agent. No grant goes beyond them.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct EnabledTools {
    #[serde(alias = "includeTools")]
    enabled_tools: Option<Vec<String>>,
    #[serde(alias = "excludeTools")]
    disabled_tools: Vec<String>,
}

impl EnabledTools {
    pub fn has(&self, tool: &str) -> bool {
        let is_in = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(is_in) && !is_in(&self.disabled_tools)
    }
}

/// A server's entry, with the keys of all four built-in agents.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "type")]
    transport: String,
    command: Option<Command>,
    args: Vec<String>,
    #[serde(alias = "environment")]
    env: BTreeMap<String, String>,
    env_vars: Vec<String>,
    cwd: Option<String>,
    #[serde(alias = "httpUrl")]
    url: Option<String>,
    #[serde(alias = "http_headers")]
    headers: BTreeMap<String, String>,
    env_http_headers: BTreeMap<String, String>,
    bearer_token_env_var: Option<String>,
    enabled: Option<bool>,
    #[serde(flatten)]
    tools: EnabledTools,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Command {
    Program(String),
    Argv(Vec<String>),
}

/// Finds the server `name`, first in the settings of `agent`.
pub fn find_mcp_server(
    name: &str,
    agent: Option<&str>,
    checkout: &Path,
    context: &Context,
) -> Result<(McpServer, EnabledTools)> {
    let (mut known, mut malformed) = (BTreeSet::new(), BTreeSet::new());
    for agent in agent.into_iter().chain(BUILT_IN.map(|(agent, _)| agent)) {
        let variables = |name: &str| context.non_empty(name).map(Into::into);
        let settings = Preset::find(agent, checkout, context)?.left_out;
        let mut servers = settings.mcp_servers(checkout, &variables);
        malformed.extend(settings.malformed_files(checkout, &variables).map(escape));
        if let Some((entry, file)) = servers.remove(name) {
            // The parser's message is left out, since it may quote a secret.
            let entry =
                serde_json::from_value(entry).map_err(|_| "a key has the wrong type".into());
            let server = entry
                .and_then(|entry: Entry| {
                    let tools = entry.tools.clone();
                    entry.resolve(context).map(|server| (server, tools))
                })
                .map_err(|why| {
                    ErrorKind::InvalidInput
                        .error(format!("cannot use the MCP server `{name}` of {}", escape(&file)))
                        .because(why)
                        .remedy("correct that, or give the grant its own `argv` or `url`")
                })?;
            return Ok(server);
        }
        known.extend(servers.into_keys());
    }
    if let Some(file) = malformed.first() {
        return Err(ErrorKind::InvalidInput
            .error(format!("cannot look for the MCP server `{name}` in {file}"))
            .because("that file cannot be parsed")
            .remedy("correct it; its own agent says where"));
    }
    let others = match known.is_empty() {
        true => String::new(),
        false => format!("name one of {}, or ", Vec::from_iter(known).join(", ")),
    };
    Err(ErrorKind::NotFound
        .error(format!("you have no MCP server `{name}`"))
        .because("it is in no agent's settings; those of the checkout do not count")
        .remedy(format!(
            "{others}add it as in `claude mcp add`, or give the grant `argv` or `url`"
        )))
}

impl Entry {
    fn resolve(self, context: &Context) -> Result<McpServer, String> {
        let variable =
            |name: &str| context.variable(name).map(|value| value.to_string_lossy().into_owned());
        let expand_all = |table: BTreeMap<String, String>| {
            let expanded =
                table.into_iter().map(|(name, value)| Ok((name, expand(&value, &variable)?)));
            expanded.collect::<Result<BTreeMap<_, _>, String>>()
        };
        let program = match (self.command, self.url) {
            _ if self.enabled == Some(false) => return Err("it is turned off there".into()),
            _ if matches!(&*self.transport, "sse" | "ws") => {
                return Err(format!(
                    "only stdio and Streamable HTTP are relayed, not {}",
                    self.transport
                ));
            }
            (Some(Command::Program(program)), _) => vec![program],
            (Some(Command::Argv(argv)), _) => argv,
            (None, Some(url)) => {
                let mut headers = expand_all(self.headers)?;
                let named = self.env_http_headers.into_iter();
                headers.extend(named.filter_map(|(header, name)| Some((header, variable(&name)?))));
                if let Some(name) = self.bearer_token_env_var {
                    let token = variable(&name).ok_or_else(|| format!("{name} is not set"))?;
                    headers.insert("authorization".into(), format!("Bearer {token}"));
                }
                return Ok(McpServer::Http { url: expand(&url, &variable)?, headers });
            }
            (None, None) => return Err("it has neither a command nor a URL".into()),
        };
        let argv = program.iter().chain(&self.args).map(|word| expand(word, &variable));
        let mut env = expand_all(self.env)?;
        env.extend(
            self.env_vars.into_iter().filter_map(|name| variable(&name).map(|value| (name, value))),
        );
        let cwd = self.cwd.map(|cwd| expand(&cwd, &variable)).transpose()?;
        Ok(McpServer::Stdio {
            argv: argv.collect::<Result<_, _>>()?,
            env,
            cwd: cwd.map(Into::into),
        })
    }
}

/// Fills in `${NAME}`, `${NAME:-default}`, `{env:NAME}`, and a `$NAME` that is the whole text.
fn expand(text: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
    let pattern = r"\$\{(\w+)(?::-([^}]*))?\}|\{env:(\w+)\}|^\$([A-Za-z_]\w*)$";
    let mut missing = None;
    let expanded =
        Regex::new(pattern).expect("it is valid").replace_all(text, |found: &regex::Captures| {
            let name = [1, 3, 4]
                .iter()
                .find_map(|group| found.get(*group))
                .map_or("", |name| name.as_str());
            variable(name).or(found.get(2).map(|default| default.as_str().into())).unwrap_or_else(
                || {
                    missing = Some(format!("{name} is not set"));
                    String::new()
                },
            )
        });
    missing.map_or(Ok(expanded.into_owned()), Err)
}
