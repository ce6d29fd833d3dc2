//! The grant through which an agent reaches its model, with the key kept on the host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::settings::Variables;
use crate::base::{Error, ErrorKind, Result};
use crate::policy::grant::HostHeader;
use crate::policy::grant::{Credential, GrantKind, GrantSpec, HttpGrant, MODEL_GRANT, Url};

/// The headers in which an agent may send its dummy key. They are dropped.
const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "x-goog-api-key"];

pub const URL_VARIABLE: &str = "IMMURE_MODEL_URL";

/// One model service, and how to point the agent at it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    url: Url,
    /// The host's variable that replaces `url` where it is set.
    pub url_from: Option<String>,
    /// What the agent expects a base URL to end with, such as `/v1`.
    #[serde(default)]
    pub path: String,
    /// Routes below `path`.
    allow: Vec<String>,
    /// The first that the host has is used. None at all: the service needs no key.
    #[serde(default)]
    keys: Vec<Credential>,
    /// Further headers that the host adds, where their variables are set.
    #[serde(default)]
    headers: Vec<HostHeader>,
    #[serde(default)]
    private: bool,
    /// Whether it is used under `--login`, and only then.
    #[serde(default)]
    pub login: bool,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub home: toml::Table,
}

impl Model {
    pub fn check(&self) -> Result<()> {
        let keys = self.keys.iter().cloned().map(Some);
        keys.chain([None]).try_for_each(|key| self.grant_at(self.url.clone(), key, false).map(drop))
    }

    fn key(&self, variables: Variables) -> Option<&Credential> {
        self.keys.iter().find(|key| key.env.as_ref().is_none_or(|name| variables(name).is_some()))
    }

    pub fn is_usable(&self, variables: Variables) -> bool {
        self.keys.is_empty() || self.key(variables).is_some()
    }

    /// The grant, and the path that follows its loopback URL inside.
    pub fn grant(
        &self,
        variables: Variables,
        moved: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Result<(GrantSpec, &str)> {
        let mut key = self.key(variables).cloned();
        if let Some(file) = key.as_mut().and_then(|key| key.file.as_mut()) {
            *file = moved(file).unwrap_or(file.clone());
        }
        let own = self.url_from.as_ref().and_then(|name| Some((name, variables(name)?)));
        let Some((name, url)) = own else { return self.grant_at(self.url.clone(), key, false) };
        let url = url.to_string_lossy().trim().parse().map_err(|cause: String| {
            ErrorKind::InvalidInput
                .error(format!("cannot use {name} as the model's address"))
                .because(cause)
                .remedy(format!("correct it, or unset it to use {}", self.url))
        })?;
        // The user chose this host, and a company's gateway often has a private address.
        self.grant_at(url, key, true)
    }

    fn grant_at(
        &self,
        mut url: Url,
        credential: Option<Credential>,
        chosen: bool,
    ) -> Result<(GrantSpec, &str)> {
        let path = match url.base.strip_suffix(&self.path) {
            Some(rest) => {
                url.base.truncate(rest.len());
                &self.path
            }
            None if url.base.is_empty() => &self.path,
            // A gateway's own path stands in for the usual one.
            None => "",
        };
        let allow = self.allow.iter().map(|route| {
            (route.replacen(" /", &format!(" {path}/"), 1).parse()).map_err(|cause: String| {
                ErrorKind::InvalidInput.error(format!("`{route}` is no route")).because(cause)
            })
        });
        let http = HttpGrant {
            url_env: Some(URL_VARIABLE.into()),
            credential,
            headers: self.headers.clone(),
            strip: KEY_HEADERS.map(str::to_owned).into(),
            private: self.private || chosen,
            ..HttpGrant::new(url, allow.collect::<Result<_>>()?)
        };
        let grant = GrantSpec::new(MODEL_GRANT, GrantKind::Http(http));
        grant.validate().map(|()| (grant, path))
    }
}

pub fn missing_key(agent: &str, models: &[Model], login: Option<&str>) -> Error {
    let keys = models.iter().flat_map(|model| &model.keys);
    let names: Vec<&str> = keys.filter_map(|key| key.env.as_deref()).collect();
    let usual = names.iter().find(|name| name.ends_with("_API_KEY")).or(names.first());
    let advice = login.map(|login| format!("; with a subscription, {}", login.trim()));
    let subscription = match models.iter().any(|model| model.login) {
        true => "with a subscription, give --login; your login stays on the host".into(),
        false => format!("a stored login never comes in{}", advice.unwrap_or_default()),
    };
    ErrorKind::NotFound
        .error(format!("there is no key for the model of {agent}"))
        .because(format!("none of these is set: {}", names.join(", ")))
        .remedy(format!(
            "export {}=... and run again; the key stays on the host\n{subscription}",
            usual.unwrap_or(&"KEY")
        ))
}
