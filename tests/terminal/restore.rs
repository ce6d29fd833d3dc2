use rustix::process::Signal;

use crate::support::{World, eventually, once, signal};
use crate::tmux::Tmux;

const MODES: &str =
    "#{alternate_on}#{cursor_flag}#{mouse_any_flag}#{keypad_cursor_flag}#{wrap_flag}";
const MESS: &str =
    r"printf '\033[?1049h\033[?25l\033[?1000h\033[?1h\033[?7l'; echo drawn-$?; read -r line";

fn is_restored_after(world: &World, command: &str, end: impl Fn(&Tmux)) {
    world.write("mess", MESS);
    let tmux = Tmux::start(world);
    let before = (tmux.settings(), tmux.ask(MODES));
    tmux.enter(&format!("$IMMURE {command} -- sh mess"));
    tmux.sees("drawn-0");
    assert_eq!(tmux.ask(MODES), "10110");
    assert_ne!(tmux.settings(), before.0);
    end(&tmux);
    eventually("the terminal is as it was", || (tmux.settings(), tmux.ask(MODES)) == before);
    tmux.enter("echo usable-$((6*7))");
    tmux.sees("usable-42");
}

#[test]
fn when_the_worker_exits_or_is_interrupted() {
    for key in ["Enter", "C-c"] {
        once(|world| is_restored_after(world, "run", |tmux| tmux.press(key)));
    }
}

#[test]
fn when_the_attempt_is_stopped() {
    once(|world| is_restored_after(world, "run", |_| drop(world.cli("stop").ok())));
}

#[test]
fn when_immure_gets_a_fatal_signal_even_sigkill() {
    for fatal in [Signal::TERM, Signal::HUP, Signal::USR1, Signal::KILL] {
        once(|world| is_restored_after(world, "run", |tmux| signal(tmux.job(), fatal)));
    }
}

#[test]
fn when_exec_is_killed_or_its_attempt_ends() {
    for killed in [true, false] {
        once(|world| {
            world.write("mess", MESS);
            let id = world.detach(&[], "sleep 600");
            is_restored_after(world, &format!("exec {id}"), |tmux| match killed {
                true => signal(tmux.job(), Signal::KILL),
                false => drop(world.cli("stop").ok()),
            });
        });
    }
}
