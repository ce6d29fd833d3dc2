//! Host names, parsed once: the value that a rule matched is the value that is dialled.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

/// The host name of every sandbox.
pub const HOSTNAME: &str = "immure";

/// A host in its one canonical form.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    /// Lower-case ASCII labels with no trailing dot, which no resolver reads as a number.
    Name(String),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let address: Ipv6Addr = inner.parse().map_err(|_| "the IPv6 address is malformed")?;
            return Ok(Self::Address(address.to_canonical()));
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if !name.is_ascii() {
            return Err("a host name is ASCII; write an international one as xn--".into());
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err("a host name is letters, digits, `-` and `_` between dots".into());
        }
        // The C library reads 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let numeric = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        if numeric {
            return Err("an IPv4 address is four decimal numbers with no leading zero".into());
        }
        Ok(Self::Name(name))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// A host and a port.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, String> {
        let (host, port) = split_port(text);
        let port = port.map(parse_port).transpose()?.or(default_port);
        Ok(Self { host: host.parse()?, port: port.ok_or("the port is missing")? })
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, None)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

textual!(Endpoint, "HOST:PORT");

/// `example.com`, `*.example.com` or `*`, then `:PORT`, `:*` or nothing for ports 80 and 443.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostRule {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    Exactly(Host),
    /// Every name below this one, at any depth, but not the name itself.
    Below(String),
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ports {
    Web,
    Exactly(u16),
    Any,
}

impl HostRule {
    pub fn covers_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Exactly(exact), _) => exact == host,
            (Hosts::Below(parent), Host::Name(name)) => {
                name.strip_suffix(parent.as_str()).is_some_and(|head| head.ends_with('.'))
            }
            (Hosts::Below(_), Host::Address(_)) => false,
            (Hosts::Any, _) => true,
        }
    }

    pub fn covers(&self, endpoint: &Endpoint) -> bool {
        self.covers_host(&endpoint.host)
            && match self.ports {
                Ports::Web => matches!(endpoint.port, 80 | 443),
                Ports::Exactly(port) => port == endpoint.port,
                Ports::Any => true,
            }
    }

    /// The host, if the rule spells it out.
    pub fn exact_host(&self) -> Option<&Host> {
        if let Hosts::Exactly(host) = &self.hosts { Some(host) } else { None }
    }

    /// The ports, unless the rule covers all.
    pub fn ports(&self) -> Option<Vec<u16>> {
        match self.ports {
            Ports::Web => Some(vec![80, 443]),
            Ports::Exactly(port) => Some(vec![port]),
            Ports::Any => None,
        }
    }

    /// Whether the rule spells out its host, with no wildcard.
    pub fn is_exact(&self) -> bool {
        matches!(self.hosts, Hosts::Exactly(_))
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('/') {
            return Err("a host has no scheme and no path".into());
        }
        let (host, port) = split_port(text);
        let ports = match port {
            None => Ports::Web,
            Some("*") => Ports::Any,
            Some(port) => Ports::Exactly(parse_port(port)?),
        };
        let hosts = match host.strip_prefix("*.").map(str::parse).transpose()? {
            Some(Host::Name(parent)) => Hosts::Below(parent),
            Some(Host::Address(_)) => return Err("an address has no names below it".into()),
            None if host == "*" => Hosts::Any,
            None => Hosts::Exactly(host.parse()?),
        };
        Ok(Self { hosts, ports })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Exactly(host) => write!(f, "{host}")?,
            Hosts::Below(parent) => write!(f, "*.{parent}")?,
            Hosts::Any => f.write_str("*")?,
        }
        match self.ports {
            Ports::Web => Ok(()),
            Ports::Exactly(port) => write!(f, ":{port}"),
            Ports::Any => f.write_str(":*"),
        }
    }
}

textual!(HostRule, "HOST, *.HOST or *, then :PORT, :* or nothing for ports 80 and 443");

fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    }
}

fn parse_port(text: &str) -> Result<u16, String> {
    (text.parse().ok())
        .filter(|port| *port != 0 && text.bytes().all(|byte| byte.is_ascii_digit()))
        .ok_or_else(|| "a port is a number from 1 to 65535".into())
}
