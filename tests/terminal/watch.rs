use std::io::{Read, Write};
use std::net::TcpListener;

use crate::support::{World, eventually, once};
use crate::tmux::Tmux;

/// Answers every request with "served". Returns its address.
fn server() -> String {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nserved");
        }
    });
    address
}

/// Starts a worker that asks for `address`, and the view of its question.
fn watching<'a>(world: &'a World, address: &str) -> Tmux<'a> {
    let script = format!("curl -s -w ' status-%{{http_code}}\n' http://{address}/; sleep 600");
    world.detach(&["--ask", "--name", "work"], &script);
    let tmux = Tmux::start(world);
    tmux.enter("$IMMURE watch");
    tmux.sees(&format!("work asks for {address}"));
    tmux
}

/// A key that comes the moment that a question appears is ignored.
fn answer(tmux: &Tmux, key: &str) {
    eventually("the answer is taken", || {
        tmux.press(key);
        tmux.screen().contains("Pending requests: 0")
    });
}

#[test]
fn an_approval_releases_a_waiting_request_and_keys_revoke_and_stop() {
    once(|world| {
        let address = server();
        let tmux = watching(world, &address);
        assert!(!world.cli("logs work").ok().contains("status-"));
        answer(&tmux, "A");
        world.await_output("work", "served status-200");
        tmux.sees("acknowledged");

        tmux.press("r");
        tmux.sees("of work? y/n");
        tmux.press("y");
        tmux.sees("done: revoke");
        let view = world.cli("watch --json").json();
        assert_eq!(view[0]["grants"][0]["state"], "revoked");
        assert_eq!(view[0]["receipts"][0]["outcome"], "acknowledged");

        tmux.tell(&["send-keys", "s", "y"]);
        tmux.sees("done: stop work");
        assert_eq!(world.inspect("work")["state"], "settled");
        tmux.press("q");
        tmux.at("host>");
        assert_eq!(tmux.ask("#{alternate_on}#{cursor_flag}"), "01");
    });
}

#[test]
fn pasted_text_answers_nothing_and_a_denial_is_a_refusal() {
    once(|world| {
        let tmux = watching(world, &server());
        tmux.tell(&["set-buffer", "qAa", ";", "paste-buffer", "-p"]);
        answer(&tmux, "d");
        world.await_output("work", "status-403");
        tmux.sees("unknown_grant");
    });
}

#[test]
fn without_a_terminal_the_view_points_to_json() {
    once(|world| world.cli("watch").refused(&["terminal", "--json"]));
}
