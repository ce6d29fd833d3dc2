//! Serves the `immure` command inside: `call` and `grants`.

use std::fmt::Write;

use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::exec::wire::{self, CallReply, CallRequest};
use super::kinds;
use super::kinds::exec::{CLIENT_TIMEOUT, answer, deliver, error_reply};
use super::listeners::ConnectionPermit;
use super::net::Stream;
use super::shared::Relay;
use crate::base::Size;
use crate::base::text::{count, escape, shell_word};
use crate::record::{GrantState, GrantStatus};

pub async fn serve(relay: Relay, mut worker: Stream, _permit: ConnectionPermit) {
    let reply = match timeout(CLIENT_TIMEOUT, read_request(&mut worker)).await {
        Ok(Some(CallRequest::Call(call))) => answer(&relay, &mut worker, &call).await,
        Ok(Some(CallRequest::Grants { json })) => Some(render(&relay, json)),
        Ok(None) => Some(error_reply(wire::REFUSED, "the request is malformed, or over 128 KiB")),
        Err(_) => None,
    };
    if let Some(reply) = reply {
        deliver(&mut worker, &reply).await;
    }
}

async fn read_request(worker: &mut Stream) -> Option<CallRequest> {
    let mut head = [0; wire::HEAD];
    worker.read_exact(&mut head).await.ok()?;
    let length = wire::body_length(head, wire::MAX_REQUEST)?;
    let mut body = Vec::new();
    worker.take(length as u64).read_to_end(&mut body).await.ok()?;
    CallRequest::decode(&body).filter(|_| body.len() == length)
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    status: GrantStatus,
    usage: String,
}

impl Relay {
    /// The grants, as `immure grants` lists them inside.
    pub fn grants_for_worker(&self) -> String {
        String::from_utf8_lossy(&render(self, false).stdout).into()
    }
}

fn render(relay: &Relay, json: bool) -> CallReply {
    let active = relay.state().active.clone();
    let listed: Vec<Listed> = (relay.grants().into_iter().zip(active))
        .map(|(mut status, active)| {
            let protocol = kinds::of(&active.spec);
            status.grant.scope = protocol.scope_for_worker().unwrap_or(status.grant.scope);
            Listed { usage: protocol.usage(active.id(), status.port.unwrap_or_default()), status }
        })
        .collect();
    let text = match json {
        true => serde_json::to_string_pretty(&listed).unwrap_or_default() + "\n",
        false => prose(relay, &listed),
    };
    CallReply { status: 0, stdout: text.into_bytes(), stderr: Vec::new() }
}

fn prose(relay: &Relay, listed: &[Listed]) -> String {
    let mut text = String::new();
    for Listed { status, usage } in listed {
        let _ = writeln!(
            text,
            "{} ({}, {}): {}",
            status.id,
            status.kind,
            status.state,
            escape(&status.scope)
        );
        if status.state != GrantState::Active {
            continue;
        }
        let limits = [
            status.uses.map(|uses| format!("{} left", count(uses - status.used, "use"))),
            status.max_bytes.map(|most| format!("{} left", Size(most - status.bytes))),
            status
                .budget
                .map(|most| format!("budget {most}, spent {}", status.usage.unwrap_or_default())),
            status.expires_at.map(|end| format!("until {end:.0}")),
        ];
        let parts: Vec<_> =
            [escape(usage)].into_iter().chain(limits.into_iter().flatten()).collect();
        let _ = writeln!(text, "    {}", parts.join("; "));
    }
    if listed.is_empty() {
        text.push_str("There are no grants: nothing outside can be reached.\n");
    }
    let attempt = shell_word(&relay.config.attempt);
    text + &match relay.config.ask {
        Some(_) => "A request for any other host waits for your user's approval.\n".into(),
        None => {
            format!("For another host, ask your user to run: immure grant {attempt} --allow HOST\n")
        }
    }
}
