//! A run that fails names the limit or the denial that it met.

use crate::support::{free_port, once};
use crate::{python, text};

#[test]
fn a_failure_is_followed_by_its_cause_and_the_flag() {
    once(|world| {
        let small = world.write(world.outside.join("small.toml"), "limits.tmp = '1MiB'");
        let refused = format!("curl -sS localhost:{}", free_port());
        let unroutable = python("import socket; socket.create_connection(('192.0.2.1', 9))");
        let hungry = python("bytearray(200 << 20)");
        for (flags, script, hint) in [
            (&["--timeout", "100ms"][..], "sleep 60", "give it longer with --timeout"),
            (
                &["--policy", text(&small)],
                "head -c 2M /dev/zero >/tmp/big 2>/dev/null",
                "it reached the 1 MiB that /tmp",
            ),
            (&["--limits", "rlimit", "--memory", "100m"], &hungry, "raise it with --memory"),
            (&[], "unshare -U true", "immure help compatibility"),
            (&[], "touch /usr/new", "--scratch DIR"),
            (&["--rm"], &refused, "--port PORT"),
            (&[], &unroutable, "--allow ADDRESS:PORT"),
        ] {
            assert_ne!(world.sh(flags, script).says(hint).status, 0);
        }
        assert!(world.inspect("last")["hints"][0].as_str().unwrap().contains("--allow"));
    });
}

#[test]
fn a_run_that_succeeds_or_fails_by_itself_gets_no_hint() {
    once(|world| {
        for script in ["touch /usr/new; true", "echo a test failed; false"] {
            world.sh(&[], script);
            assert_eq!(world.inspect("last")["hints"], serde_json::json!([]));
        }
    });
}

#[test]
fn a_command_line_without_its_dashes_is_shown_as_it_was_meant() {
    once(|world| {
        for (typed, meant) in [
            (&["run", "claude"][..], "immure run --agent claude"),
            (
                &["run", "--name", "codex", "codex", "exec", "it"],
                "immure run --name codex --agent codex -- exec it",
            ),
            (&["run", "--agent", "claude", "a task"], "immure run --agent claude -- 'a task'"),
            (
                &["run", "--agent", "claude", "-p", "a task"],
                "immure run --agent claude -- -p 'a task'",
            ),
            (&["run", "cargo", "test"], "immure run -- cargo test"),
        ] {
            crate::support::Run::run(&mut world.immure(typed))
                .exits(125)
                .says(&format!("you may mean: {meant}\n"));
        }
        world.cli("run -- claude").says("immure run --agent claude");
    });
}
