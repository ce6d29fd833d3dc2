//! The methods that describe, end and remove sandboxes.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::call::{Call, Target, blocking};
use super::events::EventPage;
use super::message::Empty;
use super::state::{Keep, State};
use crate::base::{ErrorKind, Result, Span, runtime};
use crate::policy::EngineKind;
use crate::record::evidence::Published;
use crate::record::{self, AttemptOutcome, Evidence};
use crate::service::attempts;
use crate::store::{AttemptDir, index};

/// The short form of an attempt's evidence.
#[derive(Serialize, JsonSchema)]
pub struct Description {
    id: String,
    name: Option<String>,
    labels: BTreeMap<String, String>,
    engine: EngineKind,
    state: record::State,
    outcome: Option<AttemptOutcome>,
    created: Timestamp,
    published: Vec<Published>,
    /// What its confinement does not cover.
    gaps: Vec<String>,
    /// What `close` will keep. Null unless this server owns it.
    keep: Option<Keep>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct List {
    /// Each `KEY` or `KEY=VALUE` must match.
    labels: Vec<String>,
    /// Includes settled attempts.
    all: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Events {
    sandbox: String,
    /// The number of the first event to give. They count from 0.
    #[serde(default)]
    from: usize,
    /// Waits until there is one.
    #[serde(default)]
    wait: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    sandbox: String,
    /// The time between SIGTERM and the kill, in place of the policy's.
    grace: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Close {
    sandbox: String,
    grace: Option<Span>,
    /// In place of what `create` was told. For another process's attempt the default is `all`.
    keep: Option<Keep>,
}

#[derive(Serialize, JsonSchema)]
pub struct Closed {
    evidence: Evidence,
    /// Why the attempt is still on disk. Null if it was removed.
    kept: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    sandbox: String,
    /// Stops it if it is live, and drops work that was not applied.
    #[serde(default)]
    force: bool,
}

impl Description {
    pub fn new(evidence: Evidence, keep: Option<Keep>) -> Self {
        let Evidence { id, name, labels, engine, state, outcome, created, published, gaps, .. } =
            evidence;
        Self { id, name, labels, engine, state, outcome, created, published, gaps, keep }
    }
}

pub async fn open(call: Call, target: Target) -> Result<Description> {
    let keep = call.owned(&call.find(&target.sandbox)?).map(|owned| owned.keep);
    Ok(Description::new(evidence(call, target).await?, keep))
}

pub async fn list(call: Call, List { labels, all }: List) -> Result<Vec<Description>> {
    let (store, warn) = (call.state.store.clone(), call.warnings());
    let read = move || {
        let attempts = if all { store.all()? } else { store.unsettled()? };
        let read = |attempt: &AttemptDir| match attempt.evidence() {
            Err(error) => attempt.exists().then(|| warn(error.to_string())).and(None),
            Ok(evidence) => Some(evidence),
        };
        let found = attempts.iter().filter_map(read).filter(|evidence| {
            (all || evidence.state != record::State::Settled)
                && index::has_labels(&evidence.labels, &labels)
        });
        Ok(Vec::from_iter(found.map(|evidence| Description::new(evidence, None))))
    };
    let mut found = blocking(read).await?;
    for one in &mut found {
        one.keep = call.state.owned.borrow().get(&one.id).map(|owned| owned.keep);
    }
    Ok(found)
}

pub async fn evidence(call: Call, Target { sandbox }: Target) -> Result<Evidence> {
    let attempt = call.find(&sandbox)?;
    let owned = call.owned(&attempt).filter(|_| !attempt.exists());
    match owned.and_then(|owned| owned.supervisor.last_evidence()) {
        Some(last) => Ok(last),
        None => blocking(move || attempt.evidence()).await,
    }
}

pub async fn events(call: Call, Events { sandbox, from, wait }: Events) -> Result<EventPage> {
    let owned = call.owned(&call.find(&sandbox)?).ok_or_else(|| {
        ErrorKind::Unsupported
            .error("only the process that started an attempt gets its events")
            .remedy("ask for `receipts`, `questions` or `evidence`")
    })?;
    Ok(owned.events.page(from, wait).await)
}

pub async fn wait(call: Call, Target { sandbox }: Target) -> Result<Evidence> {
    let attempt = call.find(&sandbox)?;
    let evidence = match call.owned(&attempt) {
        Some(owned) => owned.supervisor.ended().await?,
        None => attempt.wait().await?,
    };
    attempts::status(&attempt, &evidence).map(|_| evidence)
}

pub async fn stop(call: Call, Stop { sandbox, grace }: Stop) -> Result<Evidence> {
    settle(&call, call.find(&sandbox)?, grace).await
}

pub async fn close(call: Call, Close { sandbox, grace, keep }: Close) -> Result<Closed> {
    close_one(&call, call.find(&sandbox)?, keep, grace).await
}

pub async fn remove(call: Call, Remove { sandbox, force }: Remove) -> Result<Empty> {
    let attempt = call.find(&sandbox)?;
    erase(&call, attempt.clone(), force).await?;
    forget(&call, &attempt).await;
    Ok(Empty {})
}

/// Closes every sandbox that the server owns, all at once.
pub async fn close_all(state: &Rc<State>) -> Result<()> {
    let mut closing = JoinSet::new();
    for attempt in state.owned.borrow().values().map(|owned| owned.attempt.clone()) {
        let call = Call { state: state.clone(), id: None, cancel: CancellationToken::new() };
        closing.spawn_local(async move { close_one(&call, attempt, None, None).await.map(drop) });
    }
    closing.join_all().await.into_iter().collect()
}

pub async fn close_one(
    call: &Call,
    attempt: AttemptDir,
    keep: Option<Keep>,
    grace: Option<Span>,
) -> Result<Closed> {
    let keep = keep.or(call.owned(&attempt).map(|owned| owned.keep)).unwrap_or(Keep::All);
    let close = async {
        if keep != Keep::Nothing {
            attempt.unmark_disposable()?;
        }
        let (evidence, ours) = (settle(call, attempt.clone(), grace).await?, attempt.clone());
        let kept = match keep {
            _ if !attempt.exists() => return Ok(Closed { evidence, kept: None }),
            Keep::All => Some("`keep` is `all`".into()),
            Keep::Work => blocking(move || Ok(ours.retention().map(|why| why.to_string()))).await?,
            Keep::Nothing => None,
        };
        if kept.is_none() {
            erase(call, attempt.clone(), keep == Keep::Nothing).await?;
        }
        Ok(Closed { evidence, kept })
    };
    let closed = close.await;
    forget(call, &attempt).await;
    closed
}

async fn settle(call: &Call, attempt: AttemptDir, grace: Option<Span>) -> Result<Evidence> {
    let evidence = match call.owned(&attempt) {
        Some(owned) => {
            owned.supervisor.stop(grace.map(|grace| grace.0));
            owned.supervisor.ended().await?
        }
        None => {
            let attempt = attempt.clone();
            blocking(move || runtime::block_on(attempts::stop(&attempt, grace))).await?
        }
    };
    attempts::status(&attempt, &evidence).map(|_| evidence)
}

async fn erase(call: &Call, attempt: AttemptDir, force: bool) -> Result<()> {
    let warnings = blocking(move || runtime::block_on(attempts::remove(&attempt, force))).await?;
    warnings.iter().map(ToString::to_string).for_each(&*call.warnings());
    Ok(())
}

/// Drops all that is held of an attempt that has ended.
async fn forget(call: &Call, attempt: &AttemptDir) {
    call.state.handles.remove_all_of(attempt);
    let owned = call.state.owned.borrow_mut().remove(attempt.id());
    // Dropping it joins the thread, which must be about to end by then.
    if let Some(owned) = owned {
        let _ = owned.supervisor.ended().await;
    }
}
