//! However an attempt ends, on every engine, nothing of it is left.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::on_every_engine;
use crate::support::{World, eventually, processes_with, signal};

/// A grandchild that leaves its session, forgets its environment and ignores SIGTERM.
fn stubborn(w: &World) -> (String, String) {
    let marker = format!("stubborn-{}", w.dir.file_name().unwrap().display());
    // Split, so that only the grandchild's own command line holds it.
    let (head, tail) = marker.split_at(4);
    let grandchild = "trap '' TERM; echo t > \"$1/file\"; echo ready; while :; do sleep 1; done";
    (
        marker.clone(),
        format!(
            "(setsid env -i sh -c \"{}\" '{head}''{tail}' \"${{TMPDIR:-/tmp}}\" &); sleep 600",
            grandchild.replace('"', "\\\"").replace('$', "\\$")
        ),
    )
}

#[track_caller]
fn assert_nothing_left(w: &World, evidence: &Value, outcome: &str, marker: &str) {
    assert_eq!(
        (&evidence["state"], &evidence["outcome"]["kind"]),
        (&json!("settled"), &json!(outcome))
    );
    assert_eq!(evidence["settlement"]["survivors"], json!([]));
    assert_eq!(processes_with(marker), [0; 0]);
    let dir = w.attempt_dir(evidence["id"].as_str().unwrap());
    for entry in fs::read_to_string(dir.join("processes.jsonl")).unwrap().lines() {
        let pid = serde_json::from_str::<Value>(entry).unwrap()["pid"].clone();
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        assert!(stat.is_empty() || stat.contains(") Z "), "{stat}");
    }
    for entry in fs::read_dir(dir).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let is_record = [".json", ".jsonl", ".log", ".log.1"].iter().any(|end| name.ends_with(end));
        assert!(is_record, "{name} is left");
    }
    let kept = |kind: &str| w.state.join(kind).join(evidence["id"].as_str().unwrap()).exists();
    assert!(!kept("workspaces") && (outcome == "lost" || !kept("homes")));
}

fn started(w: &World, flags: &[&str]) -> (String, String) {
    let (marker, script) = stubborn(w);
    let id = w.detach(&[flags, &["--grace", "200ms"]].concat(), &script);
    w.await_output(&id, "ready");
    // gVisor's processes are not the host's, which sees only the Sentry and its stubs.
    assert_eq!(processes_with(&marker).is_empty(), w.engine == "gvisor");
    (id, marker)
}

#[test]
fn the_deadline_leaves_nothing() {
    on_every_engine(|w| {
        let (marker, script) = stubborn(w);
        // On a busy machine the first deadline can come before the grandchild does.
        let met_the_grandchild = |timeout| {
            let ran = w.sh(&["--timeout", timeout, "--grace", "200ms"], &script);
            ran.exits(124).stdout == "ready\n"
        };
        assert!(["1s", "4s", "16s"].into_iter().any(met_the_grandchild));
        assert_nothing_left(w, &w.inspect("last"), "deadline", &marker);
    });
}

#[test]
fn cancellation_leaves_nothing_and_spares_a_bystander() {
    on_every_engine(|w| {
        let (id, marker) = started(w, &[]);
        let mut bystander = w.command("sleep").arg("600").spawn().unwrap();
        let evidence = w.cli(&format!("stop {id} --json")).json();
        let spared = bystander.try_wait().unwrap().is_none();
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
        assert!(spared);
        assert!(evidence["settlement"]["killed"].as_u64() >= Some(1), "{}", evidence["settlement"]);
        assert_nothing_left(w, &evidence, "cancelled", &marker);
    });
}

#[test]
fn the_worker_dies_with_its_supervisor_and_reconcile_settles_it() {
    on_every_engine(|w| {
        let (id, marker) = started(w, &[]);
        signal(w.inspect(&id)["supervisor"]["pid"].as_i64().unwrap(), Signal::KILL);
        eventually("it reads unknown", || w.inspect(&id)["state"] == "unknown");
        eventually("the worker dies unasked", || processes_with(&marker).is_empty());
        w.cli("reconcile").ok();
        assert_nothing_left(w, &w.inspect(&id), "lost", &marker);
    });
}

#[test]
fn the_death_of_init_ends_the_attempt() {
    on_every_engine(|w| {
        let (id, marker) = started(w, &[]);
        signal(w.inspect(&id)["observed"]["init_pid"].as_i64().unwrap(), Signal::KILL);
        w.cli(&format!("wait {id}")).exits(125);
        assert_nothing_left(w, &w.inspect(&id), "lost", &marker);
    });
}

#[test]
fn output_is_kept_within_its_cap_and_the_cap_ends_nothing() {
    on_every_engine(|w| {
        let policy = w.write(w.outside.join("policy.toml"), "[limits]\nlogs = '64k'\n");
        let id =
            w.detach(&["--policy", policy.to_str().unwrap()], "yes | head -c 4000000; echo end");
        w.cli(&format!("wait {id}")).ok();
        let kept = w.cli("logs").ok();
        assert!(
            kept.ends_with("y\nend") && (32 << 10..=64 << 10).contains(&kept.len()),
            "{}",
            kept.len()
        );
    });
}

#[test]
fn stop_reaches_a_supervisor_that_was_suspended() {
    crate::support::once(|w| {
        let (id, marker) = started(w, &[]);
        signal(w.inspect(&id)["supervisor"]["pid"].as_i64().unwrap(), Signal::STOP);
        assert_nothing_left(w, &w.cli("stop --json").json(), "cancelled", &marker);
    });
}

#[test]
fn the_deadline_holds_while_the_supervisor_is_suspended() {
    on_every_engine(|w| {
        let (id, marker) = started(w, &["--timeout", "3s"]);
        let supervisor = w.inspect(&id)["supervisor"]["pid"].as_i64().unwrap();
        signal(supervisor, Signal::STOP);
        eventually("the worker is ended", || processes_with(&marker).is_empty());
        signal(supervisor, Signal::CONT);
        w.cli(&format!("wait {id}")).exits(124);
        assert_nothing_left(w, &w.inspect(&id), "deadline", &marker);
    });
}
