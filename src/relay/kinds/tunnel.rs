//! `tunnel` grants, which all share the port of the HTTP proxy.

use async_trait::async_trait;
use hyper::Method;

use crate::base::Result;
use crate::policy::grant::{Endpoint, GrantKind, Host, TunnelGrant, Url};
use crate::relay::access::{AccessRequest, allow_flag};
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::RuleMatch;
use crate::relay::config::{Config, Variables};
use crate::relay::http::Target;
use crate::relay::http::exchange::Exchange;
use crate::relay::http::forward::HttpResources;
use crate::relay::listeners::ConnectionPermit;
use crate::relay::net::{Reach, Stream};
use crate::relay::protocol::Protocol;
use crate::relay::shared::Relay;

#[async_trait]
impl Protocol for TunnelGrant {
    async fn prepare(&self, _: &Config, _: &Variables) -> Result<Box<dyn Resources>> {
        Ok(Box::new(HttpResources::default()))
    }

    fn usage(&self, _: &str, _: u16) -> String {
        "connect through $HTTPS_PROXY, as most programs do".into()
    }
}

/// Serves one connection to the proxy.
pub async fn serve(relay: Relay, stream: Stream, permit: ConnectionPermit) {
    crate::relay::http::serve(relay, stream, permit, handle).await;
}

async fn handle(relay: Relay, exchange: Exchange, method: Method, uri: hyper::Uri) {
    let Some(url) = destination(&method, &uri) else {
        let request = Unroutable(format!("{method} {}", bare_target(&uri)));
        return exchange.run(&relay, &request, |_| None).await;
    };
    let request = TunnelRequest { to: &url.endpoint, method: method.as_str(), path: uri.path() };
    tokio::select! {
        biased;
        () = relay.await_approval(&request, request.to) => {}
        () = exchange.link.until_closed() => {}
    }
    let target = |kind: &GrantKind| {
        let GrantKind::Tunnel(grant) = kind else { return None };
        let spelled_out = grant.hosts.iter().any(|rule| rule.is_exact() && rule.covers(request.to));
        let reach = Reach::of(&request.to.host, spelled_out, grant.private);
        Some(Target { url: url.clone(), reach, is_tunnel: method == Method::CONNECT })
    };
    exchange.run(&relay, &request, target).await;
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

    /// A metadata address is never proposed.
    fn flag(&self) -> Option<String> {
        match self.to.host {
            Host::Address(address) if Reach::needed_for(address) == Reach::Any => None,
            _ => Some(allow_flag(self.to)),
        }
    }
}

/// A request to the proxy that names no host which could be dialled, by its description.
struct Unroutable(String);

impl AccessRequest for Unroutable {
    fn kind(&self) -> &'static str {
        "tunnel"
    }

    fn describe(&self) -> String {
        self.0.clone()
    }

    fn matches(&self, _: &ActiveGrant) -> RuleMatch {
        RuleMatch::Unrelated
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
