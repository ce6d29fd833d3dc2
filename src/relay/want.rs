//! An operation that a worker asks for, and how each grant fits it.

use std::collections::BTreeMap;

use super::authority::Fit;
use super::held::Held;
use super::net::Reach;
use crate::policy::grant::{Endpoint, GrantKind, Host, RequestPath};
use crate::text::{escape, shell_word};

#[derive(Clone, Copy)]
pub enum Want<'a> {
    Http {
        grant: &'a str,
        method: &'a str,
        path: &'a str,
        query: &'a str,
    },
    Tunnel {
        to: &'a Endpoint,
        method: &'a str,
        path: &'a str,
    },
    /// A request to the proxy that names no host which could be dialled.
    Nowhere {
        method: &'a str,
        target: &'a str,
    },
    Port {
        listen: u16,
    },
    Exec {
        grant: &'a str,
        values: &'a BTreeMap<String, String>,
        key: Option<&'a str>,
    },
}

impl Want<'_> {
    pub fn fit(self, held: &Held) -> Fit {
        let verdict = match (self, &held.spec.kind) {
            (Self::Http { grant, method, path, query }, GrantKind::Http(http))
                if grant == held.id() =>
            {
                if query.split(['?', '&', ';']).any(overrides_method) {
                    return Fit::Mismatch("its query names another method".into());
                }
                RequestPath::parse(path).and_then(|path| {
                    (http.allow.iter().any(|route| route.matches(method, &path)).then_some(0))
                        .ok_or_else(|| format!("it allows {}", held.spec.scope()))
                })
            }
            (Self::Tunnel { to, .. }, GrantKind::Tunnel(tunnel))
                if tunnel.hosts.iter().any(|rule| rule.covers_host(&to.host)) =>
            {
                (tunnel.hosts.iter().filter(|rule| rule.covers(to)))
                    .map(|rule| 2 * u8::from(tunnel.private) + u8::from(rule.is_exact()))
                    .max()
                    .ok_or_else(|| format!("it does not cover port {}", to.port))
            }
            (Self::Port { listen }, GrantKind::Port(port)) if listen == port.listen => Ok(0),
            (Self::Exec { grant, values, .. }, kind) if grant == held.id() => match kind {
                GrantKind::Exec(exec) => exec.fill(&held.patterns, values).map(|_| 0),
                _ => Err("it is not an exec grant".into()),
            },
            _ => return Fit::Unrelated,
        };
        verdict.map_or_else(Fit::Mismatch, |reach| Fit::Fits { reach })
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Http { .. } => "http",
            Self::Tunnel { .. } | Self::Nowhere { .. } => "tunnel",
            Self::Port { .. } => "port",
            Self::Exec { .. } => "exec",
        }
    }

    /// One bounded, escaped line. A query is left out, since it often holds a token.
    pub fn describe(self) -> String {
        bounded(&match self {
            Self::Http { method, path, .. } | Self::Nowhere { method, target: path } => {
                format!("{method} {path}")
            }
            Self::Tunnel { to, method, path } => format!("{method} {to}{path}"),
            Self::Port { listen } => format!("connect to port {listen}"),
            Self::Exec { grant, values, .. } => {
                let values =
                    values.iter().map(|(name, value)| shell_word(format!("{name}={value}")));
                values.fold(format!("call {}", shell_word(grant)), |line, word| line + " " + &word)
            }
        })
    }

    /// The flag of `run` and `grant` that would allow it. A metadata address is never proposed.
    pub fn flag(self) -> Option<String> {
        match self {
            Self::Tunnel { to, .. } => match to.host {
                Host::Address(address) if Reach::needed_for(address) == Reach::Any => None,
                _ => Some(allow_flag(to)),
            },
            _ => None,
        }
    }
}

/// Several web frameworks take `?_method=DELETE` for the method.
fn overrides_method(pair: &str) -> bool {
    let name = pair.split('=').next().unwrap_or_default();
    let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
    ["_method", "$httpMethod"].iter().any(|known| known.eq_ignore_ascii_case(&name))
}

pub fn allow_flag(to: &Endpoint) -> String {
    let rule = if matches!(to.port, 80 | 443) { to.host.to_string() } else { to.to_string() };
    format!("--allow {}", shell_word(rule))
}

/// Text that a worker or an upstream had a hand in, made fit for a receipt.
pub fn bounded(text: &str) -> String {
    const LONGEST: usize = 512;
    let mut shown = escape(&text[..text.floor_char_boundary(2 * LONGEST)]);
    if shown.len() > LONGEST {
        shown.truncate(shown.floor_char_boundary(LONGEST));
        shown.push_str("...");
    }
    shown
}
