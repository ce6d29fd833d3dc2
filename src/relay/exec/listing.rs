//! `immure grants` inside: what the worker may do, and how.

use std::fmt::Write;

use serde::Serialize;

use super::wire::Reply;
use crate::policy::grant::{GrantKind, GrantSpec};
use crate::relay::{GrantState, GrantStatus, Relay};
use crate::text::{count, escape, shell_word};
use crate::units::Size;

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    status: GrantStatus,
    usage: String,
}

pub fn render(relay: &Relay, json: bool) -> Reply {
    let held = relay.state().held.clone();
    let listed: Vec<Listed> = (relay.grants().into_iter().zip(held))
        .map(|(mut status, held)| {
            // The command line is the host's business, and may name its paths or secrets.
            if let GrantKind::Exec(exec) = &held.spec.kind {
                let program = exec.argv[0].rsplit('/').next().unwrap_or_default();
                status.grant.scope = format!("runs {program} on the host");
            }
            Listed { usage: usage(&held.spec, status.port), status }
        })
        .collect();
    let text = match json {
        true => serde_json::to_string_pretty(&listed).unwrap_or_default() + "\n",
        false => prose(relay, &listed),
    };
    Reply { status: 0, stdout: text.into_bytes(), stderr: Vec::new() }
}

fn usage(spec: &GrantSpec, port: Option<u16>) -> String {
    let port = port.unwrap_or_default();
    match &spec.kind {
        GrantKind::Http(_) => format!("send requests to http://127.0.0.1:{port}"),
        GrantKind::Tunnel(_) => "connect through $HTTPS_PROXY, as most programs do".into(),
        GrantKind::Port(_) => format!("connect to 127.0.0.1:{port}"),
        GrantKind::Exec(exec) => {
            let params = exec.params.iter().map(|(name, pattern)| format!(" {name}=/{pattern}/"));
            format!("immure call {}{}", shell_word(spec.id()), params.collect::<String>())
        }
    }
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
