//! `--debug`, with a real tracer. `immure proof` shows what it still denies.

use crate::support::{Who, across, everywhere, once};

const TRACE: &str = "strace -qq -e trace=exit_group true 2>&1 | grep -o exit_group";

#[test]
fn tracing_needs_the_flag_or_the_key_and_the_evidence_says_so() {
    across(&[Who::User, Who::Root], &["crun", "podman", "bwrap", "landlock"], |world| {
        assert_eq!(world.unconfined(TRACE).ok(), "exit_group");
        world.sh(&[], "strace true").exits(1).says("allow it with --debug");
        assert_eq!(world.inspect("last")["debug"], false);

        assert_eq!(world.sh(&["--debug"], TRACE).ok(), "exit_group");
        let evidence = world.inspect("last");
        assert!(evidence["debug"] == true && evidence["gaps"].to_string().contains("--debug"));
        let policy = world.write(world.outside.join("policy.toml"), "debug = true");
        assert_eq!(world.sh(&["--policy", crate::text(&policy)], TRACE).ok(), "exit_group");
    });
}

#[test]
fn a_debugger_never_reaches_init_and_a_traced_attempt_pauses_and_settles() {
    everywhere(|world| {
        let id = world.detach(&["--debug"], "strace -qq -o /dev/null sleep 600");
        world.exec(&id, "timeout 5 strace -p 1").exits(1).says("Operation not permitted");
        world.exec(&id, "grep -c . /proc/1/maps").says("Permission denied");
        world.cli(&format!("checkpoint {id}")).ok();
        world.cli(&format!("stop {id}")).ok();
        assert_eq!(world.inspect(&id)["state"], "settled");
    });
}

#[test]
fn a_correct_program_with_address_sanitizer_exits_0_and_a_leak_shows_with_debug() {
    once(|world| {
        world.write("main.c", "#include <stdlib.h>\nint main(int n, char **v) { while (--n) v[0] = malloc(7), v[0] = 0; }");
        world.unconfined("cc -fsanitize=address -o main main.c && ./main").ok();
        for own_options in ["", "ASAN_OPTIONS=abort_on_error=1", "LSAN_OPTIONS=report_objects=1"] {
            world.sh(&[], &format!("{own_options} ./main")).ok();
        }
        world.sh(&["--debug"], "./main").ok();
        world.sh(&["--debug"], "./main a b c").exits(1).says("detected memory leaks");
    });
}
