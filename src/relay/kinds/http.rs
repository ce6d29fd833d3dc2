//! `http` grants: requests to one upstream, which come to the grant's own port or to its real URL.

use std::sync::Arc;

use async_trait::async_trait;
use hyper::{HeaderMap, Method, StatusCode, Uri};

use crate::base::Result;
use crate::policy::grant::{GrantKind, Graphql, Host, HttpGrant, MODEL_GRANT, RequestPath, Url};
use crate::record::Usage;
use crate::relay::access::AccessRequest;
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::RuleMatch;
use crate::relay::config::{Config, Variables};
use crate::relay::http::exchange::Exchange;
use crate::relay::http::pool::Pool;
use crate::relay::http::{self, headers};
use crate::relay::listeners::PortKey;
use crate::relay::net::{Reach, is_localhost};
use crate::relay::operation::Operation;
use crate::relay::protocol::{Handler, Inside, Protocol};
use crate::relay::receipts::Ending;
use crate::relay::secret::{self, InjectedCredential};
use crate::relay::usage::{self, ModelRequest, Observer, PriceList};
use crate::relay::{graphql, placeholder};

struct HttpResources {
    origin: Option<Url>,
    credential: Option<InjectedCredential>,
    /// What the worker has in place of the credential.
    placeholder: Option<String>,
    headers: HeaderMap,
    prices: Arc<PriceList>,
    pool: Pool,
}

impl Resources for HttpResources {
    fn close(&self) {
        self.pool.close();
    }

    fn origins(&self) -> Vec<Url> {
        Vec::from_iter(self.origin.clone())
    }

    /// Through a tunnel, the placeholder would be sent as it is.
    fn overrides_tunnels(&self, _: &Url) -> bool {
        self.placeholder.is_some()
    }
}

#[async_trait]
impl Protocol for HttpGrant {
    async fn prepare(&self, config: &Config, variables: &Variables) -> Result<Box<dyn Resources>> {
        let headers = secret::host_headers(config, &self.headers, variables)?;
        let credential = match &self.credential {
            Some(source) => Some(InjectedCredential::load(config, source, variables).await?),
            None => None,
        };
        let placeholder =
            self.placeholder_env.as_ref().zip(credential.as_ref()).map(|(name, credential)| {
                placeholder::shaped_like(
                    &credential.latest().bare,
                    &format!("{}:{name}", config.dir.display()),
                )
            });
        // A local server that has its URL in a variable leaves its port to the worker's own servers.
        let host = &self.url.endpoint.host;
        let is_local =
            is_localhost(host) || matches!(host, Host::Address(address) if address.is_loopback());
        let has_origin = !is_local || self.url.tls || self.url_env.is_none();
        let (origin, prices) =
            (has_origin.then(|| self.url.origin()), PriceList::new(config)?.into());
        Ok(Box::new(HttpResources {
            origin,
            credential,
            placeholder,
            headers,
            prices,
            pool: Pool::default(),
        }))
    }

    fn listener(&self, id: &str) -> Option<(PortKey, Handler)> {
        let id: Arc<str> = id.into();
        Some((
            PortKey::Assigned(id.clone()),
            http::handler(move |exchange| handle(Via::Port(id.clone()), exchange)),
        ))
    }

    fn configure(&self, grant: &ActiveGrant, _: &str, inside: &mut Inside) {
        let placeholder = grant.resources().and_then(|own: &HttpResources| own.placeholder.clone());
        inside.variables.extend(self.placeholder_env.clone().zip(placeholder));
    }

    fn affinity(&self, exchange: &Exchange) -> u8 {
        let (method, uri) = (&exchange.head.method, &exchange.head.uri);
        let fits =
            |path| graphql_at(self, path).is_some() || check_route(self, method, path, uri).is_ok();
        if self.url.below_base(uri.path()).is_some_and(fits) { 2 } else { 0 }
    }

    async fn serve_at(&self, origin: Url, exchange: Exchange) {
        handle(Via::Origin(origin), exchange).await;
    }

    fn usage(&self, _: &str, port: u16) -> String {
        format!("send requests to http://127.0.0.1:{port}")
    }
}

/// How a request came to the relay.
enum Via {
    /// To the port of the grant with this id.
    Port(Arc<str>),
    Origin(Url),
}

struct HttpRequest {
    via: Via,
    method: Method,
    uri: Uri,
    /// The mutations in a GraphQL body, once a rule has needed them.
    mutations: Option<Result<Vec<String>, String>>,
    /// What it asks of a model, once a budget has needed that.
    model: Option<Result<ModelRequest, String>>,
}

async fn handle(via: Via, mut exchange: Exchange) {
    let (method, uri) = (exchange.head.method.clone(), exchange.head.uri.clone());
    let mut request = HttpRequest { via, method, uri, mutations: None, model: None };
    let (mut is_graphql, mut has_budget) = (false, false);
    for (grant, path) in
        exchange.relay.state().active.iter().filter_map(|active| request.addressed(active))
    {
        is_graphql |= path.is_some_and(|path| graphql_at(grant, path).is_some());
        has_budget |= grant.budget.is_some();
    }
    if is_graphql {
        request.mutations = Some(graphql::read(&mut exchange).await);
    }
    if has_budget {
        request.model = Some(ModelRequest::read(&mut exchange).await);
    }
    let Some(operation) = exchange.admit(&request).await else { return };
    let ending = operation.run(forward(&mut exchange, &operation, &request)).await;
    exchange.finish(&request, operation, ending).await;
}

async fn forward(
    exchange: &mut Exchange,
    operation: &Operation,
    request: &HttpRequest,
) -> Result<(), Ending> {
    let (active, config) = (&operation.active, &operation.relay.config);
    let (Some((grant, Some(path))), Some::<&HttpResources>(own)) =
        (request.addressed(active), active.resources())
    else {
        return Err(Ending::failed("the grant does not carry HTTP"));
    };
    let path = match request.via {
        Via::Port(_) => format!("{}{path}", grant.url.base),
        Via::Origin(_) => request.uri.path().into(),
    };
    let dropped =
        grant.strip.iter().chain(grant.credential.as_ref().map(|credential| &credential.header));
    let kept =
        headers::checked(&exchange.head.headers, &Vec::from_iter(dropped.map(String::as_str)));
    let reach = Reach::of(&grant.url.endpoint.host, true, grant.private);
    let mut outgoing = exchange.outgoing(operation, &grant.url, &path, reach, kept)?;
    outgoing.add_headers(&own.headers);
    if let Some(credential) = &own.credential {
        let secret = credential.current(config).await?;
        outgoing.add_headers(&secret.headers);
        outgoing.headers.insert(credential.header.clone(), secret.value);
        if let Some(placeholder) = &own.placeholder {
            outgoing.add_headers(&placeholder::swap_in_basic(
                &exchange.head.headers,
                placeholder,
                &secret.bare,
            ));
        }
        outgoing.secrets.push(secret.bare);
        outgoing.ask_for_plain_reply();
    }
    let is_model = grant.budget.is_some() || active.belongs_to(MODEL_GRANT);
    let is_metered =
        is_model && (usage::is_billed(&request.method, &path) || exchange.is_websocket());
    let asked = request.model.as_ref().and_then(|model| model.as_ref().ok());
    let mut observer =
        is_metered.then(|| Observer::new(operation, own.prices.clone(), asked, &path));
    if is_metered {
        outgoing.ask_for_plain_reply();
    }
    let reply = exchange.unless_abandoned(outgoing.send(operation, &own.pool)).await?;
    if let (StatusCode::UNAUTHORIZED, Some(credential)) = (reply.response.status(), &own.credential)
    {
        credential.reload(config).await;
    }
    observer
        .iter_mut()
        .for_each(|observer| observer.begin(reply.response.status(), reply.response.headers()));
    exchange.pass(operation, &own.pool, reply, observer).await
}

impl HttpRequest {
    /// If it is addressed to `active`: that grant, and the path below its base if it is there.
    fn addressed<'a>(
        &'a self,
        active: &'a ActiveGrant,
    ) -> Option<(&'a HttpGrant, Option<&'a str>)> {
        let GrantKind::Http(grant) = &active.spec.kind else { return None };
        match &self.via {
            Via::Port(id) => active.belongs_to(id).then_some((grant, Some(self.uri.path()))),
            Via::Origin(origin) => {
                grant.url.has_origin(origin).then(|| (grant, grant.url.below_base(self.uri.path())))
            }
        }
    }

    fn check(&self, grant: &HttpGrant, path: &str, prices: &PriceList) -> Result<(), String> {
        let unread = || "it was given while the request was on its way".to_owned();
        match graphql_at(grant, path) {
            Some(rule) if path.trim_end_matches('/') != rule.path.trim_end_matches('/') => {
                return Err(format!("it allows GraphQL only at {}", rule.path));
            }
            Some(rule) => {
                let asked = self.mutations.clone().ok_or_else(unread)??;
                if let Some(name) = asked.iter().find(|name| !rule.mutations.contains(name)) {
                    return Err(format!("it does not name the mutation {name}"));
                }
            }
            None => check_route(grant, &self.method, path, &self.uri)?,
        }
        match grant.budget {
            Some(budget) => self.model.as_ref().ok_or_else(unread)?.as_ref()?.check(budget, prices),
            None => Ok(()),
        }
    }
}

impl AccessRequest for HttpRequest {
    fn kind(&self) -> &'static str {
        "http"
    }

    fn describe(&self) -> String {
        let origin =
            if let Via::Origin(origin) = &self.via { origin.to_string() } else { String::new() };
        let graphql = match &self.mutations {
            Some(Ok(names)) if names.is_empty() => " (query)".into(),
            Some(Ok(names)) => format!(" (mutation {})", names.join(" ")),
            _ => String::new(),
        };
        format!("{} {origin}{}{graphql}", self.method, self.uri.path())
    }

    fn matches(&self, active: &ActiveGrant) -> RuleMatch {
        match (self.addressed(active), active.resources()) {
            (Some((grant, Some(path))), Some(HttpResources { prices, .. })) => {
                self.check(grant, path, prices).map(|()| grant.private.into()).into()
            }
            (Some((grant, _)), _) => RuleMatch::Mismatch(format!("it is for {}", grant.url)),
            _ => RuleMatch::Unrelated,
        }
    }

    /// A request to the grant's own port is refused at once, since an agent probes its model's URL.
    fn proposal(&self, active: &ActiveGrant) -> Option<GrantKind> {
        let (grant, path) =
            self.addressed(active).filter(|_| matches!(self.via, Via::Origin(_)))?;
        let mut narrow =
            HttpGrant { allow: Vec::new(), graphql: None, url_env: None, ..grant.clone() };
        let path = path?;
        match graphql_at(grant, path) {
            Some(rule) => {
                narrow.graphql = Some(Graphql {
                    path: rule.path.clone(),
                    mutations: self.mutations.clone()?.ok()?,
                })
            }
            None => {
                let route =
                    format!("{} {path}?{}", self.method, self.uri.query().unwrap_or_default());
                narrow.allow.push(Some(route).filter(|route| !route.contains('*'))?.parse().ok()?);
            }
        }
        Some(GrantKind::Http(narrow))
    }

    fn reservation(&self, active: &ActiveGrant) -> Option<Usage> {
        active.spec.kind.terms().budget()?;
        self.model
            .as_ref()?
            .as_ref()
            .ok()?
            .reservation(&active.resources::<HttpResources>()?.prices)
    }
}

/// The grant's GraphQL rule, if some server would take `path` for its endpoint. No route of `allow`
/// then applies.
fn graphql_at<'a>(grant: &'a HttpGrant, path: &str) -> Option<&'a Graphql> {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    grant.graphql.as_ref().filter(|rule| {
        let rest = path.strip_prefix(rule.path.trim_end_matches('/').to_lowercase().as_str());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '.']))
    })
}

fn check_route(grant: &HttpGrant, method: &Method, path: &str, uri: &Uri) -> Result<(), String> {
    let query = uri.query().unwrap_or_default();
    if query.split(['?', '&', ';']).any(overrides_method) {
        return Err("its query names another method".into());
    }
    let path = match grant.encoded_slashes {
        true => RequestPath::parse_with_encoded_slashes(path),
        false => RequestPath::parse(path),
    }?;
    let is_allowed = grant
        .allow
        .iter()
        .any(|route| route.matches(method.as_str(), &path) && route.matches_query(query));
    is_allowed
        .then_some(())
        .ok_or_else(|| format!("it allows {}", crate::policy::grant::Terms::scope(grant)))
}

/// Whether a query parameter replaces the method, as `_method=DELETE` does in several web
/// frameworks.
fn overrides_method(pair: &str) -> bool {
    let name = pair.split('=').next().unwrap_or_default();
    let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
    ["_method", "$httpMethod"].iter().any(|known| known.eq_ignore_ascii_case(&name))
}
