//! The door of `immure call` and `immure grants`, and the `exec` grants behind it.

mod keeper;
mod keys;
mod listing;
mod program;
#[path = "../../init/call/wire.rs"]
pub mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

pub use keeper::Keeper;
pub use keys::inherit_keys;
pub use program::{Program, writable_by_worker};

use super::authority::Denial;
use super::door::Seat;
use super::net::Stream;
use super::operation::{Direction, Operation};
use super::receipts::{Ending, Entry, Outcome};
use super::want::Want;
use super::{GrantState, Refusal, Relay};
use crate::policy::grant::GrantKind;
use crate::units::Span;
use keys::Key;
use wire::{Call, Reply, Request};

/// How many host commands run, or have their output in memory, at once. Others wait their turn.
pub const MOST_COMMANDS: usize = 8;

/// The start of the name of a command's empty directory.
const SCRATCH: &str = "command-";
const DEFAULT_TIMEOUT: Span = Span(Duration::from_secs(60));
/// For a request to arrive, and for a reply to be taken.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const TIMED_OUT: u8 = 124;

pub async fn serve(relay: Relay, mut worker: Stream, _seat: Seat) {
    let reply = match timeout(CLIENT_TIMEOUT, read_request(&mut worker)).await {
        Ok(Some(Request::Call(call))) => answer(&relay, &mut worker, &call).await,
        Ok(Some(Request::Grants { json })) => Some(listing::render(&relay, json)),
        Ok(None) => Some(complaint(wire::REFUSED, "the request is malformed, or over 128 KiB")),
        Err(_) => None,
    };
    if let Some(reply) = reply {
        deliver(&mut worker, &reply).await;
    }
}

async fn read_request(worker: &mut Stream) -> Option<Request> {
    let mut head = [0; wire::HEAD];
    worker.read_exact(&mut head).await.ok()?;
    let length = wire::body_length(head, wire::LARGEST_REQUEST)?;
    let mut body = Vec::new();
    worker.take(length as u64).read_to_end(&mut body).await.ok()?;
    Request::decode(&body).filter(|_| body.len() == length)
}

/// True once the client has said that it has the whole reply.
async fn deliver(worker: &mut Stream, reply: &Reply) -> bool {
    let exchange = async {
        worker.write_all(&reply.encode()).await?;
        worker.flush().await?;
        worker.read_u8().await
    };
    let delivered = matches!(timeout(CLIENT_TIMEOUT, exchange).await, Ok(Ok(wire::RECEIVED)));
    if delivered {
        worker.end_orderly();
    }
    delivered
}

fn complaint(status: u8, text: &str) -> Reply {
    Reply { status, stdout: Vec::new(), stderr: format!("immure: {text}\n").into_bytes() }
}

/// Returns what is still to be said to the worker.
async fn answer(relay: &Relay, worker: &mut Stream, call: &Call) -> Option<Reply> {
    let values: BTreeMap<_, _> = call.values.iter().cloned().collect();
    let want = Want::Exec { grant: &call.grant, values: &values, key: call.key.as_deref() };
    let explain =
        |status, ending: &Ending| complaint(status, &relay.explain(&want.describe(), ending));
    let refuse = |denial| Some(explain(wire::REFUSED, &relay.refuse(want, denial)));

    let mut key = None;
    if let Some(name) = &call.key {
        let claimed = key.insert(Key::claim(relay, &call.grant, name, &values).await);
        let _turn = relay.commands.acquire().await;
        match claimed.recorded() {
            Ok(None) => {}
            Err(why) => return refuse(Denial::mismatch(&call.grant, &why)),
            Ok(Some(result)) => {
                if let Some(denial) = withheld(relay, &call.grant, &result) {
                    return refuse(denial);
                }
                let entry = Entry::Replayed { grant: call.grant.clone(), key: name.clone() };
                relay.state().note(relay.now(), entry);
                deliver(worker, &result).await;
                return None;
            }
        }
    }

    let operation = match relay.admit(want) {
        Ok(operation) => operation,
        Err(refusal) => return Some(explain(wire::REFUSED, &refusal)),
    };
    let mut run = Run { operation: &operation, key, keeper: None, stage: Stage::Running };
    let ending = operation.run(run.perform(worker, &values)).await;
    let Run { key, keeper, stage, .. } = run;
    let ending = match keeper {
        Some(keeper) => keeper.end().await.unwrap_or(ending),
        None => ending,
    };
    let status = if stage == Stage::TimedOut { TIMED_OUT } else { wire::REFUSED };
    let last_word = (stage != Stage::Delivering).then(|| explain(status, &ending));
    if let (Some(key), Some(reply)) = (key, &last_word) {
        match ending.outcome {
            Outcome::Failed | Outcome::Refused => key.forget(),
            // If this fails the record from before the start stands, and that says `unknown`.
            _ => drop(key.record(reply).await),
        }
    }
    operation.finish(ending);
    last_word
}

/// After a revocation the worker still learns what happened, but gets no more of the output.
fn withheld(relay: &Relay, grant: &str, result: &Reply) -> Option<Denial> {
    let state = relay.state();
    let latest = state.ledger.grants.iter().rfind(|known| known.id == grant);
    let (refusal, why) = match latest.map(|known| known.state(relay.now())) {
        Some(GrantState::Revoked) => (Refusal::GrantRevoked, "was revoked"),
        None => (Refusal::UnknownGrant, "is not given"),
        Some(_) => return None,
    };
    let reason = format!(
        "the grant `{grant}` {why}; the call with this key had started, and ended with status {}",
        result.status
    );
    Some(Denial { refusal, grant: Some(grant.into()), reason })
}

#[derive(PartialEq)]
enum Stage {
    Running,
    TimedOut,
    Delivering,
}

/// What must outlive a cut, to be cleared up after it.
struct Run<'a> {
    operation: &'a Operation,
    key: Option<Key>,
    keeper: Option<Keeper>,
    stage: Stage,
}

impl Run<'_> {
    async fn perform(
        &mut self,
        worker: &mut Stream,
        values: &BTreeMap<String, String>,
    ) -> Result<(), Ending> {
        let Operation { relay, held, meter, .. } = self.operation;
        let failed = |why: String| Ending::new(Outcome::Failed, why);
        let (GrantKind::Exec(grant), Some(program)) = (&held.spec.kind, &held.program) else {
            return Err(failed("the grant has no command".into()));
        };
        let args = grant.fill(&held.patterns, values).map_err(failed)?;
        meter.spend(Direction::FromWorker, values.values().map(String::len).sum())?;
        let _turn = relay.commands.acquire().await;
        let started = Keeper::start(&relay.config, program, &args).await;
        let keeper = self.keeper.insert(started.map_err(|error| failed(error.to_string()))?);
        if let Some(key) = &self.key {
            let lost = "unknown: the call with this key was started, and its result was lost";
            (key.record(&complaint(wire::REFUSED, lost)).await)
                .map_err(|error| failed(format!("cannot record the key: {error}")))?;
        }

        self.operation.begin();
        let limit = grant.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let Ok(result) = timeout(limit.0, keeper.run()).await else {
            self.stage = Stage::TimedOut;
            return Err(Ending::new(Outcome::Cancelled, format!("it ran for over {limit}")));
        };
        let reply = program.blot(result?);
        self.operation.set_status(reply.status.into());
        meter.spend(Direction::ToWorker, reply.stdout.len() + reply.stderr.len())?;
        self.stage = Stage::Delivering;
        if let Some(key) = self.key.take() {
            let _ = key.record(&reply).await;
        }
        (deliver(worker, &reply).await.then_some(())).ok_or_else(|| {
            Ending::new(Outcome::Unacknowledged, "the worker did not take the reply")
        })
    }
}

/// Removes the directories of the commands that a dead supervisor was running.
pub fn remove_scratch(dir: &std::path::Path) {
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(SCRATCH) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
