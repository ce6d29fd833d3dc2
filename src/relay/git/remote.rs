//! One remote of the checkout, reached by the user's own git with the user's own credentials.
//!
//! That git runs on a mirror and never on the checkout, whose refs and hooks stay out of it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gix::bstr::ByteSlice;

use crate::base::text::without_credentials;
use crate::base::{ErrorKind, Result};
use crate::host::mirror::RefUpdate;
use crate::record::OperationOutcome;
use crate::relay::config::{Config, writable_by_worker};
use crate::relay::exec::wire::CallReply;
use crate::relay::exec::{Program, is_hostile, keeper};
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;

const TIMEOUT: Duration = Duration::from_secs(600);
/// The settings of the checkout that say how a remote is reached.
const TRANSPORT: [&str; 8] = [
    "url.",
    "credential.",
    "http.",
    "ssh.",
    "protocol.",
    "core.sshcommand",
    "core.askpass",
    "core.gitproxy",
];
const REMOTE_KEYS: [&str; 7] =
    ["url", "pushurl", "proxy", "proxyauthmethod", "uploadpack", "receivepack", "vcs"];
const FIXED: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"];

pub struct Remote {
    pub name: String,
    /// As the worker's configuration has it: without credentials, and before any rewriting.
    pub written_url: String,
    /// Where it leads, without credentials.
    pub url: String,
    /// The user's git, with the checkout's settings for this remote in its environment.
    git: Program,
}

impl Remote {
    /// Reads the checkout's settings, once, so that nothing can change them during the attempt.
    pub async fn find(config: &Config, name: &str) -> Result<Self> {
        let mut git = Program::as_user(config, &["git"])?.with("GIT_TERMINAL_PROMPT", "0");
        let is_about_a_repository = |name: &str| {
            [
                "GIT_DIR",
                "GIT_WORK_TREE",
                "GIT_INDEX_FILE",
                "GIT_COMMON_DIR",
                "GIT_OBJECT_DIRECTORY",
                "GIT_NAMESPACE",
            ]
            .contains(&name)
        };
        git.environment.retain(|(name, _)| !is_about_a_repository(&name.to_string_lossy()));
        git.cwd = Some(config.checkout.clone());
        let missing = || {
            ErrorKind::NotFound
                .error(format!("the checkout has no git remote `{name}`"))
                .remedy("add it with `git remote add`, or name another with `remote` in the grant")
        };
        let mut urls = Vec::new();
        for which in ["--all", "--push"] {
            let listed =
                keeper::ask(config, &git, &["remote", "get-url", "--all", which, name]).await?;
            urls.extend(
                listed
                    .stdout
                    .lines()
                    .map(|url| without_credentials(url).to_str_lossy().into_owned()),
            );
        }
        let paths =
            urls.iter().filter_map(|url| local_path(url)).map(|path| config.checkout.join(path));
        let paths = paths.map(|path| path.canonicalize().unwrap_or(path));
        let git_dir =
            Some(config.checkout.join(".git")).filter(|dir| writable_by_worker(config, dir));
        if let Some(path) = paths.filter(|path| is_hostile(config, path)).chain(git_dir).next() {
            return Err(ErrorKind::Denied
                .error(format!("the worker could plant hooks in {}", path.display()))
                .remedy("keep that repository outside the checkout and every --write path"));
        }
        let all = settings(config, &git).await?;
        let prefix = format!("remote.{name}.");
        let written_url = all
            .iter()
            .find(|(key, _)| key.strip_prefix(&prefix) == Some("url"))
            .ok_or_else(missing)?;
        let written_url = without_credentials(written_url.1.as_bytes()).to_str_lossy().into_owned();
        // Git reads the user's own files by itself, so only the rest is passed on.
        git = git.with("GIT_CONFIG_COUNT", "0");
        let mut global = settings(config, &git.clone().with("GIT_DIR", "/dev/null"))
            .await?
            .into_iter()
            .peekable();
        let is_needed = |key: &str| {
            TRANSPORT.iter().any(|start| key.starts_with(start))
                || key.strip_prefix(&prefix).is_some_and(|key| REMOTE_KEYS.contains(&key))
        };
        let own = all
            .into_iter()
            .filter(|setting| global.next_if_eq(setting).is_none() && is_needed(&setting.0));
        for (index, (key, value)) in own.enumerate() {
            git = git
                .with(&format!("GIT_CONFIG_KEY_{index}"), key)
                .with(&format!("GIT_CONFIG_VALUE_{index}"), value)
                .with("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        Ok(Self {
            name: name.into(),
            written_url,
            url: urls.into_iter().next().ok_or_else(missing)?,
            git,
        })
    }

    /// The host and the repository's path there, unless the remote is a directory.
    pub fn forge(&self) -> Option<(&str, &str)> {
        let (host, path) = match self.url.split_once("://") {
            _ if local_path(&self.url).is_some() => return None,
            Some(("http" | "https", rest)) => rest.split_once('/')?,
            // The port of SSH is not that of the forge's web interface.
            Some((_, rest)) => rest
                .split_once('/')
                .map(|(host, path)| (host.split(':').next().unwrap_or(host), path))?,
            None => self.url.split_once(':')?,
        };
        Some((host.rsplit('@').next()?, path.trim_matches('/').trim_end_matches(".git")))
    }

    async fn run(
        &self,
        operation: &Operation,
        git: &Program,
        mirror: &Path,
        args: &[&str],
    ) -> Result<CallReply, Ending> {
        let fixed = FIXED.iter().flat_map(|setting| ["-c", setting]);
        let args = Vec::from_iter(fixed.chain(args.iter().copied()).map(String::from));
        let git = git.clone().with("GIT_DIR", mirror);
        let ran = tokio::time::timeout(TIMEOUT, operation.command(&git, &args)).await;
        ran.map_err(|_| {
            Ending::new(OperationOutcome::Unknown, "the host's git ran for over ten minutes")
        })?
    }

    /// What git said, on one line and without secrets.
    fn explain(&self, operation: &Operation, output: &CallReply) -> String {
        let rejections = output
            .stdout
            .lines()
            .filter(|line| line.starts_with(b"!"))
            .filter_map(|line| line.rsplit_str("\t").next());
        let lines =
            rejections.chain(output.stderr.lines().filter(|line| !line.starts_with(b"hint:")));
        let text = Vec::from_iter(lines.flat_map(|line| line.fields().map(without_credentials)))
            .join(&b' ');
        format!(
            "the host's git says: {}",
            operation.counted(self.git.redactor.clone()).redact(&text).unwrap_or(text).as_bstr()
        )
    }

    /// Brings `mirror` up to date. With `is_first`, it also learns the remote's default branch.
    pub async fn fetch(
        &self,
        operation: &Operation,
        mirror: &Path,
        is_first: bool,
    ) -> Result<(), Ending> {
        let flags = [
            "fetch",
            "--quiet",
            "--prune",
            "--no-tags",
            "--update-shallow",
            "--update-head-ok",
            "--no-recurse-submodules",
        ];
        let args =
            [&flags[..], &[&self.name, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]]
                .concat();
        let fetched = self.run(operation, &self.git, mirror, &args).await?;
        if fetched.status != 0 {
            return Err(Ending::failed(self.explain(operation, &fetched)));
        }
        if is_first {
            let listed = self
                .run(operation, &self.git, mirror, &["ls-remote", "--symref", &self.name, "HEAD"])
                .await?;
            if let Some(head) = listed.stdout.lines().find_map(|line| {
                line.strip_suffix(b"\tHEAD").filter(|line| line.starts_with(b"ref: refs/"))
            }) {
                std::fs::write(mirror.join("HEAD"), head).map_err(Ending::failed)?;
            }
        }
        Ok(())
    }

    /// Pushes one ref from the objects in `quarantine`. It fails if the remote's has moved since the check.
    pub async fn push(
        &self,
        operation: &Operation,
        mirror: &Path,
        quarantine: &Path,
        update: &RefUpdate,
        may_force: bool,
    ) -> Result<(), Ending> {
        let RefUpdate { name, old, new } = update;
        let (lease, refspec) = (
            format!("--force-with-lease={name}:{}", old.as_deref().unwrap_or_default()),
            format!("{}:{name}", new.as_deref().unwrap_or_default()),
        );
        let mut args = vec![
            "push",
            "--porcelain",
            "--no-verify",
            "--no-follow-tags",
            "--no-signed",
            "--recurse-submodules=no",
        ];
        args.extend(may_force.then_some(&*lease).into_iter().chain([&*self.name, &refspec]));
        let quoted = format!(
            "\"{}\"",
            quarantine.display().to_string().replace('\\', "\\\\").replace('"', "\\\"")
        );
        operation.begin();
        let pushed = self
            .run(
                operation,
                &self.git.clone().with("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted),
                mirror,
                &args,
            )
            .await?;
        operation.set_status(pushed.status.into());
        let is_rejected = pushed
            .stdout
            .lines()
            .any(|line| line.starts_with(b"!") && line.contains_str("rejected]"));
        match pushed.status {
            0 => Ok(()),
            _ if is_rejected => Err(Ending::failed(self.explain(operation, &pushed))),
            _ => Err(Ending::new(OperationOutcome::Unknown, self.explain(operation, &pushed))),
        }
    }

    pub async fn require_branch(&self, operation: &Operation, branch: &str) -> Result<(), Ending> {
        let name = format!("refs/heads/{branch}");
        let listed = self
            .run(operation, &self.git, "/dev/null".as_ref(), &["ls-remote", &self.name, &name])
            .await?;
        match listed.status {
            0 if listed
                .stdout
                .lines()
                .any(|line| line.ends_with(format!("\t{name}").as_bytes())) =>
            {
                Ok(())
            }
            0 => {
                Err(Ending::failed(format!("{} has no branch {branch}; push it first", self.name)))
            }
            _ => Err(Ending::failed(self.explain(operation, &listed))),
        }
    }
}

/// The directory that `url` names, as git reads it.
fn local_path(url: &str) -> Option<PathBuf> {
    let is_path = url.split('/').next().is_some_and(|first| !first.contains(':'));
    url.strip_prefix("file://").or(is_path.then_some(url)).map(Into::into)
}

/// Every setting that `git` reads, in order.
async fn settings(config: &Config, git: &Program) -> Result<Vec<(String, String)>> {
    let listed = keeper::ask(config, git, &["config", "--list", "-z"]).await?;
    let text = String::from_utf8_lossy(&listed.stdout);
    let settings = text
        .split_terminator('\0')
        .map(|setting| setting.split_once('\n').unwrap_or((setting, "true")));
    Ok(settings.map(|(key, value)| (key.into(), value.into())).collect())
}
