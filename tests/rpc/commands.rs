//! Commands in a sandbox: what they are given, how they end, and what ends with them.

use serde_json::{Value, json};

use crate::client::{Sandbox, each, encode, shell, text, with};
use crate::support::eventually;
use crate::{Nap, in_a_sandbox, in_each_kind_of_sandbox};

#[test]
fn commands_behave_alike_in_every_kind_of_sandbox() {
    in_each_kind_of_sandbox(|sandbox| {
        the_outcome_tells_a_status_from_a_timeout_and_a_refusal(sandbox);
        a_command_gets_its_input_variables_and_directory(sandbox);
        a_terminal_can_be_typed_at_and_resized(sandbox);
        a_kill_ends_one_tree_and_spares_the_others(sandbox);
    });
}

fn the_outcome_tells_a_status_from_a_timeout_and_a_refusal(sandbox: &Sandbox) {
    let cases = [
        (shell("exit 124"), "exited", 124, Value::Null),
        (shell("exit 127"), "exited", 127, Value::Null),
        (shell("kill -USR1 $$"), "signalled", 138, Value::Null),
        (json!({ "command": ["sleep", "600"], "timeout": 0.05 }), "deadline", 124, Value::Null),
        (json!({ "command": ["no-such-program"] }), "refused", 127, json!(libc::ENOENT)),
        (json!({ "command": ["./README.md"] }), "refused", 126, json!(libc::EACCES)),
        (json!({ "command": ["true"], "cwd": "README.md" }), "refused", 125, json!(libc::ENOTDIR)),
        (json!({ "command": ["true"], "user": "0" }), "refused", 125, Value::Null),
    ];
    for (params, kind, status, errno) in &cases {
        let outcome = sandbox.ok("exec", params.clone())["outcome"].take();
        assert_eq!(
            (&outcome["kind"], &outcome["status"]),
            (&json!(kind), &json!(status)),
            "{params}"
        );
        assert_eq!(outcome["code"].is_null(), *kind != "exited", "{outcome}");
        assert_eq!(outcome["reason"]["remedy"].is_string(), *kind == "refused", "{outcome}");
        assert_eq!(&outcome["reason"]["errno"], errno);
    }
    let logged = sandbox.get("evidence")["execs"].take();
    assert_eq!(each(&logged, "command"), json!(cases.each_ref().map(|case| &case.0["command"])));
    assert_eq!(each(&each(&logged, "outcome"), "kind"), json!(cases.each_ref().map(|case| case.1)));
}

fn a_command_gets_its_input_variables_and_directory(sandbox: &Sandbox) {
    sandbox.sh("mkdir sub").ok();
    let given = json!({ "input": encode(b"\xff\0in"), "env": { "WORD": "a b" }, "cwd": "sub" });
    let ran =
        sandbox.ok("exec", with(&shell("cat; echo \"$WORD\" $(basename \"$(pwd)\") >&2"), given));
    assert_eq!(
        (&ran["stdout"], text(&ran["stderr"])),
        (&json!(encode(b"\xff\0in")), "a b sub\n".into())
    );
    assert_eq!(sandbox.sh("cat; echo \"[$WORD]\"").ok(), "[]");

    let flood = json!({ "input": encode(vec![b'x'; 300_000]), "max_output": 5 });
    let ran = sandbox.ok("exec", with(&shell("cat; exit 4"), flood));
    assert_eq!((text(&ran["stdout"]), &ran["truncated"]), ("xxxxx".into(), &json!(true)));
    assert_eq!(ran["outcome"]["code"], 4);
}

fn a_terminal_can_be_typed_at_and_resized(sandbox: &Sandbox) {
    let (client, size) =
        (sandbox.client, |rows| json!({ "terminal": { "rows": rows, "columns": 90 } }));
    let script = "stty size >&2; read word; until [ \"$(stty size)\" = '40 90' ]; do sleep 0.02; done; echo got $word; exec cat";
    let process = sandbox.start(with(&shell(script), size(30)));
    let await_output = |wanted: &str| {
        let mut shown = String::new();
        while !shown.contains(wanted) {
            shown += &text(&client.ok("process.read", process.clone())["stdout"]);
        }
    };
    await_output("30 90\r\n");
    client.ok("process.resize", with(&process, size(40)));
    client.ok("process.write", with(&process, json!({ "data": encode("it\r") })));
    await_output("got it\r\n");
    client.ok("process.write", with(&process, json!({ "data": encode("\x03") })));
    assert_eq!(outcome_of(sandbox, &process)["signal"], libc::SIGINT);
}

fn a_kill_ends_one_tree_and_spares_the_others(sandbox: &Sandbox) {
    let (client, [left, neighbour, doomed]) = (sandbox.client, [(); 3].map(|()| Nap::new()));
    sandbox.sh(&format!("setsid {} >/dev/null 2>&1 &", left.command())).ok();
    sandbox.start(shell(&neighbour.tree()));

    let killed = sandbox.start(shell(&doomed.tree()));
    doomed.await_inside(sandbox, 3);
    client.ok("process.signal", with(&killed, json!({ "signal": libc::SIGKILL })));
    assert_eq!(outcome_of(sandbox, &killed)["signal"], libc::SIGKILL);
    assert_eq!(doomed.inside(sandbox), 0);

    let released = sandbox.start(shell(&doomed.tree()));
    doomed.await_inside(sandbox, 3);
    client.ok("release", released);
    doomed.await_inside(sandbox, 0);

    // The timeout grows until it has come after the whole tree was there.
    let script = format!("(setsid {0} &); {0} & echo up; wait", doomed.command());
    let late = [0.2, 2.0, 20.0]
        .into_iter()
        .map(|timeout| sandbox.ok("exec", with(&shell(&script), json!({ "timeout": timeout }))));
    let late = late.into_iter().find(|ran| text(&ran["stdout"]) == "up\n").unwrap();
    assert_eq!((&late["outcome"]["kind"], doomed.inside(sandbox)), (&json!("deadline"), 0));
    left.await_inside(sandbox, 1);
    neighbour.await_inside(sandbox, 3);
    // The grace period is not what is tested.
    sandbox.ok("stop", json!({ "grace": 0 }));
    assert_eq!([left.on_host(), neighbour.on_host()], [0, 0]);
}

fn outcome_of(sandbox: &Sandbox, process: &Value) -> Value {
    let mut parts = std::iter::repeat_with(|| sandbox.client.ok("process.read", process.clone()));
    parts.find(|part| !part["outcome"].is_null()).unwrap()["outcome"].take()
}

#[test]
fn a_server_in_the_background_outlives_its_command_and_can_still_print() {
    in_a_sandbox(|sandbox| {
        let server = |name| {
            format!(
                "(until [ -e go ]; do sleep 0.02; done; seq 99999 && seq 99999 >&2 && touch {name}) & echo started"
            )
        };
        assert_eq!(sandbox.sh(&server("one")).ok(), "started");
        assert_eq!(sandbox.client.world.exec(&sandbox.id, &server("two")).ok(), "started");
        sandbox.sh("touch go").ok();
        eventually("both have printed", || sandbox.sh("test -e one -a -e two").status == 0);
        sandbox.sh("yes & exit 3").exits(3);
    });
}

#[test]
fn a_command_that_cannot_be_given_is_refused_before_it_starts() {
    in_a_sandbox(|sandbox| {
        let words = |count| [vec!["true".to_owned()], vec!["x".repeat(100_000); count]].concat();
        for (params, kind) in [
            (json!({ "command": [] }), "invalid_input"),
            (json!({ "command": ["echo", "a\0b"] }), "invalid_input"),
            (json!({ "command": ["true"], "env": { "A=B": "" } }), "invalid_input"),
            (json!({ "command": ["true"], "timeout": -1 }), "invalid_input"),
            (json!({ "command": ["true"], "input": "not base64" }), "invalid_input"),
            (json!({ "command": ["true"], "max_output": "1GiB" }), "limit_exceeded"),
            (json!({ "command": words(21) }), "limit_exceeded"),
        ] {
            let error = sandbox.call("exec", params).unwrap_err();
            assert!(error["kind"] == kind && error["remedy"].is_string(), "{error}");
        }
        assert_eq!(sandbox.get("evidence")["execs"].as_array().map_or(0, Vec::len), 0);
        assert_eq!(sandbox.ok("exec", json!({ "command": words(3) }))["outcome"]["code"], 0);

        let (client, process) =
            (sandbox.client, sandbox.start(shell("exec <&-; echo closed; sleep 600")));
        client.ok("process.read", process.clone());
        let write = client.call("process.write", with(&process, json!({ "data": encode("late") })));
        assert_eq!(write.unwrap_err()["errno"], libc::EPIPE);
        let signal = |number: i32| {
            client.call("process.signal", with(&process, json!({ "signal": number })))
        };
        assert_eq!(signal(40).unwrap_err()["kind"], "invalid_input");
        signal(libc::SIGTERM).unwrap();
        assert_eq!(outcome_of(sandbox, &process)["signal"], libc::SIGTERM);

        sandbox.get("stop");
        assert_eq!(sandbox.call("exec", shell("true")).unwrap_err()["kind"], "wrong_state");
    });
}
