//! `immure batch`, on this host and over SSH.

use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Ran, Run, World, as_each_user, eventually, once, server, signal, with_far_host,
};

/// `immure batch` of `tasks`, whose workers may write to the directory `$SIGNS`.
fn batch(w: &World, tasks: &[Value], flags: &str) -> Command {
    let lines: String = tasks.iter().map(|task| format!("{task}\n")).collect();
    let mut command = w.immure(["batch"]);
    command.arg(w.write(w.home.join("tasks.jsonl"), lines)).args(flags.split_whitespace());
    command.arg("--write").arg(&w.outside).arg(format!("--env=SIGNS={}", w.outside.display()));
    command
}

/// A task that notes its start in `$SIGNS/starts`.
fn task(name: &str, script: &str) -> Value {
    json!({ "name": name, "command": format!("echo {name} >>$SIGNS/starts; {script}") })
}

fn starts(w: &World) -> String {
    std::fs::read_to_string(w.outside.join("starts")).unwrap_or_default().replace('\n', " ")
}

/// One field of each result.
fn column(ran: &Ran, pointer: &str) -> Value {
    let field = |line| serde_json::from_str::<Value>(line).unwrap().pointer(pointer).cloned();
    ran.stdout.lines().map(field).collect()
}

#[test]
fn each_repetition_is_an_attempt_with_a_result_and_a_second_run_repeats_none() {
    as_each_user(|w| {
        let tasks = [task("good", "test ! -e one && touch one two"), task("bad", "exit 3")];
        let ran = batch(w, &tasks, "--jobs 1 --repeat 2").run();
        ran.exits(1).says("[4/4]").says("good #2").says("2 succeeded, 2 failed, 0 not started");
        assert_eq!(column(&ran, "/outcome/status"), json!([0, 0, 3, 3]));
        assert_eq!(column(&ran, "/files_changed"), json!([2, 2, 0, 0]));
        assert!(w.cli("diff good.2 --stat").ok().contains("two"));

        let again = batch(w, &tasks, "--repeat 2").run();
        assert_eq!(column(again.exits(1), "/attempt"), column(&ran, "/attempt"));
        assert_eq!(starts(w), "good good bad bad ");
        batch(w, &[task("good", "true")], "").run().exits(0);
        batch(w, &[task("good", "true")], "--again").run().exits(0);
        assert_eq!(starts(w), "good good bad bad good good ");
    });
}

#[test]
fn as_many_tasks_as_jobs_run_at_once_and_no_more() {
    once(|w| {
        let script = "until [ -e $SIGNS/go ]; do sleep 0.02; done";
        let tasks = ["a", "b", "c", "d"].map(|name| task(name, script));
        let running = batch(w, &tasks, "--jobs 3 --quiet").stdout(Stdio::piped()).spawn().unwrap();
        eventually("three have started", || starts(w).len() == 6);
        batch(w, &tasks, "").run().refused(&["running already"]);
        assert_eq!(w.cli("ps --json").json().as_array().unwrap().len(), 3);
        w.write(w.outside.join("go"), "");
        assert_eq!(Ran::from(running.wait_with_output().unwrap()).json_lines().len(), 4);
    });
}

#[test]
fn a_bad_line_is_named_before_anything_runs() {
    once(|w| {
        let tasks = [task("a", "true"), json!({ "name": "b", "comand": "true" })];
        batch(w, &tasks, "").run().refused(&["line 2", "comand"]);
        assert_eq!(starts(w), "");
    });
}

#[test]
fn after_an_interruption_or_a_kill_only_what_never_started_runs() {
    for (how, kind) in [(Signal::INT, "cancelled"), (Signal::KILL, "lost")] {
        once(|w| {
            let cut = "touch half $SIGNS/cut; sleep 600";
            let tasks = [task("done", "true"), task("cut", cut), task("left", "true")];
            let mut first =
                batch(w, &tasks, "--jobs 1 --quiet").stdout(Stdio::piped()).spawn().unwrap();
            eventually("the second task runs", || w.outside.join("cut").exists());
            signal(first.id(), how);
            first.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
            assert!(!first.wait().unwrap().success());

            let second = batch(w, &tasks, "--jobs 1").run();
            assert_eq!(starts(w), "done cut left ");
            assert_eq!(column(second.exits(1), "/earlier"), json!([true, true, false]));
            assert_eq!(column(&second, "/outcome/kind"), json!(["exited", kind, "exited"]));
            assert_eq!(column(&second, "/files_changed"), json!([0, 1, 0]));
            assert_eq!(w.cli("ps --json").json(), json!([]));
        });
    }
}

#[test]
fn an_edit_of_the_checkout_during_a_batch_reaches_no_task() {
    once(|w| {
        let wait = "until [ -e $SIGNS/edited ]; do sleep 0.02; done";
        let tasks = [task("first", wait), task("second", "cat README.md")];
        let mut running =
            batch(w, &tasks, "--jobs 1 --quiet").stdout(Stdio::null()).spawn().unwrap();
        eventually("the first task runs", || starts(w) == "first ");
        w.write("README.md", "Edited.\n");
        w.write(w.outside.join("edited"), "");
        assert!(running.wait().unwrap().success());
        assert_eq!(w.cli("logs second").ok(), "A project.");
    });
}

#[test]
fn one_budget_covers_the_prompts_of_all_tasks_and_of_a_later_run() {
    once(|w| {
        let model = server(
            "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
             {\"usage\": {\"input_tokens\": 60, \"output_tokens\": 40}}",
            false,
        );
        w.write_program(
            w.home.join(".local/bin/claude"),
            "#!/bin/sh\nfor word; do :; done; echo \"$word\"\n\
             for _ in 1 2; do curl -fso /dev/null -d {} $ANTHROPIC_BASE_URL/v1/messages || exit; done\n",
        );
        let tasks =
            ["a", "b", "c"].map(|name| json!({ "name": name, "prompt": format!("--do {name}") }));
        let run = |budget| {
            batch(w, &tasks, &format!("--jobs 1 --agent claude --budget {budget}"))
                .env("PATH", format!("{}/.local/bin:/usr/bin:/bin", w.home.display()))
                .env("ANTHROPIC_BASE_URL", format!("http://{model}"))
                .env("ANTHROPIC_API_KEY", "dummy")
                .run()
        };
        let ran = run(300);
        assert_eq!(column(ran.exits(1).says("budget is spent"), "/tokens"), json!([200, 100, 0]));
        assert_eq!(column(&ran, "/started"), json!([true, true, false]));
        assert_eq!(w.cli("logs a").ok(), "--do a");
        assert_eq!(column(&run(400), "/tokens"), json!([200, 100, 100]));
    });
}

#[test]
fn a_host_is_sent_the_checkout_once() {
    with_far_host(&["crun"], |w, far| {
        w.write("notes.txt", "plain-as-day");
        let tasks =
            ["a", "b", "c", "d"].map(|name| task(name, "grep -q as-day notes.txt && touch new"));
        let ran = far.with_ssh(batch(w, &tasks, "--jobs 2 --remote far")).run();
        assert_eq!(column(ran.exits(0), "/files_changed"), json!([1, 1, 1, 1]));
        assert_eq!(far.heard().matches("plain-as-day").count(), 1);
        far.assert_keeps_nothing();
    });
}

#[test]
fn a_task_that_could_not_reach_its_host_is_tried_again() {
    with_far_host(&["crun"], |w, far| {
        far.stop();
        let mut command = far.with_ssh(batch(w, &[task("a", "true")], "--remote far"));
        let errors = w.home.join("errors");
        command.stdout(Stdio::null()).stderr(std::fs::File::create(&errors).unwrap());
        let mut running = command.spawn().unwrap();
        eventually("the first try fails", || w.read(&errors).contains("is tried again"));
        far.start();
        assert!(running.wait().unwrap().success(), "{}", w.read(&errors));
        assert_eq!(starts(w), "a ");
    });
}
