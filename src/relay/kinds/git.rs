//! `git` grants: the relay is the worker's remote, and the user's git passes on what was checked.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use hyper::{Method, Response, StatusCode, header};
use tempfile::TempDir;
use tokio::sync::Mutex;

use crate::base::{ErrorKind, Result};
use crate::host::mirror::{CheckedUpdate, INCOMING_PACK, RefUpdate, Repository};
use crate::policy::grant::{GitGrant, GrantKind, Terms};
use crate::record::{OperationOutcome, Refusal};
use crate::relay::access::AccessRequest;
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::RuleMatch;
use crate::relay::config::{Config, Variables};
use crate::relay::exec::keeper;
use crate::relay::git::{Remote, wire};
use crate::relay::http::exchange::{Exchange, ok};
use crate::relay::http::{self, ErrorStyle, encoding};
use crate::relay::listeners::PortKey;
use crate::relay::net::pump::Direction;
use crate::relay::operation::Operation;
use crate::relay::protocol::{Handler, Inside, Protocol};
use crate::relay::receipts::Ending;

const PATH: &str = "/repository.git";
const MAX_PUSH: u64 = 2 << 30;
/// For a fetch's list of commits, and for a compressed push. Git compresses only small ones.
const MAX_REQUEST: usize = 16 << 20;

struct GitResources {
    remote: Remote,
    repository: Arc<dyn Repository>,
    /// The mirror, once it has been filled. One request has it at a time.
    mirror: Mutex<Option<Arc<TempDir>>>,
}

impl Resources for GitResources {}

#[async_trait]
impl Protocol for GitGrant {
    async fn prepare(&self, config: &Config, _: &Variables) -> Result<Box<dyn Resources>> {
        let repository = config
            .repository
            .clone()
            .ok_or_else(|| ErrorKind::WrongState.error("the checkout is not a git repository"))?;
        Ok(Box::new(GitResources {
            remote: Remote::find(config, &self.remote).await?,
            repository,
            mirror: Mutex::default(),
        }))
    }

    fn listener(&self, _: &str) -> Option<(PortKey, Handler)> {
        let remote: Arc<str> = self.remote.as_str().into();
        Some((
            PortKey::Assigned(format!("git/{remote}").into()),
            http::handler(move |exchange| handle(remote.clone(), exchange)),
        ))
    }

    /// The worker's `.git/config` stays as it is, so no change to it looks like work.
    fn configure(&self, grant: &ActiveGrant, url: &str, inside: &mut Inside) {
        let Some(GitResources { remote, .. }) = grant.resources() else { return };
        let setting =
            format!("'url.{url}{PATH}.insteadOf={}'", remote.written_url.replace('\'', r"'\''"));
        let settings = inside.variables.entry("GIT_CONFIG_PARAMETERS".into()).or_default();
        *settings = format!("{settings} {setting}").trim_start().into();
        // `gh` would take the rewritten URL for the forge's.
        if let Some((host, path)) =
            remote.forge().filter(|(_, path)| path.matches('/').count() == 1)
        {
            inside.variables.entry("GH_REPO".into()).or_insert(format!("{host}/{path}"));
        }
    }

    fn usage(&self, _: &str, port: u16) -> String {
        format!(
            "use git as usual; if that cannot connect, run: git remote set-url {} http://127.0.0.1:{port}{PATH}",
            self.remote
        )
    }
}

enum Step<'a> {
    ListForFetch,
    Fetch,
    ListForPush,
    /// Takes in a push and checks it. Each of its refs is then an operation of its own.
    Receive,
    Push(&'a CheckedUpdate),
    Unknown(String),
}

struct GitRequest<'a> {
    remote: &'a str,
    step: Step<'a>,
}

async fn handle(remote: Arc<str>, mut exchange: Exchange) {
    exchange.style = ErrorStyle::Text;
    let (method, uri) = (&exchange.head.method, &exchange.head.uri);
    let rest = uri.path().strip_prefix(PATH).map(|rest| rest.strip_prefix(".git").unwrap_or(rest));
    if let Some(redirect) = rest.and_then(|rest| to_sibling(&exchange, &remote, rest)) {
        return exchange.answer(redirect).await;
    }
    let step = match (method, rest, uri.query()) {
        (&Method::GET, Some("/info/refs"), Some("service=git-upload-pack")) => Step::ListForFetch,
        (&Method::GET, Some("/info/refs"), Some("service=git-receive-pack")) => Step::ListForPush,
        (&Method::POST, Some("/git-upload-pack"), None) => Step::Fetch,
        (&Method::POST, Some("/git-receive-pack"), None) => Step::Receive,
        _ => Step::Unknown(format!("{method} {}", uri.path())),
    };
    let request = GitRequest { remote: &remote, step };
    let Some(operation) = exchange.admit(&request).await else { return };
    let active = operation.active.clone();
    let Some::<&GitResources>(git) = active.resources() else { return };
    let mut received = None;
    let work = async {
        match request.step {
            Step::Receive => {
                git.receive(&mut exchange, &operation).await.map(|push| received = Some(push))
            }
            _ => git.serve(&mut exchange, &operation, &request.step).await,
        }
    };
    let ending = operation.run(work).await;
    let Some(Received { mirror, quarantine, updates }) = received else {
        return exchange.finish(&request, operation, ending).await;
    };
    operation.finish(ending);
    let mut results = Vec::new();
    for checked in &updates {
        let request = GitRequest { remote: &remote, step: Step::Push(checked) };
        let ending = match exchange.try_admit(&request).await {
            Ok(operation) => {
                let may_force = checked.is_forced || checked.update.new.is_none();
                let ending = operation
                    .run(git.remote.push(
                        &operation,
                        mirror.path(),
                        quarantine.path(),
                        &checked.update,
                        may_force,
                    ))
                    .await;
                operation.finish(ending.clone());
                ending
            }
            Err(refusal) => refusal,
        };
        let failure = (ending.outcome != OperationOutcome::Acknowledged)
            .then(|| exchange.relay.explain(&request, &ending));
        results.push((checked.update.name.clone(), failure));
    }
    let report = if results.is_empty() { String::new() } else { wire::report(&results) };
    exchange.answer(ok("application/x-git-receive-pack-result", report.into())).await;
}

/// Sends git back to a repository whose URL only begins with the remote's, and so was rewritten too.
fn to_sibling(exchange: &Exchange, remote: &str, rest: &str) -> Option<Response<Bytes>> {
    let state = exchange.relay.state();
    let mut remotes = state
        .active
        .iter()
        .filter_map(|active| active.resources())
        .map(|own: &GitResources| &own.remote);
    let url = &remotes
        .find(|known| known.name == remote && known.written_url.starts_with("http"))?
        .written_url;
    let location =
        format!("{url}{rest}?{}", exchange.head.uri.query().filter(|_| !rest.starts_with('/'))?);
    Response::builder()
        .status(StatusCode::FOUND)
        .header(header::LOCATION, location)
        .body(Bytes::new())
        .ok()
}

/// A push that has been checked.
struct Received {
    mirror: Arc<TempDir>,
    quarantine: Arc<TempDir>,
    updates: Vec<CheckedUpdate>,
}

impl GitResources {
    /// Runs a step of the workspace's, which blocks.
    async fn with_repository<T: Send + 'static>(
        &self,
        mirror: &Arc<TempDir>,
        step: impl FnOnce(&dyn Repository, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T, Ending> {
        let (repository, mirror) = (self.repository.clone(), mirror.clone());
        let done = tokio::task::spawn_blocking(move || step(&*repository, mirror.path()))
            .await
            .map_err(Ending::failed)?;
        done.map_err(|error| match error.kind() {
            ErrorKind::Denied => mismatch(error.one_line()),
            _ => Ending::failed(error.one_line()),
        })
    }

    /// The mirror in `slot`, which is filled if it is new or if `refresh` is set.
    async fn mirror(
        &self,
        slot: &mut Option<Arc<TempDir>>,
        operation: &Operation,
        refresh: bool,
    ) -> Result<Arc<TempDir>, Ending> {
        let mirror = match slot {
            Some(mirror) if !refresh => return Ok(mirror.clone()),
            Some(mirror) => mirror.clone(),
            None => {
                let mirror = scratch(operation)?;
                self.with_repository(&mirror, |repository, dir| repository.make_mirror(dir))
                    .await?;
                mirror
            }
        };
        self.remote.fetch(operation, mirror.path(), slot.is_none()).await?;
        Ok(slot.insert(mirror).clone())
    }

    async fn serve(
        &self,
        exchange: &mut Exchange,
        operation: &Operation,
        step: &Step<'_>,
    ) -> Result<(), Ending> {
        let request =
            if let Step::Fetch = step { Some(decoded(exchange, operation).await?) } else { None };
        let mut slot = self.mirror.lock().await;
        let mirror = self.mirror(&mut slot, operation, request.is_none()).await?;
        let upload = self.with_repository(&mirror, move |repository, dir| {
            repository.upload_pack(dir, request.as_deref())
        });
        let (content_type, body) = match step {
            Step::Fetch => ("application/x-git-upload-pack-result", upload.await?),
            Step::ListForFetch => (
                "application/x-git-upload-pack-advertisement",
                [wire::service("git-upload-pack").into(), upload.await?].concat(),
            ),
            _ => {
                let refs = self
                    .with_repository(&mirror, |repository, dir| repository.advertise(dir))
                    .await?;
                ("application/x-git-receive-pack-advertisement", wire::advertise(&refs).into())
            }
        };
        // The mirror stays locked, so that only one reply is in memory.
        exchange.respond(operation, ok(content_type, body.into())).await
    }

    async fn receive(
        &self,
        exchange: &mut Exchange,
        operation: &Operation,
    ) -> Result<Received, Ending> {
        let mut slot = self.mirror.lock().await;
        let quarantine = scratch(operation)?;
        let updates =
            read_push(exchange, operation, &quarantine.path().join(INCOMING_PACK)).await?;
        let (mirror, kept) = (self.mirror(&mut slot, operation, false).await?, quarantine.clone());
        let updates = match updates.is_empty() {
            true => Vec::new(),
            false => {
                self.with_repository(&mirror, move |repository, dir| {
                    repository.check_push(dir, kept.path(), &updates)
                })
                .await?
            }
        };
        Ok(Received { mirror, quarantine, updates })
    }
}

fn scratch(operation: &Operation) -> Result<Arc<TempDir>, Ending> {
    keeper::scratch(&operation.relay.config)
        .map(Arc::new)
        .map_err(|error| Ending::failed(error.one_line()))
}

fn mismatch(why: String) -> Ending {
    Ending::refused(Refusal::GrantOpMismatch, &why, None)
}

async fn decoded(exchange: &mut Exchange, operation: &Operation) -> Result<Bytes, Ending> {
    exchange.read_body(MAX_REQUEST).await.map_err(mismatch)?;
    operation.meter.spend(Direction::FromWorker, exchange.body.len())?;
    Ok(encoding::decode(&encoding::of(&exchange.head.headers), &exchange.body, MAX_REQUEST)
        .map_err(mismatch)?
        .into_owned()
        .into())
}

/// Reads a push's commands, and writes its pack to the file `pack`.
async fn read_push(
    exchange: &mut Exchange,
    operation: &Operation,
    pack: &Path,
) -> Result<Vec<RefUpdate>, Ending> {
    let (mut file, mut start, mut updates) =
        (File::create(pack).map_err(Ending::failed)?, Vec::new(), None);
    let mut whole = match encoding::of(&exchange.head.headers).is_empty() {
        true => None,
        false => Some(decoded(exchange, operation).await?),
    };
    loop {
        let mut chunk = match whole.take() {
            Some(whole) => whole,
            None => match exchange.next_chunk().await.map_err(Ending::failed)? {
                Some(chunk) => {
                    operation.meter.spend(Direction::FromWorker, chunk.len()).map(|()| chunk)?
                }
                None => {
                    return updates
                        .ok_or_else(|| mismatch("the push ends within its commands".into()));
                }
            },
        };
        if updates.is_none() {
            start.extend_from_slice(&chunk);
            let Some((commands, length)) = wire::commands(&start).map_err(mismatch)? else {
                continue;
            };
            (updates, chunk) = (Some(commands), start.split_off(length).into());
        }
        if file.write_all(&chunk).and_then(|()| file.stream_position()).map_err(Ending::failed)?
            > MAX_PUSH
        {
            return Err(mismatch("a push is at most 2 GiB".into()));
        }
    }
}

impl AccessRequest for GitRequest<'_> {
    fn kind(&self) -> &'static str {
        "git"
    }

    fn describe(&self) -> String {
        let remote = self.remote;
        match &self.step {
            Step::ListForFetch | Step::ListForPush => format!("list the refs of {remote}"),
            Step::Fetch => format!("fetch from {remote}"),
            Step::Receive => format!("check a push to {remote}"),
            Step::Push(CheckedUpdate { update: RefUpdate { name, old, new }, .. }) => {
                let zero = "0".repeat(old.as_ref().or(new.as_ref()).map_or(40, String::len));
                format!(
                    "push {name} {}..{} to {remote}",
                    old.as_ref().unwrap_or(&zero),
                    new.as_ref().unwrap_or(&zero)
                )
            }
            Step::Unknown(request) => request.clone(),
        }
    }

    fn matches(&self, grant: &ActiveGrant) -> RuleMatch {
        match (&grant.spec.kind, &self.step) {
            (GrantKind::Git(git), _) if git.remote != self.remote => RuleMatch::Unrelated,
            (GrantKind::Git(git), Step::Push(checked)) => check(git, checked).map(|()| 0).into(),
            (GrantKind::Git(_), Step::Unknown(_)) => RuleMatch::Mismatch(format!(
                "it carries only git's fetches and pushes, for {}",
                self.remote
            )),
            (GrantKind::Git(_), _) => RuleMatch::Matches { reach: 0 },
            _ => RuleMatch::Unrelated,
        }
    }

    fn proposal(&self, grant: &ActiveGrant) -> Option<GrantKind> {
        let Step::Push(CheckedUpdate { update, is_forced, held, .. }) = self.step else {
            return Some(grant.spec.kind.clone());
        };
        let named = |prefix| {
            Vec::from_iter(update.name.strip_prefix(prefix).and_then(|name| name.parse().ok()))
        };
        Some(GrantKind::Git(GitGrant {
            tags: named("refs/tags/"),
            force: *is_forced,
            delete: update.new.is_none(),
            paths: held.iter().map(|(path, _)| path.clone()).collect(),
            ..GitGrant::new(self.remote, named("refs/heads/"))
        }))
    }

    /// A use is one ref that is pushed.
    fn is_free(&self) -> bool {
        !matches!(self.step, Step::Push(_))
    }
}

fn check(
    grant: &GitGrant,
    CheckedUpdate { update, is_forced, held, fault }: &CheckedUpdate,
) -> Result<(), String> {
    let beyond = |what: &str| Err(format!("{what}; it allows: {}", grant.scope()));
    match (fault, held.iter().find(|(path, _)| !grant.covers_path(path))) {
        _ if !grant.covers_ref(&update.name) => beyond("it is for other refs"),
        (Some(fault), _) => Err(fault.clone()),
        _ if update.new.is_none() && !grant.delete => beyond("it is a deletion"),
        _ if *is_forced && !grant.force => beyond("it is a forced push"),
        (_, Some((path, reason))) => {
            beyond(&format!("a commit touches {path} ({reason}), which `paths` does not name"))
        }
        _ => Ok(()),
    }
}
