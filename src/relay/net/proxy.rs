//! The upstream proxy: the one that the policy names, or else that of the host's environment.

use std::net::IpAddr;

use base64::Engine;
use ipnet::IpNet;

use crate::base::{Context, Result};
use crate::policy::RelaySettings;
use crate::policy::grant::{Endpoint, Host, HostRule, Url};
use crate::relay::config::Variables;

pub struct UpstreamProxy {
    pub url: Url,
    /// The value of `Proxy-Authorization`.
    pub login: Option<String>,
    /// Whether it comes from the environment, and so was not chosen with immure in mind.
    pub is_ambient: bool,
    /// What the host's `NO_PROXY` exempts.
    exempt_hosts: Vec<HostRule>,
    exempt_networks: Vec<IpNet>,
}

impl UpstreamProxy {
    pub fn choose(settings: &RelaySettings, context: &Context) -> Result<Option<Self>> {
        let login = settings
            .proxy_auth_env
            .as_ref()
            .map(|name| Variables::default().require(name, context));
        let login = login.transpose()?;
        let mut proxy = match (&settings.proxy, variable(context, "HTTPS_PROXY").map(parse)) {
            (Some(url), _) => Self::at(url.clone()),
            (None, Some(Ok(proxy))) => {
                proxy.exempting(variable(context, "NO_PROXY").unwrap_or_default())
            }
            (None, _) => return Ok(None),
        };
        proxy.login = login.map(|login| basic(login.as_bytes())).or(proxy.login);
        Ok(Some(proxy))
    }

    fn at(url: Url) -> Self {
        Self {
            url,
            login: None,
            is_ambient: false,
            exempt_hosts: Vec::new(),
            exempt_networks: Vec::new(),
        }
    }

    /// Reads `NO_PROXY` as most clients do: a name stands for the names below it too.
    fn exempting(mut self, list: &str) -> Self {
        for entry in list.split([',', ' ']) {
            if let Ok(network) = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from))
            {
                self.exempt_networks.push(network);
                continue;
            }
            let name = entry.trim_start_matches("*.").trim_start_matches('.');
            let ports = if name.contains(':') && !name.ends_with(']') { "" } else { ":*" };
            let rules = [format!("{name}{ports}"), format!("*.{name}{ports}")];
            self.exempt_hosts.extend(rules.iter().filter_map(|rule| rule.parse().ok()));
        }
        self
    }

    pub fn exempts(&self, to: &Endpoint) -> bool {
        self.exempt_hosts.iter().any(|rule| rule.covers(to))
            || matches!(to.host, Host::Address(address) if self.exempt_networks.iter().any(|network| network.contains(&address)))
    }
}

/// Says why the host's `HTTPS_PROXY` is not used, if it would be and cannot. It does not quote the
/// value, which may hold a password.
pub fn unusable_proxy(settings: &RelaySettings, context: &Context) -> Option<String> {
    let why =
        parse(variable(context, "HTTPS_PROXY").filter(|_| settings.proxy.is_none())?).err()?;
    Some(format!(
        "hosts are dialled directly, since HTTPS_PROXY cannot be used ({why}); set [relay] proxy"
    ))
}

/// The lower-case spelling wins, as in curl.
fn variable<'a>(context: &'a Context, name: &str) -> Option<&'a str> {
    context.non_empty(&name.to_ascii_lowercase()).or(context.non_empty(name))?.to_str()
}

fn parse(text: &str) -> Result<UpstreamProxy, String> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
    let (login, address) =
        rest.rsplit_once('@').map_or((None, rest), |(login, address)| (Some(login), address));
    Ok(UpstreamProxy {
        login: login
            .map(|login| basic(&Vec::from_iter(percent_encoding::percent_decode_str(login)))),
        is_ambient: true,
        ..UpstreamProxy::at(format!("{scheme}://{address}").parse()?)
    })
}

fn basic(login: &[u8]) -> String {
    format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_read_with_or_without_a_scheme_and_a_login() {
        let proxy = parse("me:p%40ss@proxy.test:3128/").unwrap();
        assert_eq!(
            (proxy.url.to_string(), proxy.login),
            ("http://proxy.test:3128".into(), Some(basic(b"me:p@ss")))
        );
        assert_eq!(parse("https://proxy.test").unwrap().login, None);
        assert!(parse("socks5://proxy.test:1080").is_err());
    }

    #[test]
    fn no_proxy_exempts_names_below_it_ports_and_networks() {
        let proxy = parse("proxy.test")
            .unwrap()
            .exempting("a.test, .b.test,*.c.test,d.test:8443,10.0.0.0/8,::1,,bad/x");
        let exempts = |to: &str| proxy.exempts(&to.parse().unwrap());
        for to in [
            "a.test:22",
            "x.a.test:443",
            "b.test:443",
            "x.y.c.test:1",
            "d.test:8443",
            "10.1.2.3:80",
            "[::1]:80",
        ] {
            assert!(exempts(to), "{to}");
        }
        for to in ["xa.test:443", "d.test:443", "11.0.0.1:80", "test:443"] {
            assert!(!exempts(to), "{to}");
        }
        assert!(
            parse("proxy.test").unwrap().exempting("*").exempts(&"any.test:22".parse().unwrap())
        );
    }
}
