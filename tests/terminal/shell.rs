use crate::SHELL;
use crate::support::{Who, across, everywhere, on_each_engine, once};
use crate::tmux::Tmux;

/// Says when it has the terminal, and again each time that it is brought back.
const JOB: &str =
    "sh -c 'trap \"echo back-$((1+1))\" CONT; echo job-$1; while :; do sleep 1 & wait; done' job";

fn controls_jobs_and_follows_the_window(tmux: &Tmux) {
    tmux.at("inside>");
    tmux.enter(&format!("{JOB} 1"));
    tmux.sees("job-1");
    tmux.press("C-z");
    tmux.sees("Stopped");
    tmux.at("inside>");
    tmux.enter("fg");
    tmux.sees("back-2");
    tmux.press("C-c");
    tmux.at("inside>");
    tmux.enter("echo status-$? $(stty size)");
    tmux.sees("status-130 40 120");

    tmux.enter("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; echo resized-$?");
    tmux.resize(100, 30);
    tmux.sees("resized-0");
    tmux.enter("exit 7");
    tmux.at("host>");
    tmux.enter("echo immure-$?");
    tmux.sees("immure-7");
}

#[test]
fn a_shell_has_ctrl_c_ctrl_z_fg_and_resize() {
    everywhere(|world| {
        let tmux = Tmux::start(world);
        tmux.enter(&format!("$IMMURE run -- {SHELL}"));
        controls_jobs_and_follows_the_window(&tmux);
    });
}

#[test]
fn so_has_a_shell_on_each_other_engine() {
    for (engine, waivers) in [
        ("bwrap", ""),
        ("landlock", "--without process,network"),
        ("direct", "--without all"),
        ("gvisor", ""),
    ] {
        across(&[Who::User], &[engine], |world| {
            let tmux = Tmux::start(world);
            tmux.enter(&format!("$IMMURE run {waivers} -- {SHELL}"));
            controls_jobs_and_follows_the_window(&tmux);
        });
    }
}

#[test]
fn so_has_a_shell_that_exec_starts() {
    on_each_engine(|world| {
        let id = world.detach(&[], "sleep 600");
        let tmux = Tmux::start(world);
        tmux.enter(&format!("$IMMURE exec {id} -- {SHELL}"));
        controls_jobs_and_follows_the_window(&tmux);
        assert_eq!(world.inspect(&id)["state"], "running");
    });
}

#[test]
fn the_terminal_inside_is_not_the_users() {
    on_each_engine(|world| {
        let tmux = Tmux::start(world);
        // The device number of a terminal's file system tells one devpts from another.
        world.write_program(
            "which",
            "#!/bin/sh\necho \"$1=$(stat -Lc %d /dev/stdin /dev/stderr | xargs)=\"\n",
        );
        tmux.enter("./which outer; sh ./which control; $IMMURE run -q -- ./which inner");
        let screen = tmux.sees("inner=");
        let devices = |name: &str| screen.split(name).nth(1).unwrap().split('=').next().unwrap();
        assert_eq!(devices("control="), devices("outer="));
        assert!(
            devices("inner=")
                .split(' ')
                .all(|inner| !devices("outer=").split(' ').any(|outer| outer == inner))
        );
    });
}

#[test]
fn a_large_paste_arrives_whole() {
    once(|world| {
        let tmux = Tmux::start(world);
        let text: String = (0..20_000).map(|line| format!("línea {line}\n")).collect();
        let file = world.write("pasted", &text);
        let script = format!(
            "stty raw -echo; echo ready-$?; head -c {} | cmp - pasted; echo same-$?",
            text.len()
        );
        tmux.enter(&format!("$IMMURE run -- sh -c '{script}'"));
        tmux.sees("ready-0");
        tmux.tell(&["load-buffer", file.to_str().unwrap(), ";", "paste-buffer", "-r"]);
        tmux.sees("same-0");
    });
}

#[test]
fn a_run_in_the_background_leaves_the_terminal_alone() {
    once(|world| {
        let tmux = Tmux::start(world);
        let before = tmux.settings();
        tmux.enter("$IMMURE run -- sh -c 'echo behind-$?; sleep 600' &");
        tmux.sees("behind-0");
        assert_eq!(tmux.settings(), before);
        tmux.enter("echo still-$((6*7))");
        tmux.sees("still-42");
    });
}
