//! The command with which the user's `gh`, `glab` or `tea` opens a pull request.

use std::collections::BTreeMap;
use std::time::Duration;

use super::remote::Remote;
use crate::base::{ErrorKind, Result, Span};
use crate::policy::grant::{ExecGrant, ForgeTool, PullRequestGrant, Terms};
use crate::relay::config::Config;
use crate::relay::exec::Program;

/// Each client, with a part of its forge's usual host name and the file that lists its logins.
const TOOLS: [(ForgeTool, &str, &str); 3] = [
    (ForgeTool::Gh, "github", "gh/hosts.yml"),
    (ForgeTool::Glab, "gitlab", "glab-cli/config.yml"),
    (ForgeTool::Tea, "gitea", "tea/config.yml"),
];

pub struct Forge {
    pub remote: Remote,
    tool: ForgeTool,
}

impl Forge {
    /// Picks the client that is logged in to the remote's host, or else the one that its name suggests.
    pub async fn find(config: &Config, grant: &PullRequestGrant) -> Result<Self> {
        let (remote, settings) =
            (Remote::find(config, &grant.remote).await?, config.context.config_dir()?);
        let host = remote.forge().map(|(host, _)| host);
        let has_login = |file| {
            host.is_some_and(|host| {
                std::fs::read_to_string(settings.with_file_name(file))
                    .is_ok_and(|text| text.contains(host))
            })
        };
        let by_login = TOOLS.iter().find(|(_, _, file)| has_login(file));
        let by_name =
            TOOLS.iter().find(|(_, mark, _)| host.is_some_and(|host| host.contains(mark)));
        let installed = Vec::from_iter(
            TOOLS.iter().filter(|(tool, ..)| Program::as_user(config, &[tool.to_string()]).is_ok()),
        );
        let only = installed.first().copied().filter(|_| installed.len() == 1);
        let tool = grant.tool.or(by_login.or(by_name).or(only).map(|(tool, ..)| *tool)).ok_or_else(|| {
            ErrorKind::NotFound.error(format!("no client for pull requests is known for {}", remote.url)).remedy("install gh, glab or tea and log in with it, or name it with `tool` in the grant")
        })?;
        Ok(Self { remote, tool })
    }

    /// The client. It runs in the checkout, where it finds its repository and its login.
    pub fn program(&self, config: &Config) -> Result<Program> {
        let mut program = Program::as_user(config, &[self.tool.to_string()])?;
        program.cwd = Some(config.checkout.clone());
        Ok(program)
    }

    /// Each value is joined to its flag, so none is read as another flag.
    pub fn template(&self, grant: &PullRequestGrant) -> ExecGrant {
        let place = self.remote.forge();
        let (command, base, repository) = match self.tool {
            ForgeTool::Gh => (
                "gh pr create --head={branch} --title={title} --body={body}",
                "--base",
                place.map(|(host, path)| format!("--repo={host}/{path}")),
            ),
            ForgeTool::Glab => (
                "glab mr create --yes --no-editor --source-branch={branch} --title={title} --description={body}",
                "--target-branch",
                place.map(|_| format!("--repo={}", self.remote.url)),
            ),
            ForgeTool::Tea => (
                "tea pulls create --head={branch} --title={title} --description={body}",
                "--base",
                place.map(|(_, path)| format!("--repo={path}")),
            ),
        };
        let base = grant.base.as_ref().map(|name| format!("{base}={name}"));
        let remote =
            (self.tool == ForgeTool::Tea).then(|| format!("--remote={}", self.remote.name));
        let params = [("branch", r"[^\s:]+"), ("title", r"[^\n\r]{1,256}"), ("body", "(?s).*")];
        ExecGrant {
            argv: command
                .split(' ')
                .map(Into::into)
                .chain(base)
                .chain(repository)
                .chain(remote)
                .collect(),
            params: params.map(|(name, pattern)| (name.into(), pattern.into())).into(),
            env: Vec::new(),
            timeout: Some(Span(Duration::from_secs(120))),
        }
    }

    /// The worker's values with their defaults, or why `grant` does not allow them.
    pub fn complete(
        &self,
        grant: &PullRequestGrant,
        values: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, String> {
        let mut values = values.clone();
        let branch = values.get("branch").ok_or("`branch` is missing")?;
        if !grant.branches.iter().any(|pattern| pattern.matches(branch)) {
            return Err(format!("it allows {}", grant.scope()));
        }
        // Without a body, or with `-`, a client would open an editor.
        let body = values
            .get("body")
            .filter(|body| !matches!(body.trim(), "" | "-"))
            .or(values.get("title"))
            .cloned()
            .unwrap_or_default();
        if self.tool == ForgeTool::Glab
            && body.split(['\n', '\r']).any(|line| line.starts_with('/'))
        {
            return Err(
                "GitLab runs a line that starts with `/` as a command, such as /merge; indent it"
                    .into(),
            );
        }
        values.insert("body".into(), body);
        Ok(values)
    }
}
