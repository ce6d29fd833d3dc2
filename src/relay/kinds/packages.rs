//! `packages` grants: downloads from the user's registries, and of the files that those list.
//!
//! Each is reached at its real URL, so lock files end up as they would outside.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Response, StatusCode, Uri};
use jiff::Timestamp;
use tokio::sync::{OnceCell, Semaphore};

use super::tunnel;
use crate::base::{ErrorKind, Result, ResultExt, Span, lock};
use crate::policy::grant::{Ecosystem, GrantKind, PackagesGrant, Url};
use crate::record::{OperationOutcome, Refusal};
use crate::relay::access::AccessRequest;
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::RuleMatch;
use crate::relay::config::{Config, Variables};
use crate::relay::direct;
use crate::relay::http::exchange::Exchange;
use crate::relay::http::pool::Pool;
use crate::relay::http::upstream::{Outgoing, Reply};
use crate::relay::http::{ErrorStyle, headers};
use crate::relay::net::Reach;
use crate::relay::net::pump::Direction;
use crate::relay::operation::Operation;
use crate::relay::packages::index::{self, Downloads};
use crate::relay::packages::shape::{self, Role};
use crate::relay::packages::{self, Registry, Setup, project};
use crate::relay::protocol::{Inside, Protocol};
use crate::relay::receipts::Ending;
use crate::relay::shared::Relay;

const MAX_INDEX: usize = 128 << 20;
/// How many indexes are in memory at once.
const MAX_OPEN_INDEXES: usize = 16;
const MAX_LINKS: usize = 2_000_000;
const MAX_ORIGINS: usize = 64;
const MAX_REDIRECTS: usize = 3;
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

struct Registries {
    setup: Setup,
    min_age: Option<Span>,
    learned: Mutex<Learned>,
    discovered: OnceCell<()>,
    open_indexes: Semaphore,
    pool: Pool,
}

/// What the registries' replies have named.
#[derive(Default)]
struct Learned {
    origins: Vec<Url>,
    /// By a keyed hash of the URL, since one index can list tens of thousands.
    links: HashMap<u64, Link>,
    hasher: RandomState,
    /// By the number of a Cargo registry.
    downloads: HashMap<usize, Downloads>,
}

/// What a URL is, and the number of the registry that it belongs to.
#[derive(Clone, Copy)]
struct Link {
    registry: usize,
    role: Role,
}

impl Resources for Registries {
    fn close(&self) {
        self.pool.close();
    }

    fn origins(&self) -> Vec<Url> {
        self.setup
            .registries
            .iter()
            .map(|registry| registry.url.origin())
            .chain(lock(&self.learned).origins.clone())
            .collect()
    }

    /// A tunnel would have neither the login nor the age limit.
    fn overrides_tunnels(&self, origin: &Url) -> bool {
        let is_needed =
            |registry: &Registry| !registry.headers.is_empty() || self.cutoff(registry).is_some();
        self.setup
            .registries
            .iter()
            .any(|registry| registry.url.has_origin(origin) && is_needed(registry))
    }
}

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
        let learned =
            Learned { origins: project::locked_origins(&config.checkout), ..Learned::default() }
                .into();
        Ok(Box::new(Registries {
            setup,
            min_age: self.min_age,
            learned,
            discovered: OnceCell::new(),
            open_indexes: Semaphore::new(MAX_OPEN_INDEXES),
            pool: Pool::default(),
        }))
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

impl Registries {
    fn cutoff(&self, registry: &Registry) -> Option<Timestamp> {
        let age = self
            .min_age
            .filter(|_| matches!(registry.ecosystem, Ecosystem::Npm | Ecosystem::Pip))?;
        Some(Timestamp::now().checked_sub(age.0).unwrap_or(Timestamp::MIN))
    }

    /// What `target` at `origin` is, if it may be fetched.
    fn link(&self, origin: &Url, target: &str) -> Option<Link> {
        let learned = lock(&self.learned);
        let by_shape = self
            .setup
            .registries
            .iter()
            .enumerate()
            .filter(|(_, registry)| registry.url.has_origin(origin))
            .filter_map(|(number, registry)| {
                let role = shape::role(registry.ecosystem, registry.url.below_base(target)?)?;
                // Under an age limit, only the filtered index says which files there are.
                (role == Role::Index || self.cutoff(registry).is_none())
                    .then_some((registry.url.base.len(), Link { registry: number, role }))
            });
        let listed = |target| learned.links.get(&learned.key(origin, target)).copied();
        let is_crate = |downloads: &Downloads| {
            downloads.origin == *origin && downloads.targets.is_match(target)
        };
        (listed(target).or_else(|| listed(target.strip_suffix(".metadata")?)))
            .or_else(|| by_shape.max_by_key(|(depth, _)| *depth).map(|(_, link)| link))
            .or_else(|| {
                learned
                    .downloads
                    .iter()
                    .find(|(_, downloads)| is_crate(downloads))
                    .map(|(number, _)| Link { registry: *number, role: Role::File })
            })
    }

    /// Sends a request. Only the registry's own origin gets its login, and only its own host may be
    /// private unasked.
    async fn send(
        &self,
        operation: &Operation,
        link: Link,
        mut outgoing: Outgoing,
    ) -> Result<Reply, Ending> {
        let (registry, origin) = (&self.setup.registries[link.registry], outgoing.origin.clone());
        let is_own_host = registry.url.endpoint.host == origin.endpoint.host;
        let is_private =
            matches!(&operation.active.spec.kind, GrantKind::Packages(grant) if grant.private);
        outgoing.reach = Reach::of(&origin.endpoint.host, is_own_host, is_own_host || is_private);
        let needs_login = lock(&self.learned)
            .downloads
            .get(&link.registry)
            .is_some_and(|downloads| downloads.needs_login && downloads.origin == origin);
        if needs_login || registry.url.has_origin(&origin) {
            outgoing.add_headers(&registry.headers);
        }
        if link.role == Role::Index {
            // An index is decoded before it is redacted.
            outgoing.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
            // Only these forms of an index say when each file was published.
            let with_times = if registry.ecosystem == Ecosystem::Npm {
                "application/json"
            } else {
                "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
            };
            outgoing.headers.extend(
                self.cutoff(registry)
                    .map(|_| (header::ACCEPT, HeaderValue::from_static(with_times))),
            );
        }
        outgoing.send(operation, &self.pool).await
    }

    /// Learns where a redirect leads, and returns that.
    fn follow(&self, url: &str, link: Link, reply: &Reply) -> Option<(Url, String)> {
        let next = index::resolve(url, reply.header(header::LOCATION))
            .filter(|_| matches!(reply.response.status().as_u16(), 301..=303 | 307 | 308))?;
        lock(&self.learned).add(&next.0, &next.1, link);
        Some(next)
    }

    /// Reads an index, learns its files, and returns what the worker may see of it.
    async fn read_index(
        &self,
        url: &str,
        link: Link,
        reply: Reply,
    ) -> Result<Response<Bytes>, Ending> {
        let registry = &self.setup.registries[link.registry];
        let (mut response, cutoff) =
            (reply.collect(&self.pool, MAX_INDEX).await?, self.cutoff(registry));
        let listing = match registry.ecosystem {
            _ if !response.status().is_success() => return Ok(response),
            Ecosystem::Npm => index::npm(response.body(), cutoff),
            Ecosystem::Pip => index::pip(response.body(), cutoff),
            _ => {
                if let Some(downloads) = index::cargo(response.body()) {
                    let mut learned = lock(&self.learned);
                    learned.add_origin(&downloads.origin);
                    learned.downloads.insert(link.registry, downloads);
                }
                return Ok(response);
            }
        };
        let listing = match listing {
            // What is no package may be a page of the user's account.
            Err(why) if cutoff.is_some() || registry.ecosystem == Ecosystem::Npm => {
                return Err(Ending::refused(Refusal::GrantOpMismatch, &why, None));
            }
            listing => listing.unwrap_or_default(),
        };
        let mut learned = lock(&self.learned);
        for (origin, target) in listing.files.iter().filter_map(|file| index::resolve(url, file)) {
            // A package's author may choose this link, and it must not turn an index into a file.
            let is_index = |other: &Registry| {
                other.url.has_origin(&origin)
                    && other
                        .url
                        .below_base(&target)
                        .and_then(|path| shape::role(other.ecosystem, path))
                        == Some(Role::Index)
            };
            let is_archive =
                [".tgz", ".whl", ".gz", ".zip"].iter().any(|end| target.ends_with(end));
            if is_archive || !self.setup.registries.iter().any(is_index) {
                learned.add(&origin, &target, Link { role: Role::File, ..link });
            }
        }
        if let Some(filtered) = listing.filtered {
            *response.body_mut() = filtered.into();
            response.headers_mut().remove(header::ETAG);
            response.headers_mut().remove(header::LAST_MODIFIED);
        }
        Ok(response)
    }

    /// Reads the index at `path` of one registry, for the relay's own sake.
    async fn consult(
        &self,
        operation: &Operation,
        number: usize,
        path: &str,
    ) -> Result<(), Ending> {
        let (url, link) =
            (&self.setup.registries[number].url, Link { registry: number, role: Role::Index });
        let (mut origin, mut target) = (url.origin(), format!("{}{path}", url.base));
        let _turn = self.open_indexes.acquire().await;
        for _ in 0..=MAX_REDIRECTS {
            let url = format!("{origin}{target}");
            operation.meter.spend(Direction::FromWorker, target.len())?;
            let reply =
                self.send(operation, link, Outgoing::get(&origin, target, Reach::Public)).await?;
            let Some(next) = self.follow(&url, link, &reply) else {
                return self.read_index(&url, link, reply).await.map(drop);
            };
            (origin, target) = next;
        }
        Err(Ending::failed("the registry redirects too often"))
    }
}

impl Learned {
    fn key(&self, origin: &Url, target: &str) -> u64 {
        // Clients differ in which characters they encode.
        self.hasher.hash_one((
            origin.tls,
            &origin.endpoint,
            Vec::from_iter(percent_encoding::percent_decode_str(target)),
            target.matches(['/', '?', '&']).count(),
        ))
    }

    fn add_origin(&mut self, origin: &Url) {
        if !self.origins.contains(origin) && self.origins.len() < MAX_ORIGINS {
            self.origins.push(origin.clone());
        }
    }

    /// At the limit it starts over. A file that is forgotten is looked up again.
    fn add(&mut self, origin: &Url, target: &str, link: Link) {
        if self.links.len() >= MAX_LINKS {
            self.links.clear();
        }
        self.add_origin(origin);
        self.links.insert(self.key(origin, target), link);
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
        indexes.retain(|(number, _)| !lock(&own.learned).downloads.contains_key(number));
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
