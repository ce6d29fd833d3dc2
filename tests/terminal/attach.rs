use crate::SHELL;
use crate::support::{on_each_engine, once};
use crate::tmux::Tmux;

#[test]
fn attach_joins_a_detached_shell_and_the_keys_leave_it_running() {
    on_each_engine(|world| {
        let tmux = Tmux::start(world);
        let before = tmux.settings();
        tmux.enter(&format!("$IMMURE run --detach --name work -- {SHELL} && $IMMURE attach work"));
        tmux.at("inside>");
        tmux.enter("kept=42; echo size-$(stty size)");
        tmux.sees("size-40 120");
        tmux.tell(&["send-keys", "C-p", "C-q"]);
        tmux.at("host>");
        assert_eq!(tmux.settings(), before);
        assert_eq!(world.inspect("work")["state"], "running");

        tmux.enter("$IMMURE attach work; echo attach-$?");
        tmux.at("inside>");
        tmux.enter("exit $kept");
        tmux.sees("attach-42");
    });
}

#[test]
fn a_ctrl_p_by_itself_reaches_the_worker() {
    once(|world| {
        let tmux = Tmux::start(world);
        tmux.enter(&format!("$IMMURE run --detach -- {SHELL} && $IMMURE attach"));
        tmux.at("inside>");
        tmux.enter("echo recalled-$?");
        tmux.sees("recalled-0");
        tmux.press("C-p");
        tmux.at("inside> echo recalled-$?");
    });
}
