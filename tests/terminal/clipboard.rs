use crate::support::{World, on_each_engine, once};
use crate::tmux::Tmux;

/// Puts "stolen" on the clipboard, in two writes.
const COPY: &str = r"printf '\033]5'; sleep 0.1; printf '2;c;c3RvbGVu\007'; echo copied-$1";

fn start(world: &World) -> Tmux<'_> {
    world.write("copy", COPY);
    Tmux::start(world)
}

#[test]
fn no_way_of_showing_a_workers_output_sets_the_clipboard() {
    on_each_engine(|world| {
        let tmux = start(world);
        let id = world.detach(&[], "sh copy logs; sleep 600");
        world.await_output(&id, "copied-logs");
        for (way, command) in [
            ("terminal", "run -q -- sh copy terminal".into()),
            ("pipes", "run -q -- sh copy pipes </dev/null".into()),
            ("errors", "run -q -- sh -c 'sh copy errors >&2' >/dev/null".into()),
            ("exec", format!("exec {id} -- sh copy exec")),
            ("logs", format!("logs {id}")),
        ] {
            tmux.enter(&format!("$IMMURE {command}"));
            tmux.sees(&format!("copied-{way}"));
            tmux.at("host>");
            assert_eq!(tmux.tell(&["list-buffers"]), "", "{way}");
        }
        tmux.enter("sh copy control");
        tmux.sees("copied-control");
        assert_eq!(tmux.tell(&["show-buffer"]), "stolen");
    });
}

#[test]
fn output_into_a_pipe_is_not_filtered() {
    once(|world| {
        world.write("copy", COPY);
        assert_eq!(world.sh(&[], "sh copy pipe").ok(), "\x1b]52;c;c3RvbGVu\x07copied-pipe");
    });
}
