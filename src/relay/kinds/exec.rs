//! `exec` grants: a command on the host, which the worker runs with `immure call`.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::base::text::shell_word;
use crate::base::{ErrorKind, Result, Span};
use crate::policy::grant::{ExecGrant, GrantKind};
use crate::record::{GrantState, OperationOutcome, Refusal};
use crate::relay::access::AccessRequest;
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::{Denial, RuleMatch};
use crate::relay::config::{Config, Variables};
use crate::relay::exec::keys::Key;
use crate::relay::exec::wire::{self, Call, CallReply};
use crate::relay::exec::{Keeper, Program};
use crate::relay::net::Stream;
use crate::relay::net::pump::Direction;
use crate::relay::operation::Operation;
use crate::relay::protocol::Protocol;
use crate::relay::receipts::{Ending, LogEntry};
use crate::relay::shared::Relay;

const DEFAULT_TIMEOUT: Span = Span(Duration::from_secs(60));

/// For a request to arrive, and for a reply to be taken.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

const TIMED_OUT: u8 = 124;

struct HostCommand {
    program: Program,
    patterns: Vec<regex::Regex>,
}

impl Resources for HostCommand {}

#[async_trait]
impl Protocol for ExecGrant {
    async fn prepare(&self, config: &Config, variables: &Variables) -> Result<Box<dyn Resources>> {
        let patterns = self.patterns().map_err(|why| ErrorKind::InvalidInput.error(why))?;
        Ok(Box::new(HostCommand {
            program: Program::for_grant(config, self, variables)?,
            patterns,
        }))
    }

    fn usage(&self, id: &str, _: u16) -> String {
        let params = self.params.iter().map(|(name, pattern)| format!(" {name}=/{pattern}/"));
        format!("immure call {}{}", shell_word(id), params.collect::<String>())
    }

    /// Names only the program, since its arguments may hold the host's paths or secrets.
    fn scope_for_worker(&self) -> Option<String> {
        Some(format!("runs {} on the host", self.argv[0].rsplit('/').next().unwrap_or_default()))
    }
}

struct ExecRequest<'a> {
    call: &'a Call,
    values: &'a BTreeMap<String, String>,
}

impl AccessRequest for ExecRequest<'_> {
    fn kind(&self) -> &'static str {
        "exec"
    }

    fn describe(&self) -> String {
        let values = self.values.iter().map(|(name, value)| shell_word(format!("{name}={value}")));
        values
            .fold(format!("call {}", shell_word(&self.call.grant)), |line, word| line + " " + &word)
    }

    fn matches(&self, grant: &ActiveGrant) -> RuleMatch {
        match (&grant.spec.kind, grant.resources()) {
            _ if self.call.grant != grant.id() => RuleMatch::Unrelated,
            (GrantKind::Exec(exec), Some(HostCommand { patterns, .. })) => {
                exec.fill(patterns, self.values).map(|_| 0).into()
            }
            _ => RuleMatch::Mismatch("it is not an exec grant".into()),
        }
    }

    fn named_grant(&self) -> Option<&str> {
        Some(&self.call.grant)
    }

    fn key(&self) -> Option<&str> {
        self.call.key.as_deref()
    }
}

/// Sends a reply, and returns whether the client confirmed that it has all of it.
pub async fn deliver(worker: &mut Stream, reply: &CallReply) -> bool {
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

pub fn error_reply(status: u8, text: &str) -> CallReply {
    CallReply { status, stdout: Vec::new(), stderr: format!("immure: {text}\n").into_bytes() }
}

/// Authorises and runs one call. Returns a reply if that still has to be sent.
pub async fn answer(relay: &Relay, worker: &mut Stream, call: &Call) -> Option<CallReply> {
    let values: BTreeMap<_, _> = call.values.iter().cloned().collect();
    let access = &ExecRequest { call, values: &values };
    let explain = |status, ending: &Ending| error_reply(status, &relay.explain(access, ending));
    let refuse = |denial| Some(explain(wire::REFUSED, &relay.refuse(access, denial)));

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
                let entry = LogEntry::Replayed { grant: call.grant.clone(), key: name.clone() };
                relay.state().note(relay.now(), entry);
                deliver(worker, &result).await;
                return None;
            }
        }
    }

    let operation = match relay.admit(access) {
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
            OperationOutcome::Failed | OperationOutcome::Refused => key.forget(),
            // If this fails the record from before the start stands, and that says `unknown`.
            _ => drop(key.record(reply).await),
        }
    }
    operation.finish(ending);
    last_word
}

/// Refuses to replay stored output under a revoked or missing grant. The worker still learns the
/// status.
fn withheld(relay: &Relay, grant: &str, result: &CallReply) -> Option<Denial> {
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

/// The parts of a call that outlive its cancellation, so that they can be cleaned up.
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
        let Operation { relay, active, meter, .. } = self.operation;
        let failed = |why: String| Ending::new(OperationOutcome::Failed, why);
        let (GrantKind::Exec(grant), Some(HostCommand { program, patterns })) =
            (&active.spec.kind, active.resources())
        else {
            return Err(failed("the grant has no command".into()));
        };
        let args = grant.fill(patterns, values).map_err(failed)?;
        meter.spend(Direction::FromWorker, values.values().map(String::len).sum())?;
        let _turn = relay.commands.acquire().await;
        let started = Keeper::start(&relay.config, program, &args).await;
        let keeper = self.keeper.insert(started.map_err(|error| failed(error.to_string()))?);
        if let Some(key) = &self.key {
            let lost = "unknown: the call with this key was started, and its result was lost";
            (key.record(&error_reply(wire::REFUSED, lost)).await)
                .map_err(|error| failed(format!("cannot record the key: {error}")))?;
        }

        self.operation.begin();
        let limit = grant.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let Ok(result) = timeout(limit.0, keeper.run()).await else {
            self.stage = Stage::TimedOut;
            return Err(Ending::new(
                OperationOutcome::Cancelled,
                format!("it ran for over {limit}"),
            ));
        };
        let reply = program.redact(result?);
        self.operation.set_status(reply.status.into());
        meter.spend(Direction::ToWorker, reply.stdout.len() + reply.stderr.len())?;
        self.stage = Stage::Delivering;
        if let Some(key) = self.key.take() {
            let _ = key.record(&reply).await;
        }
        (deliver(worker, &reply).await.then_some(())).ok_or_else(|| {
            Ending::new(OperationOutcome::Unacknowledged, "the worker did not take the reply")
        })
    }
}
