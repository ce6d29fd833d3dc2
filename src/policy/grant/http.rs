//! `http` grants: requests to one upstream, with a secret added on the host.

use hyper::header::HeaderValue;

use super::credential::Credential;
use super::credential::HostHeader;
use super::network::Url;
use super::route::Route;
use super::table::GrantTable;
use super::terms::{self, Terms, check_header, check_variable};
use crate::base::Result;

#[derive(Debug, Clone, PartialEq)]
pub struct HttpGrant {
    /// The origin, and a base path that is put before the worker's path.
    pub url: Url,
    pub url_env: Option<String>,
    /// Matched against the path that the worker sent, without the base path.
    pub allow: Vec<Route>,
    pub credential: Option<Credential>,
    pub headers: Vec<HostHeader>,
    /// Further headers of the worker to drop.
    pub strip: Vec<String>,
    pub private: bool,
}

fn check_credential(credential: &Credential) -> Result<(), String> {
    check_header(&credential.header)?;
    HeaderValue::from_str(&credential.prefix).map_err(|_| "`prefix` cannot stand in a header")?;
    match (&credential.env, &credential.file, &credential.command) {
        (Some(name), None, None) => check_variable(name),
        (None, Some(path), None) if path.is_absolute() || path.starts_with("~") => Ok(()),
        (None, Some(_), None) => Err("a credential's `file` starts with `/` or `~/`".into()),
        (None, None, Some(argv)) if !argv.is_empty() => Ok(()),
        _ => Err("a credential has exactly one of `env`, `file` and `command`".into()),
    }
}

impl Terms for HttpGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        Ok(Self {
            url: table.url.take().ok_or("`url` is missing")?,
            url_env: table.url_env.take(),
            allow: table.allow.take().ok_or("`allow` is missing; [\"* /**\"] allows all")?,
            credential: table.credential.take(),
            headers: table.headers.take().unwrap_or_default(),
            strip: table.strip.take().unwrap_or_default(),
            private: table.private.take().unwrap_or_default(),
        })
    }

    fn put(&self, table: &mut GrantTable) {
        let Self { url, url_env, allow, credential, headers, strip, private } = self.clone();
        (table.url, table.url_env, table.allow) = (Some(url), url_env, Some(allow));
        (table.credential, table.private) = (credential, private.then_some(true));
        table.headers = Some(headers).filter(|headers| !headers.is_empty());
        table.strip = Some(strip).filter(|names| !names.is_empty());
    }

    fn check(&self) -> Result<(), String> {
        self.url_env.iter().try_for_each(|name| check_variable(name))?;
        self.strip.iter().try_for_each(|name| check_header(name))?;
        for HostHeader { env, header } in &self.headers {
            check_variable(env)?;
            header.iter().try_for_each(|name| check_header(name))?;
        }
        self.credential.iter().try_for_each(check_credential)
    }

    fn scope(&self) -> String {
        format!("{} at {}", terms::list(&self.allow), self.url)
    }

    fn claim(&self) -> Option<String> {
        self.url_env.as_ref().map(|name| format!("the variable {name}"))
    }

    fn variables(&self) -> Vec<&String> {
        let credential = self.credential.iter().flat_map(|credential| &credential.env);
        credential.chain(self.headers.iter().map(|header| &header.env)).collect()
    }

    fn url_variable(&self) -> Option<&str> {
        self.url_env.as_deref()
    }
}
