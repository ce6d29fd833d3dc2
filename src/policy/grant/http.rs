//! `http` grants: requests to one upstream, with a secret added on the host.

use super::choices::Graphql;
use super::credential::{Credential, HostHeader};
use super::names::{check_header, check_variable, is_identifier};
use super::network::Url;
use super::route::{RequestPath, Route};
use super::table::GrantTable;
use super::terms::{self, Terms};
use crate::base::{Budget, Result};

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
    pub encoded_slashes: bool,
    pub placeholder_env: Option<String>,
    pub graphql: Option<Graphql>,
    pub budget: Option<Budget>,
}

impl HttpGrant {
    /// A grant for `allow` at `url`, with no other key.
    pub fn new(url: Url, allow: Vec<Route>) -> Self {
        Self {
            url,
            url_env: None,
            allow,
            credential: None,
            headers: Vec::new(),
            strip: Vec::new(),
            private: false,
            encoded_slashes: false,
            placeholder_env: None,
            graphql: None,
            budget: None,
        }
    }
}

impl Terms for HttpGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        Ok(Self {
            url: table.url.take().ok_or("`url` is missing")?,
            url_env: table.url_env.take(),
            allow: table
                .allow
                .take()
                .or(table.graphql.as_ref().map(|_| Vec::new()))
                .ok_or("`allow` is missing; [\"* /**\"] allows all")?,
            credential: table.credential.take(),
            headers: table.headers.take().unwrap_or_default(),
            strip: table.strip.take().unwrap_or_default(),
            private: table.private.take().unwrap_or_default(),
            encoded_slashes: table.encoded_slashes.take().unwrap_or_default(),
            placeholder_env: table.placeholder_env.take(),
            graphql: table.graphql.take(),
            budget: table.budget.take(),
        })
    }

    fn put(&self, table: &mut GrantTable) {
        let Self {
            url,
            url_env,
            allow,
            credential,
            headers,
            strip,
            private,
            encoded_slashes,
            placeholder_env,
            graphql,
            budget,
        } = self.clone();
        (table.placeholder_env, table.graphql, table.budget) = (placeholder_env, graphql, budget);
        table.encoded_slashes = encoded_slashes.then_some(true);
        (table.url, table.url_env, table.allow) = (Some(url), url_env, Some(allow));
        (table.credential, table.private) = (credential, private.then_some(true));
        table.headers = Some(headers).filter(|headers| !headers.is_empty());
        table.strip = Some(strip).filter(|names| !names.is_empty());
    }

    fn check(&self) -> Result<(), String> {
        self.url_env
            .iter()
            .chain(&self.placeholder_env)
            .try_for_each(|name| check_variable(name))?;
        if self.placeholder_env.is_some() && self.credential.is_none() {
            return Err("`placeholder_env` needs a `credential` to stand in for".into());
        }
        if !self.encoded_slashes && self.allow.iter().any(Route::has_encoded_slash) {
            return Err("a rule has an encoded slash, which needs `encoded_slashes = true`".into());
        }
        if let Some(Graphql { path, mutations }) = &self.graphql {
            RequestPath::parse(path)?;
            if let Some(name) = mutations.iter().find(|name| !is_identifier(name)) {
                return Err(format!("`{name}` is not the name of a mutation"));
            }
        }
        self.strip.iter().try_for_each(|name| check_header(name))?;
        for HostHeader { env, header } in &self.headers {
            check_variable(env)?;
            header.iter().try_for_each(|name| check_header(name))?;
        }
        self.credential.iter().try_for_each(Credential::check)
    }

    fn scope(&self) -> String {
        let graphql = self.graphql.iter().map(|Graphql { path, mutations }| match &mutations[..] {
            [] => format!("GraphQL queries to {path}"),
            named => format!("GraphQL queries and the mutations {} to {path}", named.join(" ")),
        });
        let rules: Vec<_> = self.allow.iter().map(ToString::to_string).chain(graphql).collect();
        format!("{} at {}", terms::list(&rules), self.url)
    }

    fn claim(&self) -> Option<String> {
        self.url_env.as_ref().map(|name| format!("the variable {name}"))
    }

    fn variables(&self) -> Vec<&String> {
        let credential = self.credential.iter().flat_map(|credential| &credential.env);
        credential.chain(self.headers.iter().map(|header| &header.env)).collect()
    }

    fn url_variable(&self) -> Option<String> {
        self.url_env.clone()
    }

    fn budget(&self) -> Option<Budget> {
        self.budget
    }

    fn needs_inspection(&self) -> bool {
        self.url.tls
    }
}
