//! The summary of a run, and the commands that work with a live attempt.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Run, eventually, everywhere, on_each_engine, once};
use crate::{Background, IDLE, assert_nothing_is_left, listed, settled_as};

#[test]
fn a_run_ends_with_a_summary_on_standard_error_alone() {
    once(|world| {
        let ran =
            world.sh(&["--name", "edit"], "echo out; echo more >> README.md; touch new; exit 3");
        assert_eq!(ran.exits(3).stdout, "out\n");
        let summary = "immure: edit exited 3; settled, no process left; 2 files changed\n\
                       immure: next: immure diff edit, then immure apply edit\n";
        assert!(ran.stderr.ends_with(summary), "{}", ran.stderr);
        world
            .sh(&["--name", "look"], "true")
            .says("0 files changed")
            .says("next: immure inspect look");
        world.sh(&[], "git commit -q --allow-empty -m Empty").says("with commits").says("--branch");
    });
}

#[test]
fn quiet_says_nothing_and_json_gives_the_evidence() {
    once(|world| {
        assert_eq!(world.sh(&["--quiet"], "echo own >&2").exits(0).stderr, "own\n");
        let ran = world.sh(&["--json", "--quiet"], "echo out");
        assert_eq!(ran.ok(), "out");
        assert_eq!(serde_json::from_str::<Value>(&ran.stderr).unwrap(), world.inspect("last"));
        let started = world.sh(&["--json", "--detach"], "true").json();
        assert_eq!(started["id"], world.inspect("last")["id"]);
    });
}

#[test]
fn rm_keeps_nothing() {
    everywhere(|world| {
        let script =
            "mkdir -p closed/inner ~/closed; chmod 0 closed ~/closed; truncate -s 1T sparse";
        world.sh(&["--rm"], script).exits(0).says("nothing kept");
        assert_nothing_is_left(world);
    });
}

#[test]
fn a_detached_attempt_runs_on_and_wait_gives_its_status() {
    everywhere(|world| {
        let script =
            "mkfifo /tmp/go; echo out; echo err >&2; read -r status < /tmp/go; exit $status";
        let id = world.detach(&[], script);
        let evidence = world.inspect(&id);
        assert_eq!(
            (&evidence["state"], &evidence["engine"]),
            (&json!("running"), &json!(world.engine))
        );
        assert_eq!(listed(world, ""), [id.as_str()]);
        world.await_output(&id, "out");
        let waiting = world.immure(["wait", &id]).stderr(Stdio::piped()).spawn().unwrap();
        world.exec(&id, "echo 7 > /tmp/go");
        crate::support::Ran::from(waiting.wait_with_output().unwrap()).exits(7).says("exited 7");
        world.cli("wait").exits(7);
        let logs = world.cli("logs");
        assert_eq!((logs.ok().as_str(), logs.stderr.as_str()), ("out", "err\n"));
        assert_eq!(listed(world, ""), [""; 0]);
    });
}

#[test]
fn exec_joins_the_workers_confinement() {
    everywhere(|world| {
        let facts = "readlink /proc/self/ns/*; grep -E '^(Cap|NoNew|Seccomp|Uid)' /proc/self/status; \
                     cat /proc/self/limits; pwd; env | sort; ls /proc/$$/fd; echo end";
        let id = world.detach(&[], &format!("{facts}; exec sleep 600"));
        world.await_output(&id, "end\n");
        assert_eq!(world.exec(&id, facts).ok(), world.cli("logs").ok());
    });
}

#[test]
fn exec_has_its_own_streams_status_directory_and_variables() {
    on_each_engine(|world| {
        let id = world.detach(&[], IDLE);
        let ran = world.unconfined(
            "echo in | $IMMURE exec --cwd /tmp --env A=b -- sh -c 'cat; pwd; echo $A >&2; exit 9'",
        );
        assert_eq!((ran.exits(9).stdout.as_str(), ran.stderr.as_str()), ("in\n/tmp\n", "b\n"));
        world.cli("exec -- no-such-program").exits(127);
        world.cli("exec -- ./README.md").exits(126);
        world.exec(&id, "kill -KILL $$").exits(137);
        assert_eq!(world.exec(&id, "sleep 600 & echo left").ok(), "left");
        world.cli("stop").ok();
        assert_eq!(world.cli("logs").ok(), "ready");
        world.exec(&id, "true").refused(&["not running"]);
    });
}

#[test]
fn a_command_ends_with_its_client_and_with_its_attempt() {
    once(|world| {
        let id = world.detach(&[], IDLE);
        let start = || {
            let script =
                "echo $$ > /tmp/pid; trap 'exit 9' INT; echo ready; while :; do sleep 0.1; done";
            Background::start(&mut world.immure(["exec", "--", "sh", "-c", script]))
        };
        let interrupted = start();
        interrupted.signal(Signal::INT);
        interrupted.finish().exits(9);

        drop(start());
        eventually("it is killed", || world.exec(&id, "test -e /proc/$(cat /tmp/pid)").status == 1);

        let outlived = start();
        world.cli("stop").ok();
        assert!([137, 143].contains(&outlived.finish().status));
    });
}

#[test]
fn logs_follows_to_the_end_and_gives_json() {
    once(|world| {
        let id = world.detach(&[], "mkfifo /tmp/go; echo ready; cat /tmp/go; printf 'é\\377' >&2");
        let following = Background::start(&mut world.immure(["logs", "--follow"]));
        world.exec(&id, "echo later > /tmp/go");
        assert_eq!(following.finish().ok(), "later");
        let lines = world.cli("logs --json").json_lines();
        let of = |stream: &str| -> String {
            let lines = lines.iter().filter(|line| line["stream"] == stream);
            lines.map(|line| line["text"].as_str().unwrap()).collect()
        };
        assert_eq!([of("stdout"), of("stderr")], ["ready\nlater\n", "é\u{fffd}"]);
    });
}

#[test]
fn stop_takes_a_grace_period_of_its_own_and_may_be_repeated() {
    once(|world| {
        let id = world.detach(&["--grace", "1h"], &format!("trap '' TERM; {IDLE}"));
        world.await_output(&id, "ready");
        let evidence = world.cli("stop --grace 100ms --json").json();
        assert_eq!(evidence["settlement"]["killed"], 1);
        assert_eq!(world.cli("stop --json").json(), evidence);

        let id = world.detach(&[], IDLE);
        crate::orphan(world, &id);
        world.cli("stop").ok();
        settled_as(world, &id, "lost");
    });
}

#[test]
fn with_several_live_attempts_last_can_be_read_but_not_changed() {
    once(|world| {
        let [first, second] = ["first", "second"].map(|name| world.detach(&["--name", name], IDLE));
        assert_eq!(world.inspect("last")["id"], second);
        for line in ["stop", "stop last", "exec -- true", "rm --force", "reconcile last"] {
            world.cli(line).refused(&["more than one", "first, second"]);
        }
        assert_eq!(listed(world, ""), [second.as_str(), first.as_str()]);

        let elsewhere = world.make_dir(world.home.join("other"));
        world.immure(["stop"]).current_dir(&elsewhere).run().refused(&["no attempt of"]);
        world.immure(["stop", "first"]).current_dir(&elsewhere).run().ok();
        world.cli("stop").ok();
        settled_as(world, &second, "cancelled");
    });
}

#[test]
fn a_name_belongs_to_one_live_attempt_and_then_to_the_newest() {
    once(|world| {
        let first = world.detach(&["--name", "job.1"], IDLE);
        world.sh(&["--name", "job.1"], "true").refused(&["in use", &first]);
        world.cli("stop job.1").ok();
        let second = world.detach(&["--name", "job.1"], "true");
        assert_eq!(world.inspect("job.1")["id"], second);
        assert_eq!(world.inspect(&first[..8])["id"], first);
        for name in ["job", "", "../attempts"] {
            world.immure(["inspect", name]).run().refused(&["there is no attempt"]);
        }
    });
}

#[test]
fn attempts_started_together_in_a_new_store_see_nothing_of_each_other() {
    on_each_engine(|world| {
        let script =
            |n| format!("touch own{n} /tmp/own{n} ~/own{n}; ls own* /tmp/own* ~/own* | wc -l");
        std::thread::scope(|scope| {
            for n in 0..4 {
                scope.spawn(move || assert_eq!(world.sh(&[], &script(n)).ok(), "3"));
            }
        });
        assert_eq!(listed(world, "--all").len(), 4);
    });
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    once(|world| {
        let id = world.detach(&[], IDLE);
        for verb in ["run --rm", &format!("exec {id}")] {
            let into = |file| world.unconfined(&format!("$IMMURE {verb} -- echo text > {file}"));
            into("/dev/null").ok();
            into("/dev/full").refused(&["No space left"]);
        }
    });
}
