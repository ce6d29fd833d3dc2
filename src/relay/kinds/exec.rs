//! `exec` grants: a command on the host, which the worker runs with `immure call`.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::base::text::shell_word;
use crate::base::{ErrorKind, Result, Span};
use crate::policy::grant::{ExecGrant, GrantKind, PullRequestGrant};
use crate::record::{GrantState, OperationOutcome, Refusal};
use crate::relay::access::AccessRequest;
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::{Denial, RuleMatch};
use crate::relay::config::{Config, Variables};
use crate::relay::exec::keys::Key;
use crate::relay::exec::wire::{self, Call, CallReply};
use crate::relay::exec::{Keeper, Program};
use crate::relay::git::Forge;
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

/// What `immure call` runs for a grant.
pub struct HostCommand {
    program: Program,
    template: ExecGrant,
    patterns: Vec<regex::Regex>,
    /// What a call must pass first, if it opens a pull request.
    pub forge: Option<Forge>,
}

impl Resources for HostCommand {}

impl HostCommand {
    pub fn new(program: Program, template: ExecGrant) -> Result<Self> {
        let patterns = template.patterns().map_err(|why| ErrorKind::InvalidInput.error(why))?;
        Ok(Self { program, template, patterns, forge: None })
    }

    /// The arguments for `values`, or why `grant` does not allow them.
    fn fill(
        &self,
        grant: &GrantKind,
        values: &BTreeMap<String, String>,
    ) -> Result<Vec<String>, String> {
        match (grant, &self.forge) {
            (GrantKind::PullRequest(terms), Some(forge)) => {
                self.template.fill(&self.patterns, &forge.complete(terms, values)?)
            }
            _ => self.template.fill(&self.patterns, values),
        }
    }
}

#[async_trait]
impl Protocol for ExecGrant {
    async fn prepare(&self, config: &Config, variables: &Variables) -> Result<Box<dyn Resources>> {
        Ok(Box::new(HostCommand::new(Program::for_grant(config, self, variables)?, self.clone())?))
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
    /// Whether it is only the check that comes before a pull request.
    is_check: bool,
}

impl AccessRequest for ExecRequest<'_> {
    fn kind(&self) -> &'static str {
        "exec"
    }

    fn describe(&self) -> String {
        let values = self.values.iter().map(|(name, value)| shell_word(format!("{name}={value}")));
        values.fold(
            format!(
                "{} {}",
                if self.is_check { "check" } else { "call" },
                shell_word(&self.call.grant)
            ),
            |line, word| line + " " + &word,
        )
    }

    fn matches(&self, grant: &ActiveGrant) -> RuleMatch {
        match grant.resources::<HostCommand>() {
            _ if !grant.belongs_to(&self.call.grant) => RuleMatch::Unrelated,
            Some(command) => command.fill(&grant.spec.kind, self.values).map(|_| 0).into(),
            None => RuleMatch::Mismatch("it is not an exec grant".into()),
        }
    }

    fn proposal(&self, grant: &ActiveGrant) -> Option<GrantKind> {
        let GrantKind::PullRequest(terms) = &grant.spec.kind else { return None };
        let branch = self.values.get("branch").filter(|name| !name.contains('*'))?.parse().ok()?;
        Some(GrantKind::PullRequest(PullRequestGrant { branches: vec![branch], ..terms.clone() }))
    }

    fn is_free(&self) -> bool {
        self.is_check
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
    let access = &ExecRequest { call, values: &values, is_check: false };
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

    let admitted = async {
        tokio::select! {
            biased;
            () = relay.await_approval(access) => {}
            () = worker.read_ahead_to_end() => {}
        }
        check_branch(relay, &ExecRequest { is_check: true, ..*access }).await?;
        relay.admit(access)
    };
    let operation = match admitted.await {
        Ok(operation) => operation,
        Err(refusal) => return Some(explain(wire::REFUSED, &refusal)),
    };
    let mut run = Run { operation: &operation, key, stage: Stage::Running };
    let ending = operation.run(run.perform(worker, &values)).await;
    let Run { key, stage, .. } = run;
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

/// Refuses a pull request from a branch that was never pushed, before it takes the grant's one use.
async fn check_branch(relay: &Relay, access: &ExecRequest<'_>) -> Result<(), Ending> {
    let active = {
        let state = relay.state();
        state.decide(access, relay.now()).ok().map(|slot| state.active[slot].clone())
    };
    let forge =
        active.as_ref().and_then(|active| active.resources::<HostCommand>()?.forge.as_ref());
    let Some((forge, branch)) = forge.zip(access.values.get("branch")) else { return Ok(()) };
    let operation = relay.admit(access)?;
    let ending = operation.run(forge.remote.require_branch(&operation, branch)).await;
    operation.finish(ending.clone());
    if ending == Ending::ACKNOWLEDGED { Ok(()) } else { Err(ending) }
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
        let command: &HostCommand =
            active.resources().ok_or_else(|| failed("the grant has no command".into()))?;
        let HostCommand { program, template: grant, .. } = command;
        let args = command.fill(&active.spec.kind, values).map_err(failed)?;
        meter.spend(Direction::FromWorker, values.values().map(String::len).sum())?;
        let _turn = relay.commands.acquire().await;
        let started = Keeper::start(&relay.config, program, &args).await;
        let mut keeper = self.operation.keeper.lock().await;
        let keeper = keeper.insert(started.map_err(|error| failed(error.to_string()))?);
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
        let (reply, redactor) = (result?, self.operation.counted(program.redactor.clone()));
        let redact = |text: Vec<u8>| redactor.redact(&text).unwrap_or(text);
        let reply = CallReply {
            status: reply.status,
            stdout: redact(reply.stdout),
            stderr: redact(reply.stderr),
        };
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
