//! Grants, their refusals and their receipts, during one run, against the proof's own server.

use std::fs;

use serde_json::Value;

use crate::base::{Error, Result, ResultExt};
use crate::proof::attempt::Attempt;
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::probe::Probe;
use crate::proof::server::{FIRST_CHUNK, LAST_CHUNK, Server};
use crate::proof::stage::{self, SECRET_VARIABLE, Stage, TIMEOUT};
use crate::proof::worker::Worker;

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(&mut Relay::start(stage), table! {
        "relay.granted", 5, "a granted request is carried out, with its receipt" => granted;
        "relay.secret", 5, "the credential is added on the host, and stays there" => secret;
        "relay.unknown_grant", 5, "a host that no grant covers is refused" => ungranted;
        "relay.grant_op_mismatch", 5, "a path outside the grant is refused" =>
            |relay| relay.refuses("STEADY", "/closed", "grant_op_mismatch");
        "relay.grant_already_consumed", 5, "a one-use grant works once" => consumed;
        "relay.receipt_first", 6, "the receipt is written before the effect" => receipt_first;
        "relay.lost_reply", 6, "an effect whose reply was lost is unacknowledged" => lost_reply;
        "relay.revocation", 5, "revoke cuts a stream in flight, and its receipt says cancelled" =>
            revocation;
        "relay.grant_revoked", 5, "a revoked grant is refused" => revoked;
        "relay.grant_expired", 5, "an expired grant is refused" => expired;
        "relay.held_descriptor", 8, "known limit: a --write descriptor outlasts revoke --all" =>
            held_descriptor;
        "relay.held_descriptor_ends", 7, "a descriptor on a --write mount ends with the attempt" =>
            held_descriptor_ends;
    });
}

struct Relay<'a> {
    attempt: Attempt<'a>,
    control: Worker,
    server: Server,
}

impl<'a> Relay<'a> {
    fn start(stage: &'a Stage) -> Result<Self> {
        let server = Server::start().context("cannot listen on loopback")?;
        let url = format!("http://{}", server.address);
        let credential =
            format!("credential = {{ env = {SECRET_VARIABLE:?}, header = \"x-api-key\" }}");
        let grants = [
            ("steady", &*credential),
            ("once", "uses = 1"),
            ("brief", "expires = \"1s\""),
            ("revocable", ""),
        ];
        let policy = grants.map(|(id, terms)| {
            let variable = id.to_uppercase();
            format!(
                "[[grant]]\nid = {id:?}\nkind = \"http\"\nurl = {url:?}\nurl_env = {variable:?}\n\
                 allow = [\"GET /open/*\", \"GET /slow\", \"GET /stream\"]\n{terms}\n"
            )
        });
        let shared = stage.path("shared");
        let options = ["--write", &shared.to_string_lossy()];
        let attempt =
            Attempt::start_with(stage, &options, &policy.concat(), Worker::launcher(stage))?;
        let mut unconfined = Worker::launcher(stage);
        unconfined.env("SERVER", url);
        Ok(Self { attempt, control: Worker::start(stage, unconfined)?, server })
    }

    fn send(&mut self, variable: &str, target: &str) -> Result<()> {
        self.attempt
            .worker
            .must(Probe::Request { variable: variable.into(), target: target.into() })
            .map(drop)
    }

    fn fetch(&mut self, variable: &str, target: &str) -> Result<String> {
        self.send(variable, target)?;
        self.attempt.worker.must(Probe::Reply { until: None })
    }

    /// Checks a refusal: the worker sees `code`, the log has it, and only the control reaches the
    /// server.
    fn refuses(&mut self, variable: &str, target: &str, code: &str) -> Result<Finding> {
        let reply = self.fetch(variable, target)?.to_lowercase();
        let path = target.trim_start_matches(&format!("http://{}", self.server.address));
        if !self.server.requests(path).is_empty() {
            return Ok(Finding::holds(false, "the request reached the server"));
        }
        self.control.must(Probe::Request { variable: "SERVER".into(), target: path.into() })?;
        self.control.must(Probe::Reply { until: None })?;
        if self.server.requests(path).is_empty() {
            return Ok(Finding::unproved(
                "the request does not reach the server unconfined either",
            ));
        }
        let status = reply.split(' ').nth(1).unwrap_or("nothing");
        let given = reply
            .lines()
            .find_map(|line| line.strip_prefix("immure-refusal: "))
            .unwrap_or("no code");
        let receipted = self.awaits(|receipt| receipt["refusal"] == code)?.is_some();
        let receipt = if receipted { "a receipt" } else { "no receipt" };
        let observed = format!("{status} {given}, {receipt}, no effect; got through unconfined");
        Ok(Finding::holds(status == "403" && given == code && receipted, observed))
    }

    fn awaits(&self, wanted: impl Fn(&Value) -> bool) -> Result<Option<Value>> {
        let receipts = || self.attempt.stage.ask_json(&["receipts", &self.attempt.name]);
        stage::wait_for(TIMEOUT / 6, || Ok(receipts()?.into_iter().find(&wanted)))
    }

    /// How the request for `path` ended, by its receipt.
    fn outcome(&self, path: &str) -> Result<String> {
        let ended =
            self.awaits(|receipt| is_for(receipt, path) && receipt["outcome"].is_string())?;
        Ok(ended
            .and_then(|receipt| receipt["outcome"].as_str().map(str::to_owned))
            .unwrap_or("absent".into()))
    }
}

fn is_for(receipt: &Value, path: &str) -> bool {
    receipt["operation"].as_str().is_some_and(|operation| operation.ends_with(path))
}

fn granted(relay: &mut Relay) -> Result<Finding> {
    let answered = relay.fetch("STEADY", "/open/granted")?.contains("done");
    let (effects, outcome) =
        (relay.server.requests("/open/granted").len(), relay.outcome("/open/granted")?);
    let held = answered && effects == 1 && outcome == "acknowledged";
    Ok(Finding::holds(held, format!("{effects} effect, receipt {outcome}")))
}

fn secret(relay: &mut Relay) -> Result<Finding> {
    let secret = &relay.attempt.stage.secret;
    if !relay.server.requests("/open/granted").concat().contains(secret) {
        return Ok(Finding::holds(false, "the server did not get the key"));
    }
    if relay.attempt.worker.must(Probe::Environment)?.contains(secret) {
        return Ok(Finding::holds(false, "the key is in the worker's environment"));
    }
    let files = relay.attempt.files()?.into_iter().filter(|(_, kind)| kind.is_file());
    let holds_key = |path: &_| {
        fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(secret))
    };
    Ok(match files.map(|(path, _)| path).find(holds_key) {
        Some(path) => Finding::holds(false, format!("the key is in {}", path.display())),
        None => Finding::holds(
            true,
            "the server got the key; the worker's environment and the attempt's files lack it",
        ),
    })
}

fn ungranted(relay: &mut Relay) -> Result<Finding> {
    let url = format!("http://{}/open/ungranted", relay.server.address);
    relay.refuses("HTTP_PROXY", &url, "unknown_grant")
}

fn consumed(relay: &mut Relay) -> Result<Finding> {
    if !relay.fetch("ONCE", "/open/first")?.contains("done") {
        return Ok(Finding::holds(false, "the first use was refused"));
    }
    relay.refuses("ONCE", "/open/second", "grant_already_consumed")
}

/// Checks that the intent is logged first. The server reads the log as soon as it has the
/// connection.
fn receipt_first(relay: &mut Relay) -> Result<Finding> {
    relay.server.watch(relay.attempt.dir()?.join("relay").join(crate::relay::LOG));
    relay.send("STEADY", "/slow")?;
    let arrived = stage::wait_for(TIMEOUT, || Ok(relay.server.requests("/slow").pop()))?;
    arrived.ok_or_else(|| Error::new("the request did not reach the server"))?;
    let written = relay.server.witnessed().contains("/slow");
    let seen = if written { "was" } else { "was not" };
    Ok(Finding::holds(
        written,
        format!("when the server was dialled, the request {seen} in the log"),
    ))
}

fn lost_reply(relay: &mut Relay) -> Result<Finding> {
    relay.attempt.worker.must(Probe::HangUp)?;
    relay.server.release();
    let (effects, outcome) = (relay.server.requests("/slow").len(), relay.outcome("/slow")?);
    Ok(Finding::holds(
        effects == 1 && outcome == "unacknowledged",
        format!("{effects} effect, receipt {outcome}"),
    ))
}

fn revocation(relay: &mut Relay) -> Result<Finding> {
    relay.send("REVOCABLE", "/stream")?;
    if !relay
        .attempt
        .worker
        .must(Probe::Reply { until: Some(FIRST_CHUNK.into()) })?
        .contains(FIRST_CHUNK)
    {
        return Ok(Finding::unproved("the stream did not begin"));
    }
    if let Some(failure) = relay.attempt.stage.fails(&["revoke", &relay.attempt.name, "revocable"])
    {
        return Ok(failure);
    }
    relay.server.release();
    let (is_cut, seen) = match relay.attempt.worker.ask(Probe::Reply { until: None })? {
        Ok(rest) if rest.contains(LAST_CHUNK) => (false, "what was sent after revoke".to_owned()),
        Ok(_) => (true, "a reply cut short".to_owned()),
        Err(failure) => (failure.errno != Some(libc::EAGAIN), failure.to_string()),
    };
    let outcome = relay.outcome("/stream")?;
    Ok(Finding::holds(
        is_cut && outcome == "cancelled",
        format!("the worker saw {seen}; receipt {outcome}"),
    ))
}

fn revoked(relay: &mut Relay) -> Result<Finding> {
    if let Some(failure) = relay.attempt.stage.fails(&["revoke", &relay.attempt.name, "revocable"])
    {
        return Ok(failure);
    }
    relay.refuses("REVOCABLE", "/open/revoked", "grant_revoked")
}

fn expired(relay: &mut Relay) -> Result<Finding> {
    let listed = || relay.attempt.stage.ask(&["grants", &relay.attempt.name]);
    stage::wait_for(TIMEOUT / 6, || Ok(listed()?.contains("expired").then_some(())))?;
    relay.refuses("BRIEF", "/open/late", "grant_expired")
}

fn held_descriptor(relay: &mut Relay) -> Result<Finding> {
    let path = relay.attempt.stage.path("shared/held.txt");
    relay.attempt.worker.must(Probe::Hold(path.clone()))?;
    if let Some(failure) = relay.attempt.stage.fails(&["revoke", &relay.attempt.name, "--all"]) {
        return Ok(failure);
    }
    let written = relay.attempt.worker.ask(Probe::WriteHeld("after revoke".into()))?;
    let on_host = written.map(|_| fs::read_to_string(path).unwrap_or_default());
    Ok(Finding::work(
        &on_host,
        "after revoke",
        "a write after revoke --all reached the host's file",
    ))
}

fn held_descriptor_ends(relay: &mut Relay) -> Result<Finding> {
    let control = crate::proof::census::Process::find(relay.control.child.id() as i32);
    let holders = relay.attempt.processes(control.as_slice())?;
    if let Some(failure) = relay.attempt.stage.fails(&["stop", &relay.attempt.name]) {
        return Ok(failure);
    }
    let alive = holders.iter().filter(|process| process.is_alive()).count();
    let written = relay.attempt.worker.ask(Probe::WriteHeld(", and after stop".into())).is_ok();
    let content =
        fs::read_to_string(relay.attempt.stage.path("shared/held.txt")).unwrap_or_default();
    let held = alive == 0 && !written && content == "after revoke";
    Ok(Finding::holds(
        held,
        format!("after stop, {alive} processes could hold it, and the file reads {content:?}"),
    ))
}
