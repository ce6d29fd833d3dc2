//! A supervisor that is killed.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::server::{self, Server};
use crate::support::{Run, World, as_each_user, eventually, everywhere, processes_with};
use crate::{endings, exec, http, policy, receipts};

/// In the foreground, `run` is the supervisor.
fn supervise(world: &World, name: &str, policy: &str, script: &str) -> Child {
    let mut run = world.worker(&["--name", name, policy], script);
    run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn crash(world: &World, name: &str, mut supervisor: Child) {
    supervisor.kill().unwrap();
    supervisor.wait().unwrap();
    // A child that was between fork and exec holds the supervisor's lock a moment longer.
    eventually("the attempt reads as unknown", || world.inspect(name)["state"] == "unknown");
}

#[test]
fn what_was_open_is_unknown_and_what_was_spent_stays_spent() {
    everywhere(|world| {
        let server = Server::web();
        let nap = format!("602.{}", server.port());
        let grants = http("pay", &server, "uses = 1")
            + &http("gone", &server, "")
            + &exec(world, "slow", "echo >> $0/runs; setsid sleep $1 & sleep $1", "");
        let (policy, call) =
            (policy(world, &grants), format!("immure call slow text={nap} --key k"));
        let supervisor = supervise(world, "w", &policy, &format!("curl -s $PAY/hold & {call}"));
        let sleepers = || processes_with(&format!("sleep {nap}")).len();
        eventually("both are under way", || server.requests().len() == 1 && sleepers() == 2);
        world.cli("revoke w gone").ok();
        crash(world, "w", supervisor);

        eventually("the command has died with the supervisor", || sleepers() == 0);
        world.cli("receipts w").exits(0).says("immure reconcile w");
        world.cli("reconcile").ok();
        let mut endings = endings(world, 2);
        endings.sort();
        assert_eq!(endings, ["pay unknown", "slow unknown"]);

        let again = format!("curl -s $PAY $GONE; {call}");
        let resumed =
            world.immure(["resume", "w", &policy, "--", "sh", "-c", &again]).output().unwrap();
        let resumed = crate::support::Ran::from(resumed);
        resumed.exits(125).says("its result was lost");
        assert!(
            ["grant_already_consumed", "grant_revoked"]
                .iter()
                .all(|code| resumed.stdout.contains(code))
        );
        assert_eq!(
            (server.requests().len(), world.read(world.outside.join("runs"))),
            (1, "\n".into())
        );
        server.release();
    });
}

#[test]
fn over_two_hundred_kills_at_random_points_no_effect_lacks_a_receipt() {
    const KILLS_FOR_EACH_USER: u64 = 100;
    as_each_user(|world| {
        let server = Server::web();
        let policy =
            policy(world, &(http("pay", &server, "") + &exec(world, "mark", ": > $0/mark-$1", "")));
        let rounds =
            if crate::support::is_root() { KILLS_FOR_EACH_USER } else { 2 * KILLS_FOR_EACH_USER };
        let (mut seed, mut outcomes) = (3u64, BTreeMap::new());
        for round in 0..rounds {
            let script = format!(
                "curl -s -Z --parallel-max 4 -d x \"$PAY/{round}-[1-99999]\" &
                 n=0; while n=$((n+1)); do immure call mark text={round}-$n; done"
            );
            let supervisor = supervise(world, &format!("k{round}"), &policy, &script);
            let ours = format!("/{round}-");
            let begun = || {
                server
                    .seen
                    .requests
                    .lock()
                    .unwrap()
                    .iter()
                    .any(|r| r.second_word().starts_with(&ours))
            };
            server::eventually("the first effect has happened", begun);
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            std::thread::sleep(Duration::from_micros((seed >> 33) % 30_000));
            crash(world, &format!("k{round}"), supervisor);
            world.cli("reconcile").ok();
            for receipt in receipts(world, &format!("k{round}")) {
                let text = |field: &str| receipt[field].as_str().expect("it is closed").to_owned();
                outcomes.insert(text("operation"), text("outcome"));
            }
        }
        eventually("the server has read everything", || server.open() == 0);

        let requests = server.requests().into_iter().map(|r| format!("POST {}", r.second_word()));
        let names =
            std::fs::read_dir(&world.outside).unwrap().map(|file| file.unwrap().file_name());
        let marks = names.filter_map(|name| {
            Some(format!("call mark text={}", name.to_str()?.strip_prefix("mark-")?))
        });
        let effects: std::collections::BTreeSet<String> = requests.chain(marks).collect();
        for effect in &effects {
            let outcome = outcomes.get(effect).map(String::as_str);
            assert!(
                matches!(outcome, Some("acknowledged" | "unacknowledged" | "unknown")),
                "{effect}: {outcome:?}"
            );
        }
        let with =
            |wanted: &'static str| outcomes.iter().filter(move |(_, outcome)| *outcome == wanted);
        assert!(with("acknowledged").all(|(operation, _)| effects.contains(operation)));
        eprintln!("{} effects, {} unknown", effects.len(), with("unknown").count());
        assert!(
            with("unknown").any(|(operation, _)| effects.contains(operation)),
            "no kill hit an operation"
        );
        assert!(effects.iter().any(|effect| effect.starts_with("call")), "no command ever ran");
    });
}

#[test]
fn a_spent_grant_stays_spent_through_a_resume_whose_policy_lacks_it() {
    crate::support::once(|world| {
        let grants = [("used", "uses = 1"), ("revoked", ""), ("fresh", "")];
        let grants = grants.map(|(id, more)| crate::exec(world, id, "echo ran $1", more)).concat();
        crate::start(world, &grants);
        world.exec("w", "immure call used text=").ok();
        for line in ["revoke w revoked", "stop w"] {
            world.cli(line).ok();
        }
        for _ in 0..2 {
            world
                .immure(["resume", "w", &crate::policy(world, ""), "--", "touch", "work"])
                .run()
                .ok();
        }
        world.cli("gc").ok();
        let calls = "for id in used revoked fresh; do immure call $id text=$id; done";
        let ran = world
            .immure(["resume", "w", &crate::policy(world, &grants), "--", "sh", "-c", calls])
            .run();
        assert_eq!(ran.says("grant_already_consumed").says("grant_revoked").ok(), "ran fresh");
    });
}

#[test]
fn a_receipt_log_that_lost_its_end_refuses_the_resume() {
    for damage in ["truncate -s -1", "sed -i '$d'", "rm"] {
        crate::support::once(|world| {
            let id = crate::start(world, &crate::exec(world, "g", "true", ""));
            for line in ["revoke w g", "stop w"] {
                world.cli(line).ok();
            }
            world
                .unconfined(&format!("{damage} $IMMURE_HOME/attempts/{id}/relay/receipts.jsonl"))
                .ok();
            world.cli("resume w -- immure call g text=").refused(&["does not end as"]);
            assert_eq!(world.inspect("w")["id"], id);
        });
    }
}

#[test]
fn revoke_says_that_a_suspended_supervisor_gave_no_answer_and_takes_effect_later() {
    crate::support::once(|world| {
        crate::start(world, &crate::exec(world, "g", "true", ""));
        let supervisor = world.inspect("w")["supervisor"]["pid"].as_i64().unwrap();
        crate::support::signal(supervisor, rustix::process::Signal::STOP);
        world.cli("revoke w g").refused(&["not confirmed", "no answer"]);
        world.cli("grant w --port 5432=127.0.0.1:9").refused(&["no answer"]);
        crate::support::signal(supervisor, rustix::process::Signal::CONT);
        eventually("it is revoked", || world.cli("grants w").ok().contains("revoked"));
        assert_eq!(world.cli("grants w --json").json().as_array().unwrap().len(), 1);
    });
}
