//! Opens the listeners through which a client that ignores the proxy reaches a granted host.
//!
//! A listener gives no authority. Each connection on it is decided as one through the proxy is.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use super::active::ActiveGrant;
use super::kinds::{port, tunnel};
use super::listeners::{Bind, Listeners, PortKey};
use super::net::Stream;
use super::protocol::Handler;
use super::shared::Relay;
use super::{inspect, names};
use crate::base::sync::lock;
use crate::base::{ErrorKind, Result};
use crate::policy::GrantSpec;
use crate::policy::grant::{Endpoint, GrantKind, Host, HostRule};

/// The ports that are opened for a name whose port is not known, where each needs a listener.
const USUAL_PORTS: [u16; 3] = [22, 80, 443];

/// Whether a listener was opened. That none can be is no error, since the proxy is still there.
pub fn if_possible(opened: Result<u16>) -> Result<bool> {
    match opened {
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::LimitExceeded) => {
            tracing::debug!(error = error.one_line(), "no direct listener");
            Ok(false)
        }
        opened => opened.map(|_| true),
    }
}

/// Listens on each IPv4 address that a grant spells out, and for `localhost`.
pub async fn open_addresses(
    listeners: &mut Listeners,
    relay: &Relay,
    grant: &ActiveGrant,
) -> Result<()> {
    let origins = grant.resources.origins();
    let mut rules = Vec::from_iter(
        origins.iter().filter_map(|origin| origin.endpoint.to_string().parse().ok()),
    );
    if let GrantKind::Tunnel(tunnel) = &grant.spec.kind {
        rules.extend_from_slice(&tunnel.hosts);
    }
    for rule in &rules {
        let Some(address) = address_of(rule) else { continue };
        if !address.is_loopback() {
            let key = PortKey::Direct(Bind::Network { first: address, prefix: 32 });
            let to = move |port| Endpoint { host: Host::Address(address.into()), port };
            let handler = connecting(move |_, stream| Some(to(stream.destination()?.port())));
            if_possible(listeners.open(relay, key, handler).await)?;
            continue;
        }
        // The other ports of a loopback address stay the worker's own.
        for at in rule.ports().into_iter().flatten().map(|port| SocketAddrV4::new(address, port)) {
            if_possible(
                listeners.open(relay, PortKey::Direct(Bind::Address(at)), port::handler(at)).await,
            )?;
        }
    }
    Ok(())
}

fn address_of(rule: &HostRule) -> Option<Ipv4Addr> {
    match rule.exact_host()? {
        Host::Address(IpAddr::V4(address)) => Some(*address),
        Host::Name(name) if name == "localhost" => Some(Ipv4Addr::LOCALHOST),
        _ => None,
    }
}

/// A line for each loopback rule that gets no listener, and so does nothing for most clients.
pub fn proxy_only_rules(grants: &[GrantSpec], has_own_loopback: bool) -> Vec<String> {
    let rules = grants.iter().flat_map(|grant| match &grant.kind {
        GrantKind::Tunnel(tunnel) => &tunnel.hosts[..],
        _ => &[],
    });
    let line = |rule: &HostRule| {
        let remedy = match (has_own_loopback, rule.ports()) {
            (true, Some(_)) => return None,
            (true, None) => "name each port instead",
            (false, _) => "use another engine",
        };
        Some(format!(
            "`{rule}` works only through the proxy, which clients skip for loopback; {remedy}"
        ))
    };
    rules
        .filter(|rule| address_of(rule).is_some_and(|address| address.is_loopback()))
        .filter_map(line)
        .collect()
}

/// Gives `host` an address inside that leads to the relay.
pub async fn address_for(relay: &Relay, host: &Host) -> Result<Ipv4Addr> {
    let too_many = || {
        ErrorKind::LimitExceeded
            .error(format!("an attempt resolves at most {} names", names::MAX_NAMES))
    };
    let address = lock(&relay.names).allot(host).ok_or_else(too_many)?;
    if lock(&relay.names).is_diverted == Some(true) {
        return Ok(address);
    }
    let mut listeners = relay.listeners.lock().await;
    if lock(&relay.names).is_diverted.is_none() {
        let key = PortKey::Direct(Bind::Network { first: names::FIRST, prefix: names::PREFIX });
        let is_diverted =
            if_possible(listeners.open(relay, key, connecting(by_destination)).await)?;
        lock(&relay.names).is_diverted = Some(is_diverted);
    }
    if lock(&relay.names).is_diverted == Some(false) {
        // One port may be a server's of the worker, which must not close the others.
        let (mut is_open, mut failure) = (false, None);
        for port in ports_of(relay, host) {
            let (at, to) =
                (SocketAddrV4::new(address, port), Endpoint { host: host.clone(), port });
            let handler = connecting(move |_, _| Some(to.clone()));
            match listeners.open(relay, PortKey::Direct(Bind::Address(at)), handler).await {
                Ok(_) => is_open = true,
                Err(error) => failure = Some(error),
            }
        }
        return failure.filter(|_| !is_open).map_or(Ok(address), Err);
    }
    Ok(address)
}

fn by_destination(relay: &Relay, stream: &Stream) -> Option<Endpoint> {
    let SocketAddr::V4(to) = stream.destination()? else { return None };
    Some(Endpoint { host: lock(&relay.names).host_at(*to.ip())?.clone(), port: to.port() })
}

/// The ports on which the worker may want `host`.
fn ports_of(relay: &Relay, host: &Host) -> Vec<u16> {
    let mut ports = Vec::from_iter(relay.config.ask.iter().flat_map(|_| USUAL_PORTS));
    let origins = inspect::origins(relay).into_iter().map(|(origin, _)| origin.endpoint);
    ports.extend(origins.filter(|at| at.host == *host).map(|at| at.port));
    for (_, rule) in tunnel::rules(&relay.state()).filter(|(_, rule)| rule.covers_host(host)) {
        ports.extend(rule.ports().unwrap_or(USUAL_PORTS.into()));
    }
    ports
}

/// Serves connections as tunnels to the endpoint that `destination` gives.
fn connecting(
    destination: impl Fn(&Relay, &Stream) -> Option<Endpoint> + Send + Sync + 'static,
) -> Handler {
    Box::new(move |relay, stream, permit| {
        let to = destination(&relay, &stream);
        Box::pin(async move {
            if let Some(to) = to {
                tunnel::connect(relay, to, stream, permit).await;
            }
        })
    })
}
