//! `packages` grants: downloads from the user's registries, and of the files that those list.
//!
//! Each is reached at its real URL, so lock files end up as they would outside.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::{Method, StatusCode, Uri};

use super::tunnel;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::policy::grant::{Ecosystem, GrantKind, PackagesGrant, Url};
use crate::record::OperationOutcome;
use crate::relay::access::AccessRequest;
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::RuleMatch;
use crate::relay::config::{Config, Variables};
use crate::relay::direct;
use crate::relay::http::exchange::Exchange;
use crate::relay::http::upstream::Outgoing;
use crate::relay::http::{ErrorStyle, headers};
use crate::relay::net::Reach;
use crate::relay::net::pump::Direction;
use crate::relay::operation::Operation;
use crate::relay::packages::catalog::Registries;
use crate::relay::packages::shape::Role;
use crate::relay::packages::{self, Registry, Setup, project};
use crate::relay::protocol::{Inside, Protocol};
use crate::relay::receipts::Ending;
use crate::relay::shared::Relay;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(120);
/// A client waits for this in a DNS query.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(4);
/// The worker's headers that are passed on. Its own tokens and cookies are not among them.
const PASSED: [&str; 8] = [
    "accept",
    "user-agent",
    "accept-encoding",
    "range",
    "if-range",
    "if-none-match",
    "if-modified-since",
    "cache-control",
];
/// Of those, the ones that pass for an index, which has to arrive whole.
const PASSED_FOR_INDEX: usize = 2;

#[async_trait]
impl Protocol for PackagesGrant {
    async fn prepare(&self, config: &Config, _: &Variables) -> Result<Box<dyn Resources>> {
        let (mut setup, is_implied) = (Setup::default(), self.ecosystems.is_empty());
        for ecosystem in
            if is_implied { project::ecosystems(&config.checkout) } else { self.ecosystems.clone() }
        {
            match packages::learn(ecosystem, config, &mut setup).await {
                // A tool that the host lacks does not work outside either.
                Err(error) if is_implied && error.kind() == ErrorKind::NotFound => {}
                learned => learned
                    .with_context(|| format!("cannot find your registries for {ecosystem}"))?,
            }
        }
        if setup.registries.is_empty() {
            return Err(ErrorKind::NotFound
                .error("no package registry was found for this project")
                .remedy("name the tools, as in --packages npm,pip"));
        }
        if config.certifier.is_none() && setup.registries.iter().any(|registry| registry.url.tls) {
            return Err(ErrorKind::WrongState
                .error("the programs in this attempt do not trust the relay with TLS")
                .remedy("start it with --packages, or with `inspect = true` under [relay]"));
        }
        Ok(Box::new(Registries::new(
            setup,
            self.min_age,
            project::locked_origins(&config.checkout),
        )))
    }

    fn configure(&self, grant: &ActiveGrant, _: &str, inside: &mut Inside) {
        inside.home_files.extend(
            grant.resources().into_iter().flat_map(|own: &Registries| own.setup.home_files.clone()),
        );
    }

    async fn serve_at(&self, origin: Url, mut exchange: Exchange) {
        exchange.style = ErrorStyle::Text;
        let request = Download {
            origin,
            method: exchange.head.method.clone(),
            uri: exchange.head.uri.clone(),
            is_lookup: false,
        };
        let is_unlisted = exchange.relay.state().decide(&request, exchange.relay.now()).is_err();
        if is_unlisted && request.method.is_safe() {
            request.look_up(&exchange.relay, LOOKUP_TIMEOUT).await;
        }
        if request.is_elsewhere_on_the_host(&exchange.relay) {
            let Some(unserved) = tunnel::carry_beside(&request.origin, exchange).await else {
                return;
            };
            exchange = unserved;
        }
        let Some(operation) = exchange.admit(&request).await else { return };
        let ending = operation.run(request.perform(&mut exchange, &operation)).await;
        exchange.finish(&request, operation, ending).await;
    }

    /// With a cached index, a client goes straight to a download host. So this asks each registry
    /// once for something that it is likely to have.
    async fn discover(&self, relay: &Relay, grant: &ActiveGrant) {
        let Some::<&Registries>(own) = grant.resources() else { return };
        let hosts_elsewhere =
            |registry: &&Registry| matches!(registry.ecosystem, Ecosystem::Pip | Ecosystem::Cargo);
        let mut origins = Vec::from_iter(
            own.setup
                .registries
                .iter()
                .filter(hosts_elsewhere)
                .map(|registry| registry.url.origin()),
        );
        origins.dedup();
        let ask_each = async {
            for origin in origins {
                let request = Download {
                    origin,
                    method: Method::GET,
                    uri: Uri::from_static("/pip-0.whl"),
                    is_lookup: false,
                };
                request.look_up(relay, DISCOVERY_TIMEOUT).await;
            }
        };
        own.discovered.get_or_init(|| ask_each).await;
    }

    fn usage(&self, _: &str, _: u16) -> String {
        "install packages as usual; nothing can be published".into()
    }
}

#[derive(Clone)]
struct Download {
    origin: Url,
    method: Method,
    uri: Uri,
    /// Whether it is the relay's own question to the registries, about a file that it has not seen listed.
    is_lookup: bool,
}

impl Download {
    fn target(&self) -> &str {
        self.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    /// Whether it is for a part of the host that is no registry, such as a forge's repositories.
    fn is_elsewhere_on_the_host(&self, relay: &Relay) -> bool {
        let is_registry = |registry: &Registry| {
            registry.url.has_origin(&self.origin)
                && registry.url.below_base(self.uri.path()).is_some()
        };
        let is_known = |own: &Registries| {
            own.setup.registries.iter().any(is_registry)
                || own.link(&self.origin, self.target()).is_some()
        };
        !relay.state().active.iter().filter_map(|active| active.resources()).any(is_known)
    }

    /// Asks the registries whether they list this file, as one that a lock file names.
    async fn look_up(&self, relay: &Relay, limit: Duration) -> Option<()> {
        let lookup = Self { is_lookup: true, ..self.clone() };
        let active: Arc<ActiveGrant> = {
            let state = relay.state();
            state.active[state.decide(&lookup, relay.now()).ok()?].clone()
        };
        let own: &Registries = active.resources()?;
        let mut indexes = own.setup.indexes_for(&self.origin, self.uri.path());
        // A Cargo registry has one index for all its files.
        indexes.retain(|(number, _)| !own.knows_downloads(*number));
        indexes.first()?;
        let operation = relay.admit(&lookup).ok()?;
        let work = async {
            let mut result = Ok(());
            for (number, path) in &indexes {
                let consulted =
                    tokio::time::timeout(limit, own.consult(&operation, *number, path)).await;
                result =
                    result.and(consulted.unwrap_or_else(|_| {
                        Err(Ending::failed("a registry did not answer in time"))
                    }));
            }
            open_origins(&operation).await;
            result
        };
        let ending = operation.run(work).await;
        operation.finish(ending);
        Some(())
    }

    async fn perform(&self, exchange: &mut Exchange, operation: &Operation) -> Result<(), Ending> {
        let own: &Registries = operation
            .active
            .resources()
            .ok_or_else(|| Ending::failed("the grant has no registry"))?;
        let link = own
            .link(&self.origin, self.target())
            .ok_or_else(|| Ending::failed("the file is no longer listed"))?;
        let (url, is_index) =
            (format!("{}{}", self.origin, self.target()), link.role != Role::File);
        let mut outgoing = Outgoing::get(&self.origin, self.target().into(), Reach::Public);
        outgoing.headers = headers::only(
            &exchange.head.headers,
            if is_index { &PASSED[..PASSED_FOR_INDEX] } else { &PASSED },
        );
        outgoing.method = if is_index { Method::GET } else { self.method.clone() };
        operation.meter.spend(
            Direction::FromWorker,
            outgoing.target.len() + headers::size(&outgoing.headers),
        )?;
        let reply = exchange.unless_abandoned(own.send(operation, link, outgoing)).await?;
        if reply.response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Err(Ending::new(
                OperationOutcome::Unknown,
                "the registry switched protocols unasked",
            ));
        }
        if own.follow(&url, link, &reply).is_some() || !is_index {
            open_origins(operation).await;
            return exchange.pass(operation, &own.pool, reply, ()).await;
        }
        let _turn = own.open_indexes.acquire().await;
        let response = own.read_index(&url, link, reply).await?;
        open_origins(operation).await;
        exchange.respond(operation, response).await
    }
}

/// Listens for the download hosts that were learned by their address. A failure shows at the download.
async fn open_origins(operation: &Operation) {
    let Operation { relay, active, .. } = operation;
    let _ = direct::open_addresses(&mut *relay.listeners.lock().await, relay, active).await;
}

impl AccessRequest for Download {
    fn kind(&self) -> &'static str {
        "packages"
    }

    fn describe(&self) -> String {
        match self.is_lookup {
            true => format!(
                "ask the registries about {}",
                self.uri.path().rsplit('/').next().unwrap_or_default()
            ),
            false => format!("{} {}{}", self.method, self.origin, self.uri.path()),
        }
    }

    fn matches(&self, active: &ActiveGrant) -> RuleMatch {
        let (GrantKind::Packages(grant), Some::<&Registries>(own)) =
            (&active.spec.kind, active.resources())
        else {
            return RuleMatch::Unrelated;
        };
        let why = match (&self.method, own.min_age) {
            _ if !own.origins().contains(&self.origin) => return RuleMatch::Unrelated,
            (&Method::GET | &Method::HEAD, _)
                if self.is_lookup || own.link(&self.origin, self.target()).is_some() =>
            {
                return RuleMatch::Matches { reach: grant.private.into() };
            }
            (&Method::GET | &Method::HEAD, Some(age)) => {
                format!("it is no download that a registry lists, or is less than {age} old")
            }
            (&Method::GET | &Method::HEAD, None) => {
                "it is no download that a registry lists".into()
            }
            _ => "it allows only downloads".into(),
        };
        RuleMatch::Mismatch(why)
    }

    /// Only a grant that has run out can be extended: no answer lets a publication or a new file pass.
    fn proposal(&self, grant: &ActiveGrant) -> Option<GrantKind> {
        Some(grant.spec.kind.clone())
    }

    fn is_free(&self) -> bool {
        self.is_lookup
    }
}
