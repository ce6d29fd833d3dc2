//! `tunnel` grants, which are reached through the HTTP proxy or directly.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use async_trait::async_trait;
use hyper::{Method, Response};

use crate::base::Result;
use crate::policy::grant::{Endpoint, GrantKind, HOSTNAME, Host, HostRule, TunnelGrant, Url};
use crate::relay::access::{AccessRequest, Unroutable, allow_flag};
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::RuleMatch;
use crate::relay::config::{Config, Variables};
use crate::relay::http::exchange::Exchange;
use crate::relay::http::headers;
use crate::relay::http::pool::Pool;
use crate::relay::inspect;
use crate::relay::listeners::ConnectionPermit;
use crate::relay::net::{HelloCheck, Reach, Stream, is_localhost};
use crate::relay::operation::Operation;
use crate::relay::protocol::Protocol;
use crate::relay::receipts::{Ending, SIDE_TRAFFIC};
use crate::relay::shared::Relay;
use crate::relay::state::State;

impl Resources for Pool {
    fn close(&self) {
        Pool::close(self);
    }
}

#[async_trait]
impl Protocol for TunnelGrant {
    async fn prepare(&self, _: &Config, _: &Variables) -> Result<Box<dyn Resources>> {
        Ok(Box::new(Pool::default()))
    }

    fn usage(&self, _: &str, _: u16) -> String {
        "connect to it as usual".into()
    }
}

/// Serves one connection to the proxy.
pub async fn serve(relay: Relay, stream: Stream, permit: ConnectionPermit) {
    crate::relay::http::serve_http1(relay, stream, permit, handle).await;
}

async fn handle(mut exchange: Exchange) {
    let (relay, method, uri) =
        (exchange.relay.clone(), exchange.head.method.clone(), exchange.head.uri.clone());
    let Some(url) = destination(&method, &uri) else {
        return refuse(exchange, format!("{method} {}", bare_target(&uri))).await;
    };
    let is_tunnel = method == Method::CONNECT;
    match inspected(&relay, &url.endpoint).await {
        Some(origin) if is_tunnel => {
            let Ok(worker) = exchange.take_over(Response::new(())).await else { return };
            return inspect::serve(relay, origin, worker, exchange.link.permit.clone()).await;
        }
        Some(origin) if origin == url => return inspect::handle(origin, exchange).await,
        _ => {}
    }
    if let Some(server) = own_server(&relay, &url.endpoint).await {
        return exchange.pass_back(server, is_tunnel).await;
    }
    let request = TunnelRequest { to: &url.endpoint, method: method.as_str(), path: uri.path() };
    if is_refused_side_traffic(&relay, &request) {
        return refuse(exchange, request.describe() + SIDE_TRAFFIC).await;
    }
    let Some(operation) = exchange.admit(&request).await else { return };
    let ending = operation.run(carry(&mut exchange, &operation, &url)).await;
    exchange.finish(&request, operation, ending).await;
}

/// Carries a request that came to an inspected origin and is none of that grant's business. Gives it
/// back if no tunnel leads there.
pub async fn carry_beside(origin: &Url, mut exchange: Exchange) -> Option<Exchange> {
    let (relay, method, uri) =
        (exchange.relay.clone(), exchange.head.method.clone(), exchange.head.uri.clone());
    let request = TunnelRequest { to: &origin.endpoint, method: method.as_str(), path: uri.path() };
    if method == Method::CONNECT || relay.state().decide(&request, relay.now()).is_err() {
        return Some(exchange);
    }
    let operation = exchange.admit(&request).await?;
    let ending = operation.run(carry(&mut exchange, &operation, origin)).await;
    exchange.finish(&request, operation, ending).await;
    None
}

/// Refuses a request to the proxy, with no flag to advise.
async fn refuse(mut exchange: Exchange, description: String) {
    exchange.admit(&Unroutable { kind: "tunnel", description }).await;
}

async fn carry(exchange: &mut Exchange, operation: &Operation, url: &Url) -> Result<(), Ending> {
    let (to, active) = (&url.endpoint, &operation.active);
    let (reach, pool) = reach(&active.spec.kind, to)
        .zip(active.resources())
        .ok_or_else(|| Ending::failed("the grant is no tunnel"))?;
    if exchange.head.method == Method::CONNECT {
        let upstream = operation.relay.dialer.tunnel(to, reach).await?;
        operation.begin();
        let worker = exchange.take_over(Response::new(())).await?;
        return operation.pump(worker, upstream, HelloCheck::expecting(&to.host), ()).await;
    }
    let (uri, headers) = (exchange.head.uri.clone(), headers::unchecked(&exchange.head.headers));
    let outgoing = exchange.outgoing(operation, url, uri.path(), reach, headers)?;
    let reply = exchange.unless_abandoned(outgoing.send(operation, pool)).await?;
    exchange.pass(operation, pool, reply, ()).await
}

/// The origin at `to`, if the relay serves it under a grant of another kind.
async fn inspected(relay: &Relay, to: &Endpoint) -> Option<Url> {
    let has_tunnel =
        relay.state().decide(&TunnelRequest { to, method: "", path: "" }, relay.now()).is_ok();
    if !has_tunnel && inspect::origin_at(relay, to, false).is_none() {
        inspect::discover(relay).await;
    }
    inspect::origin_at(relay, to, has_tunnel)
}

/// Serves one connection that the worker made to `to` without the proxy. The protocol is unknown, so
/// a refused client only gets a reset.
pub async fn connect(relay: Relay, to: Endpoint, mut worker: Stream, permit: ConnectionPermit) {
    if let Some(origin) = inspected(&relay, &to).await {
        return inspect::serve(relay, origin, worker, permit).await;
    }
    let request = TunnelRequest { to: &to, method: "CONNECT", path: "" };
    tokio::select! {
        biased;
        () = relay.await_approval(&request) => {}
        () = worker.read_ahead_to_end() => {}
    }
    let Ok(operation) = relay.admit(&request) else { return };
    let Some(reach) = reach(&operation.active.spec.kind, &to) else { return };
    let work = async {
        let upstream = relay.dialer.tunnel(&to, reach).await?;
        operation.begin();
        operation.pump(worker, upstream, HelloCheck::expecting(&to.host), ()).await
    };
    let ending = operation.run(work).await;
    operation.finish(ending);
}

fn is_refused_side_traffic(relay: &Relay, request: &TunnelRequest) -> bool {
    let mut state = relay.state();
    let is_expected = state.side_traffic.extract_if(.., |rule| rule.covers(request.to)).count() > 0;
    is_expected && state.decide(request, relay.now()).is_err()
}

fn reach(kind: &GrantKind, to: &Endpoint) -> Option<Reach> {
    let GrantKind::Tunnel(grant) = kind else { return None };
    let spelled_out = grant.hosts.iter().any(|rule| rule.is_exact() && rule.covers(to));
    Some(Reach::of(&to.host, spelled_out, grant.private))
}

/// Every rule of every tunnel grant, in whatever state.
pub fn rules(state: &State) -> impl Iterator<Item = (&TunnelGrant, &HostRule)> {
    let grants = state.active.iter().filter_map(|active| match &active.spec.kind {
        GrantKind::Tunnel(grant) => Some(grant),
        _ => None,
    });
    grants.flat_map(|grant| grant.hosts.iter().map(move |rule| (grant, rule)))
}

/// The host's own `at`, in the spelling of a grant that names it. One of an active grant is preferred.
pub fn spelled_out_loopback(relay: &Relay, at: SocketAddrV4) -> Option<Endpoint> {
    let by_name = (*at.ip() == Ipv4Addr::LOCALHOST).then(|| Host::Name("localhost".into()));
    let hosts = by_name.into_iter().chain([Host::Address((*at.ip()).into())]);
    let origins = inspect::origins(relay);
    let (now, state) = (relay.now(), relay.state());
    hosts
        .map(|host| Endpoint { host, port: at.port() })
        .filter(|to| {
            rules(&state).any(|(_, rule)| rule.is_exact() && rule.covers(to))
                || origins.iter().any(|(origin, _)| origin.endpoint == *to)
        })
        .min_by_key(|to| state.decide(&TunnelRequest { to, method: "", path: "" }, now).is_err())
}

/// Connects to the worker's own server at `to`, if that is on loopback and no grant leads it to the
/// host's. Few clients can be told to exempt all of loopback from a proxy.
async fn own_server(relay: &Relay, to: &Endpoint) -> Option<Stream> {
    let address = match &to.host {
        Host::Address(IpAddr::V4(address)) if address.is_loopback() => *address,
        Host::Address(address) if address.is_loopback() || address.is_unspecified() => {
            Ipv4Addr::LOCALHOST
        }
        Host::Name(name) if name == HOSTNAME || is_localhost(&to.host) => Ipv4Addr::LOCALHOST,
        _ => return None,
    };
    if rules(&relay.state())
        .any(|(grant, rule)| rule.covers(to) && (rule.is_exact() || grant.private))
    {
        return None;
    }
    relay.network()?.dial(SocketAddrV4::new(address, to.port)).await.ok().map(Stream::bridged)
}

pub struct TunnelRequest<'a> {
    pub to: &'a Endpoint,
    pub method: &'a str,
    pub path: &'a str,
}

impl AccessRequest for TunnelRequest<'_> {
    fn kind(&self) -> &'static str {
        "tunnel"
    }

    fn describe(&self) -> String {
        format!("{} {}{}", self.method, self.to, self.path)
    }

    fn matches(&self, grant: &ActiveGrant) -> RuleMatch {
        match &grant.spec.kind {
            GrantKind::Tunnel(tunnel)
                if tunnel.hosts.iter().any(|rule| rule.covers_host(&self.to.host)) =>
            {
                let covering = tunnel.hosts.iter().filter(|rule| rule.covers(self.to));
                let reach =
                    covering.map(|rule| 2 * u8::from(tunnel.private) + u8::from(rule.is_exact()));
                reach.max().ok_or_else(|| format!("it does not cover port {}", self.to.port)).into()
            }
            _ => RuleMatch::Unrelated,
        }
    }

    fn host(&self) -> Option<&Endpoint> {
        self.flag().map(|_| self.to)
    }

    /// A metadata address is never proposed.
    fn flag(&self) -> Option<String> {
        match self.to.host {
            Host::Address(address) if Reach::needed_for(address) == Reach::Any => None,
            _ => Some(allow_flag(self.to)),
        }
    }
}

/// Where a request to the proxy leads. The `Host` header has no say.
fn destination(method: &Method, uri: &hyper::Uri) -> Option<Url> {
    let (tls, default_port) = match (method == Method::CONNECT, uri.scheme_str()) {
        (true, None) => (false, None),
        (false, Some("http")) => (false, Some(80)),
        (false, Some("https")) => (true, Some(443)),
        _ => return None,
    };
    let endpoint = Endpoint::parse(uri.authority()?.as_str(), default_port).ok()?;
    Some(Url { tls, endpoint, base: String::new() })
}

fn bare_target(uri: &hyper::Uri) -> String {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let password_left_out = authority.rsplit_once('@').map(|(_, host)| format!("...@{host}"));
    password_left_out.unwrap_or_else(|| authority.into()) + uri.path()
}
