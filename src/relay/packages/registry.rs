//! A registry with its login, and what every ecosystem needs to find its own.
//!
//! The user's tools are asked in an empty directory, so no setting of the checkout's counts.

use std::path::{Path, PathBuf};

use base64::Engine;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};

use super::shape;
use crate::base::text::without_credentials;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::policy::grant::{Ecosystem, Url};
use crate::relay::config::Config;
use crate::relay::exec::{Program, is_hostile, keeper};

pub struct Registry {
    pub ecosystem: Ecosystem,
    pub url: Url,
    /// Its login. Each value is marked as sensitive.
    pub headers: HeaderMap,
    /// The npm scopes that the user has assigned to it, such as `@corp`.
    pub scopes: Vec<String>,
}

#[derive(Default)]
pub struct Setup {
    pub registries: Vec<Registry>,
    /// The worker's settings, relative to the home. They hold no secret.
    pub home_files: Vec<(PathBuf, Vec<u8>)>,
}

impl Setup {
    /// Adds the registry at `url`, whose login is `authorization` or else in the URL. Returns the
    /// URL without that. What is no HTTP URL, such as a directory, is only returned.
    pub(super) fn add(
        &mut self,
        ecosystem: Ecosystem,
        url: &str,
        authorization: Option<String>,
    ) -> Result<String> {
        let shown = String::from_utf8_lossy(&without_credentials(url.as_bytes())).into_owned();
        let Some((_, rest)) =
            url.split_once("://").filter(|(scheme, _)| matches!(*scheme, "http" | "https"))
        else {
            return Ok(shown);
        };
        let invalid = |why: String| {
            ErrorKind::InvalidInput
                .error(format!("cannot use the registry {shown}"))
                .because(why)
                .remedy(format!("correct it in your settings for {ecosystem}"))
        };
        let in_url = rest.split('/').next().and_then(|authority| authority.rsplit_once('@')).map(
            |(login, _)| {
                let (user, password) = login.split_once(':').unwrap_or((login, ""));
                let [user, password] = [user, password]
                    .map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy());
                basic(&user, &password)
            },
        );
        // A URL with a user alone has its password elsewhere, unless that user is a token.
        let has_password = rest.split('/').next().is_some_and(|authority| {
            authority.split('@').next().is_some_and(|login| login.contains(':'))
        });
        let login = if has_password { in_url.or(authorization) } else { authorization.or(in_url) };
        let url: Url = shown.parse().map_err(invalid)?;
        let at = self
            .registries
            .iter()
            .position(|known| known.ecosystem == ecosystem && known.url == url)
            .unwrap_or_else(|| {
                self.registries.push(Registry {
                    ecosystem,
                    url,
                    headers: HeaderMap::new(),
                    scopes: Vec::new(),
                });
                self.registries.len() - 1
            });
        if let Some(login) = login {
            let mut value = HeaderValue::try_from(login.trim())
                .map_err(|_| invalid("its token cannot stand in a header".into()))?;
            value.set_sensitive(true);
            self.registries[at].headers.entry(AUTHORIZATION).or_insert(value);
        }
        Ok(shown)
    }

    /// The registry that [`Self::add`] returned `url` for.
    pub(super) fn find(&mut self, ecosystem: Ecosystem, url: &str) -> Option<&mut Registry> {
        self.registries
            .iter_mut()
            .find(|known| known.ecosystem == ecosystem && url.parse().as_ref() == Ok(&known.url))
    }

    /// The indexes that might list the file at `path` of `origin`, each with its registry's number.
    /// The name of a private package is not sent to a registry that it does not belong to.
    pub fn indexes_for(&self, origin: &Url, path: &str) -> Vec<(usize, String)> {
        let mut found = Vec::new();
        for (number, registry) in self.registries.iter().enumerate() {
            let Some(index) = shape::index_for(registry.ecosystem, path) else { continue };
            let is_in = |other: &Registry| {
                other.scopes.iter().any(|scope| index.starts_with(&format!("/{scope}%2f")))
            };
            if is_in(registry) || !self.registries.iter().any(is_in) {
                let guesses = registry
                    .scopes
                    .iter()
                    .filter(|_| !index.starts_with("/@"))
                    .map(|scope| format!("/{scope}%2f{}", &index[1..]));
                found.extend(guesses.chain([index.clone()]).map(|index| (number, index)));
            }
        }
        let is_there =
            |(number, _): &(usize, String)| self.registries[*number].url.has_origin(origin);
        if found.iter().any(is_there) {
            found.retain(is_there);
        }
        found
    }

    pub(super) fn write(&mut self, path: impl Into<PathBuf>, text: String) {
        self.home_files.push((path.into(), text.into()));
    }
}

pub(super) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}")))
}

pub(super) fn variable(config: &Config, name: &str) -> Option<String> {
    Some(config.context.non_empty(name)?.to_string_lossy().into())
}

/// Runs one of the user's tools. Returns its standard output, and then its standard error.
pub(super) async fn ask(
    config: &Config,
    argv: &[&str],
    variables: &[(&str, &str)],
) -> Result<(String, String)> {
    let program = variables
        .iter()
        .fold(Program::as_user(config, argv)?, |program, (name, value)| program.with(name, value));
    let output = keeper::ask(config, &program, &argv[1..]).await?;
    Ok((
        String::from_utf8_lossy(&output.stdout).into(),
        String::from_utf8_lossy(&output.stderr).into(),
    ))
}

/// The first group of `pattern` in what `tool` printed.
pub(super) fn found_in(tool: &str, text: &str, pattern: &str) -> Result<String> {
    let found = regex::Regex::new(pattern)
        .context("invalid pattern")?
        .captures(text)
        .map(|found| found[1].to_owned());
    found.ok_or_else(|| unclear(tool))
}

/// The tool's output is not quoted, since it may hold a token.
pub(super) fn unclear(tool: &str) -> crate::base::Error {
    ErrorKind::Unsupported
        .error(format!("`{tool}` did not name its registry"))
        .remedy("run it yourself to see what it says")
}

/// A settings file of the user's. It is empty if there is none.
pub(super) fn read(config: &Config, path: &Path) -> Result<String> {
    match std::fs::read(path) {
        Err(error)
            if matches!(
                error.kind(),
                std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(String::new())
        }
        Ok(_)
            if is_hostile(config, path)
                && !config.context.home()?.starts_with(&config.checkout) =>
        {
            Err(ErrorKind::Denied
                .error(format!("the worker can change {}", path.display()))
                .remedy("keep your settings outside the checkout and every --write path"))
        }
        bytes => Ok(encoding_rs::UTF_8
            .decode(&bytes.with_context(|| format!("cannot read {}", path.display()))?)
            .0
            .into()),
    }
}

pub(super) fn read_toml(config: &Config, path: &Path) -> Result<toml::Table> {
    read(config, path)?.parse().map_err(|error: toml::de::Error| {
        ErrorKind::InvalidInput
            .error(format!("{} is not TOML", path.display()))
            .because(error.message())
    })
}

/// The login that the user's `.netrc` has for the host of `url`.
pub(super) fn netrc(config: &Config, url: &str) -> Result<Option<String>> {
    let Ok(url) = String::from_utf8_lossy(&without_credentials(url.as_bytes())).parse::<Url>()
    else {
        return Ok(None);
    };
    let text = read(
        config,
        &config.context.path("NETRC").unwrap_or(config.context.home()?.join(".netrc")),
    )?;
    let word = regex::Regex::new(r#""[^"]*"|\S+"#).context("invalid pattern")?;
    let words = Vec::from_iter(
        text.lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .flat_map(|line| word.find_iter(line))
            .map(|found| found.as_str()),
    );
    let is_for_url = |entry: &&[&str]| {
        entry.first().is_some_and(|name| {
            [url.endpoint.host.to_string(), url.authority()].iter().any(|host| host == name)
        })
    };
    let Some(entry) = words.split(|word| matches!(*word, "machine" | "default")).find(is_for_url)
    else {
        return Ok(None);
    };
    let value = |key| {
        entry[1..]
            .chunks(2)
            .find(|pair| pair[0] == key)
            .and_then(|pair| pair.get(1))
            .map(|value| value.trim_matches('"'))
    };
    Ok(value("password").map(|password| basic(value("login").unwrap_or_default(), password)))
}

/// Replaces each match of `pattern` by the environment variable that its first group names.
pub(super) fn expand(config: &Config, text: &str, pattern: &regex::Regex) -> String {
    pattern
        .replace_all(text, |found: &regex::Captures| {
            variable(config, &found[1]).unwrap_or_default()
        })
        .into()
}
