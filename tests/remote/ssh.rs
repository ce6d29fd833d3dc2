//! What works over a link that holds.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Ran, Run, eventually, executable, free_port, hello_server, server, signal, with_far_host,
};

#[test]
fn the_work_is_done_there_and_reviewed_here_and_no_secret_or_local_path_is_sent() {
    with_far_host(&["crun", "gvisor", "landlock"], |w, far| {
        w.write(".env", "KEY=canary-in-a-file");
        w.write("src/notes.txt", "plain-as-day");
        let script = "test ! -e .env && cat > typed.txt && git add . && git commit -qm Far && echo kept > ~/note && exit 3";
        let mut worker =
            far.worker(&[], script).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        worker.stdin.take().unwrap().write_all(b"over the link").unwrap();
        Ran::from(worker.wait_with_output().unwrap()).exits(3).says("1 file changed");

        let evidence = w.inspect("last");
        assert_eq!(
            [&evidence["remote"], &evidence["state"], &evidence["engine"]],
            ["far", "settled", &w.engine]
        );
        assert_eq!(evidence["observed"]["no_new_privs"], true);
        let heard = far.heard();
        assert!(heard.contains("plain-as-day"));
        assert!(!heard.contains("canary-in-a-file") && !heard.contains(w.home.to_str().unwrap()));
        far.assert_keeps_nothing();

        assert_eq!(far.cli("resume --without all -- sh -c cat<$HOME/note").ok(), "kept");
        assert_eq!(w.inspect("last")["remote"], "far");
        assert!(w.cli("diff").ok().contains("+over the link"));
        w.cli("apply --branch far").ok();
        w.cli("apply").ok();
        assert_eq!(w.read("typed.txt"), "over the link");
    });
}

#[test]
fn the_relay_and_its_credentials_stay_here() {
    with_far_host(&["crun"], |w, far| {
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        let grant = format!(
            "[[grant]]\nid = 'model'\nkind = 'http'\nurl = 'http://{}'\nurl_env = 'URL'\nallow = ['GET /']\n\
             credential = {{ env = 'KEY', header = 'x-key' }}\n",
            upstream.local_addr().unwrap()
        );
        let (policy, endless) = (
            w.write(w.outside.join("p.toml"), grant),
            server("HTTP/1.1 200 OK\r\n\r\nfirst\n", true),
        );
        let script = format!(
            "curl -s $URL/; curl -sN --proxytunnel http://{endless}/; echo \"curl said $?\"; sleep 600"
        );
        let flags = ["--detach", "--policy", policy.to_str().unwrap(), "--allow", &endless];
        let id = far.worker(&flags, &script).env("KEY", "canary-key").run().ok();

        let (mut client, mut request) = (upstream.accept().unwrap().0, [0; 4096]);
        let length = client.read(&mut request).unwrap();
        assert!(String::from_utf8_lossy(&request[..length]).contains("x-key: canary-key"));
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nmodel\n").unwrap();
        w.await_output(&id, "model\nfirst");
        w.cli(&format!("revoke {id} --all")).ok();
        w.await_output(&id, "curl said 56");
        let outcomes: Vec<_> = w
            .cli("receipts --json")
            .json_lines()
            .iter()
            .map(|receipt| receipt["outcome"].clone())
            .collect();
        assert_eq!(outcomes, ["acknowledged", "cancelled"]);
        assert!(!far.heard().contains("canary-key"));

        let hello = hello_server();
        w.cli(&format!("grant {id} --allow {hello}")).ok();
        assert_eq!(w.exec(&id, &format!("curl -s http://{hello}/")).ok(), "hello");
    });
}

#[test]
fn a_reply_to_a_worker_that_left_is_unacknowledged_though_the_link_was_slow_to_say_so() {
    with_far_host(&["crun"], |w, far| {
        let upstream = TcpListener::bind("127.0.0.2:0").unwrap();
        let address = upstream.local_addr().unwrap().to_string();
        let signs = w.outside.to_str().unwrap();
        let script = format!(
            "cd {signs}; curl -s http://{address}/ & until [ -e leave ]; do sleep 0.02; done
            kill $!; wait; touch left; sleep 600"
        );
        let flags = ["--detach", "--allow", &address, "--write", signs];
        let id = far.worker(&flags, &script).run().ok();
        let mut client = upstream.accept().unwrap().0;
        assert!(client.read(&mut [0; 4096]).unwrap() > 0);

        signal(far.ssh_of(&id), Signal::STOP);
        w.write(w.outside.join("leave"), "");
        eventually("the worker has left", || w.outside.join("left").exists());
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
        // The supervisor has one thread, so it answers this after it has seen the reply.
        w.cli("grants").ok();
        signal(far.ssh_of(&id), Signal::CONT);

        let outcome = || w.cli("receipts --json").json()["outcome"].clone();
        eventually("the receipt closes", || !outcome().is_null());
        assert_eq!(outcome(), "unacknowledged");
    });
}

#[test]
fn stop_gives_the_worker_its_grace() {
    with_far_host(&["crun"], |w, far| {
        let script = "trap 'sleep 1; touch saved; exit' TERM; echo ready; sleep 600 & wait";
        let id = far.worker(&["--detach", "--grace", "1m"], script).run().ok();
        w.await_output(&id, "ready");
        w.cli("stop").ok();
        assert!(w.cli("diff --stat").ok().contains("saved"));
    });
}

#[test]
fn a_worker_that_hoards_connections_does_not_break_the_link() {
    with_far_host(&["crun"], |w, far| {
        let script = r#"exec bash -c 'trap "" PIPE; for n in $(seq 600); do
            exec {fd}<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}
            printf "GET http://x.test/ HTTP/1.0\r\n\r\n" >&$fd; read -r -u $fd line
            done 2>/dev/null; touch done'"#;
        far.worker(&[], script).run().exits(0).says("1 file changed");
        assert_eq!(w.inspect("last")["state"], "settled");
    });
}

#[test]
fn an_agent_is_found_there_and_its_key_here() {
    with_far_host(&["crun"], |w, far| {
        w.write_program(
            far.dir.join("bin/claude"),
            "#!/bin/sh\ncurl -s -d {} $ANTHROPIC_BASE_URL/v1/messages\n",
        );
        let mut agent = far.with_ssh(w.immure(["run", "--remote", "far", "--agent", "claude"]));
        agent.env("ANTHROPIC_BASE_URL", format!("http://{}", hello_server()));
        assert_eq!(agent.env("ANTHROPIC_API_KEY", "canary-key").run().ok(), "hello");
        assert!(!far.heard().contains("canary-key"));
    });
}

#[test]
fn terminal_exec_publish_a_live_diff_and_stop_work_as_they_do_here() {
    with_far_host(&["crun"], |w, far| {
        let port = free_port().to_string();
        let script = format!(
            "stty size > size; echo ready; exec python3 -m http.server --bind 127.0.0.1 {port}"
        );
        let id = far.worker(&["--detach", "--tty", "--publish", &port], &script).run().ok();
        w.await_output(&id, "ready\r\n");
        assert_eq!(
            w.exec(&id, "sleep 600 & head -c 1000000 /dev/zero; exit 4").exits(4).stdout.len(),
            1_000_000
        );
        assert_eq!(w.cli(&format!("exec {id} --tty -- tty")).ok(), "/dev/pts/1\r");
        eventually("the server answers", || {
            w.unconfined(&format!("curl -s http://127.0.0.1:{port}/size")).stdout == "24 80\n"
        });
        assert!(w.cli("diff").ok().contains("+24 80"));

        let evidence = w.cli("stop --json").json();
        assert_eq!([&evidence["outcome"]["kind"], &evidence["state"]], ["cancelled", "settled"]);
        assert_eq!(evidence["settlement"]["survivors"], json!([]));
        far.assert_keeps_nothing();
        far.worker(&["--timeout", "1s"], "sleep 600").run().exits(124);
    });
}

#[test]
fn cp_fetch_checkpoints_and_forks_work() {
    with_far_host(&["crun"], |w, far| {
        far.worker(&["--detach", "--name", "w"], "exec sleep 600").run().ok();
        w.cli("cp README.md w:copy").ok();
        w.exec("w", "git add copy; git commit -qm Copy; echo note >~/note").ok();
        w.cli("cp w:~/note ..").ok();
        w.cli("fetch w").ok();
        assert_eq!(
            w.unconfined("cat ../note; git show immure/w/main:copy").ok(),
            "note\nA project."
        );
        assert_eq!(w.cli("checkpoint w").ok(), "1");
        w.exec("w", "echo later >copy").ok();
        assert_eq!(far.cli("fork w@1 -- sh -c cat<copy;cat<$HOME/note").ok(), "A project.\nnote");
        w.cli("apply w --live").ok();
        assert_eq!(w.read("copy"), "later\n");
        w.cli("stop w").exits(0);
        assert_eq!(far.cli("fork w -- git log -1 --format=%s").ok(), "Copy");
        assert_eq!(w.inspect("last")["remote"], w.inspect("w")["remote"]);
    });
}

#[test]
fn another_version_an_incomplete_host_and_garbage_are_refused_before_anything_is_sent() {
    with_far_host(&["bwrap"], |w, far| {
        let immure = executable().display();
        let version = w.unconfined("\"$IMMURE\" serve | head -n 1").ok();
        let hosts = [
            ("echo immure-link 0.0.0/0; cat".into(), "another version"),
            ("echo 'immure: not found' >&2; exit 127".into(), "not found"),
            (format!("IMMURE_TOOLROOT=$HOME/none exec '{immure}' \"$@\""), "toolroot adopt bwrap"),
            (format!("IMMURE_LOCKDOWN=1 exec '{immure}' \"$@\""), "lockdown"),
            (format!("echo '{version}'; yes"), "link"),
        ];
        for (script, cause) in hosts {
            far.install(&script);
            let ran = far.worker(&[], "echo ran").run();
            assert_eq!(ran.exits(125).says(cause).stdout, "");
        }
        far.cli("run --remote=-oProxyCommand=x -- true").refused(&["is not a host"]);
        assert_eq!(w.cli("ps --all --json").json(), json!([]));
        far.assert_keeps_nothing();
    });
}

#[test]
fn a_client_that_ignores_the_proxy_reaches_a_granted_name_through_the_link() {
    with_far_host(&["crun", "gvisor"], |w, far| {
        let rule = hello_server().replace("127.0.0.2", "svc.test");
        w.write(
            w.home.join(".config/immure/config.toml"),
            "relay.resolve = { 'svc.test' = '127.0.0.2' }",
        );
        let script = format!("curl -sS --noproxy '*' http://{rule}/ http://other.test/");
        let ran = far.worker(&["--allow", &rule], &script).run();
        assert_eq!(ran.exits(6).says("--allow other.test").stdout, "hello");
    });
}
