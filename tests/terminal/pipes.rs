//! Output that reaches a terminal, from a worker that cannot read that terminal.

use crate::support::{eventually, once};
use crate::tmux::Tmux;

const MODES: &str = "#{alternate_on}#{cursor_flag}#{mouse_any_flag}";
const MESS: &str = r"printf '\033[?1049;1003h\033[?25l\033[c\033[6n'; echo drawn";

#[test]
fn modes_are_undone_and_no_reply_reaches_the_shell() {
    once(|world| {
        world.write("mess", MESS);
        let tmux = Tmux::start(world);
        let ways = ["run -q -- sh mess </dev/null", "run -q -- sh -c 'sh mess >&2' >/dev/null"];
        for (number, way) in ways.into_iter().chain(["logs"]).enumerate() {
            tmux.enter(&format!("$IMMURE {way}; echo ended-$(({number})); read -r line; echo \"read-{number}:${{#line}}.\""));
            tmux.sees(&format!("ended-{number}"));
            assert_eq!(tmux.ask(MODES), "010", "{way}");
            tmux.press("Enter");
            tmux.sees(&format!("read-{number}:0."));
        }
    });
}

#[test]
fn modes_are_undone_when_following_the_logs_is_interrupted() {
    once(|world| {
        world.detach(&[], &format!("{MESS}; sleep 600"));
        let tmux = Tmux::start(world);
        tmux.enter("$IMMURE logs --follow");
        tmux.sees("drawn");
        assert!(tmux.ask(MODES).starts_with("10"));
        tmux.press("C-c");
        eventually("the terminal is as it was", || tmux.ask(MODES) == "010");
    });
}

#[test]
fn following_the_logs_ends_when_the_reader_leaves() {
    once(|world| {
        for worker in ["echo one; sleep 600", "while echo more; do sleep 0.1; done"] {
            let id = world.detach(&[], worker);
            for form in ["--json", ""] {
                let follow =
                    format!("timeout 20 $IMMURE logs {id} --follow {form}; echo status $? >&2");
                world.unconfined(&format!("{{ {follow}; }} | head -1")).says("status 0");
            }
        }
    });
}
