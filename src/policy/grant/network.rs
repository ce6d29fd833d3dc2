//! URLs of upstreams, and ranges of addresses.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::host::Endpoint;
use super::route::RequestPath;
use crate::base::Result;

/// An `http` or `https` origin with an optional base path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    pub tls: bool,
    pub endpoint: Endpoint,
    /// Empty, or a path with no trailing slash.
    pub base: String,
}

impl Url {
    /// This URL without its base path.
    pub fn origin(&self) -> Self {
        Self { base: String::new(), ..self.clone() }
    }

    pub fn has_origin(&self, other: &Self) -> bool {
        (self.tls, &self.endpoint) == (other.tls, &other.endpoint)
    }

    /// What follows the base path in `path`, if that is at or below it. It starts with `/`.
    pub fn below_base<'a>(&self, path: &'a str) -> Option<&'a str> {
        match path.strip_prefix(&self.base)? {
            "" => Some("/"),
            rest => rest.starts_with('/').then_some(rest),
        }
    }

    /// The value of a `Host` header.
    pub fn authority(&self) -> String {
        match (self.tls, self.endpoint.port) {
            (true, 443) | (false, 80) => self.endpoint.host.to_string(),
            _ => self.endpoint.to_string(),
        }
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (tls, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("a URL starts with https:// or http://".into()),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("a URL here holds no password, since it is recorded".into());
        }
        if rest.contains(['?', '#']) {
            return Err("a URL here has no query and no fragment".into());
        }
        let base = path.trim_end_matches('/');
        if !base.is_empty() {
            RequestPath::parse_with_encoded_slashes(base)?;
        }
        let endpoint = Endpoint::parse(authority, Some(if tls { 443 } else { 80 }))?;
        Ok(Self { tls, endpoint, base: base.into() })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", if self.tls { "https" } else { "http" }, self.authority(), self.base)
    }
}

textual!(Url, "an http or https URL, with an optional base path");

/// A range of addresses, such as `10.0.0.0/8`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(pub ipnet::IpNet);

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // ipnet takes leading zeros, which other tools read as octal.
        let is_plain = text.split('/').next().is_some_and(|first| first.parse::<IpAddr>().is_ok());
        let network = text.parse().ok().filter(|_| is_plain);
        network.map(Self).ok_or("a network is written like 10.0.0.0/8 or fd00::/8")
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

textual!(Network, "a range of addresses such as 10.0.0.0/8");
