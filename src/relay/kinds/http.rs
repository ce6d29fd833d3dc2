//! `http` grants: each has a port of its own, whose requests go to one upstream.

use std::sync::Arc;

use async_trait::async_trait;
use hyper::{Method, Uri};

use crate::base::{BoxFuture, Result};
use crate::policy::grant::{GrantKind, HttpGrant, RequestPath};
use crate::relay::access::AccessRequest;
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::RuleMatch;
use crate::relay::config::{Config, Variables};
use crate::relay::http::Target;
use crate::relay::http::exchange::Exchange;
use crate::relay::http::forward::HttpResources;
use crate::relay::listeners::PortKey;
use crate::relay::net::Reach;
use crate::relay::protocol::{Handler, Protocol};
use crate::relay::secret;
use crate::relay::secret::InjectedCredential;
use crate::relay::shared::Relay;

#[async_trait]
impl Protocol for HttpGrant {
    async fn prepare(&self, config: &Config, variables: &Variables) -> Result<Box<dyn Resources>> {
        let headers = secret::host_headers(config, &self.headers, variables)?;
        let mut resources = HttpResources { headers, ..HttpResources::default() };
        if let Some(source) = &self.credential {
            resources.credential = Some(InjectedCredential::load(config, source, variables).await?);
        }
        Ok(Box::new(resources))
    }

    fn listener(&self, id: &str) -> Option<(PortKey, Handler)> {
        let id: Arc<str> = id.into();
        let key = PortKey::Assigned(id.clone());
        let serve = move |relay, stream, permit| {
            let id = id.clone();
            let handle = move |relay, exchange, method, uri| {
                handle(relay, exchange, id.clone(), method, uri)
            };
            Box::pin(crate::relay::http::serve(relay, stream, permit, handle)) as BoxFuture<()>
        };
        Some((key, Box::new(serve)))
    }

    fn usage(&self, _: &str, port: u16) -> String {
        format!("send requests to http://127.0.0.1:{port}")
    }
}

async fn handle(relay: Relay, exchange: Exchange, grant: Arc<str>, method: Method, uri: Uri) {
    let target = |kind: &GrantKind| {
        let GrantKind::Http(HttpGrant { url, private, .. }) = kind else { return None };
        let reach = Reach::of(&url.endpoint.host, true, *private);
        Some(Target { url: url.clone(), reach, is_tunnel: false })
    };
    exchange.run(&relay, &HttpRequest { grant, method, uri }, target).await;
}

struct HttpRequest {
    grant: Arc<str>,
    method: Method,
    uri: Uri,
}

impl AccessRequest for HttpRequest {
    fn kind(&self) -> &'static str {
        "http"
    }

    fn describe(&self) -> String {
        format!("{} {}", self.method, self.uri.path())
    }

    fn matches(&self, grant: &ActiveGrant) -> RuleMatch {
        let (GrantKind::Http(http), true) = (&grant.spec.kind, *self.grant == *grant.id()) else {
            return RuleMatch::Unrelated;
        };
        if self.uri.query().unwrap_or_default().split(['?', '&', ';']).any(overrides_method) {
            return RuleMatch::Mismatch("its query names another method".into());
        }
        let allows = |path| {
            let is_allowed =
                http.allow.iter().any(|route| route.matches(self.method.as_str(), &path));
            is_allowed
                .then_some(0)
                .ok_or_else(|| format!("it allows {}", grant.spec.kind.terms().scope()))
        };
        RequestPath::parse(self.uri.path()).and_then(allows).into()
    }
}

/// Whether a query parameter replaces the method, as `_method=DELETE` does in several web
/// frameworks.
fn overrides_method(pair: &str) -> bool {
    let name = pair.split('=').next().unwrap_or_default();
    let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
    ["_method", "$httpMethod"].iter().any(|known| known.eq_ignore_ascii_case(&name))
}
