//! The registries of one grant: which URLs they have listed, and how each is fetched.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use bytes::Bytes;
use hyper::Response;
use hyper::header::{self, HeaderValue};
use jiff::Timestamp;
use tokio::sync::{OnceCell, Semaphore};

use super::index::{self, Downloads};
use super::registry::{Registry, Setup};
use super::shape::{self, Role};
use crate::base::{Result, Span, lock};
use crate::policy::grant::{Ecosystem, GrantKind, Url};
use crate::record::Refusal;
use crate::relay::active::Resources;
use crate::relay::http::pool::Pool;
use crate::relay::http::upstream::{Outgoing, Reply};
use crate::relay::net::Reach;
use crate::relay::net::pump::Direction;
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;

const MAX_INDEX: usize = 128 << 20;
/// How many indexes are in memory at once.
const MAX_OPEN_INDEXES: usize = 16;
const MAX_LINKS: usize = 2_000_000;
const MAX_ORIGINS: usize = 64;
const MAX_REDIRECTS: usize = 3;

pub struct Registries {
    pub setup: Setup,
    pub min_age: Option<Span>,
    learned: Mutex<Learned>,
    pub discovered: OnceCell<()>,
    pub open_indexes: Semaphore,
    pub pool: Pool,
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
pub struct Link {
    registry: usize,
    pub role: Role,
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

impl Registries {
    /// `locked` are the origins that lock files name. Knowing one allows nothing there.
    pub fn new(setup: Setup, min_age: Option<Span>, locked: Vec<Url>) -> Self {
        let learned = Learned { origins: locked, ..Learned::default() }.into();
        Self {
            setup,
            min_age,
            learned,
            discovered: OnceCell::new(),
            open_indexes: Semaphore::new(MAX_OPEN_INDEXES),
            pool: Pool::default(),
        }
    }

    /// Whether the Cargo registry with this number has said where its files are.
    pub fn knows_downloads(&self, number: usize) -> bool {
        lock(&self.learned).downloads.contains_key(&number)
    }

    fn cutoff(&self, registry: &Registry) -> Option<Timestamp> {
        let age = self
            .min_age
            .filter(|_| matches!(registry.ecosystem, Ecosystem::Npm | Ecosystem::Pip))?;
        Some(Timestamp::now().checked_sub(age.0).unwrap_or(Timestamp::MIN))
    }

    /// What `target` at `origin` is, if it may be fetched.
    pub fn link(&self, origin: &Url, target: &str) -> Option<Link> {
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
    pub async fn send(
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
    pub fn follow(&self, url: &str, link: Link, reply: &Reply) -> Option<(Url, String)> {
        let next = index::resolve(url, reply.header(header::LOCATION))
            .filter(|_| matches!(reply.response.status().as_u16(), 301..=303 | 307 | 308))?;
        lock(&self.learned).add(&next.0, &next.1, link);
        Some(next)
    }

    /// Reads an index, learns its files, and returns what the worker may see of it.
    pub async fn read_index(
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
    pub async fn consult(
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
