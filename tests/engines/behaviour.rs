//! What works in the same way on every engine.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use crate::support::{Ran, Run, Who, across, eventually};
use crate::{ENGINES, hello_server, on_every_engine, server};

#[test]
fn work_is_done_on_a_copy_and_applied_afterwards() {
    on_every_engine(|w| {
        let before = w.fingerprint();
        let script =
            "echo new > new.txt && git add . && git commit -qm More && git mv README.md READ.md
                      echo kept > ~/note && echo t > \"${TMPDIR:-/tmp}/t\" && git log --format=%s";
        assert_eq!(w.sh(&[], script).ok(), "More\nStart");
        assert_eq!(w.fingerprint(), before);
        assert_eq!(w.inspect("last")["engine"], w.engine.as_str());

        let again = [
            "resume",
            "--without",
            "all",
            "--",
            "sh",
            "-c",
            "cat ~/note new.txt; git log -1 --format=%s",
        ];
        assert_eq!(w.immure(again).run().ok(), "kept\nnew\nMore");
        w.cli("apply --branch theirs").ok();
        assert_eq!(w.unconfined("git log -1 --format=%s theirs").ok(), "More");
        w.cli("apply").ok();
        assert_eq!((w.read("new.txt"), w.read("READ.md")), ("new\n".into(), "A project.\n".into()));
    });
}

#[test]
fn streams_and_statuses_are_the_workers_own() {
    on_every_engine(|w| {
        let mut worker =
            w.worker(&["--quiet", "--rm"], "tr a-z A-Z; echo trouble >/dev/stderr; exit 7");
        let mut worker = worker
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        worker.stdin.take().unwrap().write_all(b"typed").unwrap();
        let ran = Ran::from(worker.wait_with_output().unwrap());
        assert_eq!(
            (ran.status, ran.stdout.as_str(), ran.stderr.as_str()),
            (7, "TYPED", "trouble\n")
        );
        w.sh(&[], "kill -USR1 $$").exits(138);
        w.cli("run --without all -- no-such-program").exits(127);
    });
}

#[test]
fn exec_joins_a_live_attempt_with_pipes_or_a_private_terminal() {
    on_every_engine(|w| {
        let id = w.detach(&["--tty"], "test -t 0 && stty size > size && echo ready; sleep 600");
        w.await_output(&id, "ready");
        assert_eq!(w.exec(&id, "cat size; test -t 1 || exit 3").exits(3).stdout, "24 80\n");
        let on_terminal =
            w.immure(["exec", &id, "--tty", "--", "sh", "-c", "test -t 0 && echo yes"]).run();
        assert_eq!(on_terminal.ok(), "yes\r");
    });
}

#[test]
fn a_grant_lets_through_and_its_revocation_cuts_the_stream() {
    on_every_engine(|w| {
        let (hello, endless) = (hello_server(), server("HTTP/1.1 200 OK\r\n\r\nfirst\n", true));
        let script =
            format!("curl -sN --proxytunnel http://{endless}/; echo \"curl said $?\"; sleep 600");
        let id = w.detach(&["--allow", &endless], &script);
        w.await_output(&id, "first");
        let fetch = format!("curl -sS http://{hello}/");
        assert!(w.exec(&id, &fetch).ok().contains("immure refused"));
        w.cli(&format!("grant {id} --allow {hello}")).ok();
        assert_eq!(w.exec(&id, &fetch).ok(), "hello");

        w.cli(&format!("revoke {id} --all")).ok();
        // The reply has no length, so only a reset tells curl that it was cut.
        w.await_output(&id, "curl said 56");
        assert!(w.exec(&id, &fetch).ok().contains("grant_revoked"));
    });
}

#[test]
fn a_published_port_reaches_the_workers_server_where_it_has_a_network() {
    across(&[Who::User], &ENGINES, |w| {
        let port = crate::support::free_port().to_string();
        let script = format!("exec python3 -m http.server --bind 127.0.0.1 {port}");
        let started = w.sh(&["--detach", "--publish", &port], &script);
        if ["landlock", "direct"].contains(&w.engine.as_str()) {
            return started.refused(&["--publish"]);
        }
        started.ok();
        eventually("the server answers", || {
            let (mut visit, mut page) =
                (TcpStream::connect(format!("127.0.0.1:{port}")).unwrap(), String::new());
            let _ = visit
                .write_all(b"GET /README.md HTTP/1.0\r\n\r\n")
                .and_then(|()| visit.read_to_string(&mut page));
            page.ends_with("A project.\n")
        });
    });
}

#[test]
fn each_axis_is_recorded_as_it_is_known_and_holds_unless_waived() {
    on_every_engine(|w| {
        let secret = w.write(w.home.join(".ssh/id"), "canary");
        let probes = [
            ("filesystem", format!("cat '{}'", secret.display())),
            ("filesystem", format!("echo x > '{}/planted'", w.outside.display())),
            ("syscalls", "unshare -U true".into()),
            ("privileges", "grep -q 'NoNewPrivs:.0' /proc/self/status".into()),
        ];
        let script: String = probes
            .iter()
            .map(|(axis, probe)| format!("if ({probe}) >/dev/null 2>&1; then echo {axis}; fi\n"))
            .collect();
        let all = "filesystem\nfilesystem\nsyscalls\nprivileges";
        assert_eq!(w.unconfined(&script).ok(), all);
        assert_eq!(w.sh(&[], &script).ok(), if w.engine == "direct" { all } else { "" });

        let evidence = w.inspect("last");
        let known = ["filesystem", "network", "process", "privileges", "syscalls"]
            .map(|axis| evidence["axes"][axis].as_str().unwrap());
        let expected = match w.engine.as_str() {
            "gvisor" => ["reported", "observed", "reported", "reported", "reported"],
            "landlock" => ["reported", "waived", "waived", "observed", "observed"],
            "direct" => ["waived"; 5],
            _ => ["observed"; 5],
        };
        assert_eq!(known, expected);
        assert_eq!(evidence["gaps"].to_string().contains("unconfined"), w.engine == "direct");
        assert_eq!(
            evidence["observed"]["uids"][1] == 0,
            w.engine == "direct" && w.who == Who::Root
        );
    });
}

#[test]
fn a_grant_that_was_used_up_or_revoked_stays_so_after_resume() {
    crate::support::once(|w| {
        let [once, withdrawn, kept] = [(); 3].map(|()| hello_server());
        let grant = |id, host, limit| {
            format!("[[grant]]\nid = '{id}'\nkind = 'tunnel'\nhosts = ['{host}']\n{limit}\n")
        };
        let grants = [
            grant("once", &once, "uses = 1"),
            grant("withdrawn", &withdrawn, ""),
            grant("kept", &kept, ""),
        ];
        let policy = w.write(w.outside.join("policy.toml"), grants.concat());
        let fetch =
            format!("for host in {once} {withdrawn} {kept}; do curl -s http://$host/; echo; done");
        let id = w.detach(&["--policy", policy.to_str().unwrap()], &format!("{fetch}; sleep 600"));
        w.await_output(&id, "hello\nhello\nhello\n");
        w.cli("revoke last withdrawn").ok();
        w.cli("stop").ok();

        let again = w.immure(["resume", "--", "sh", "-c", &fetch]).run().ok();
        let replies: Vec<_> = again.lines().filter(|line| !line.is_empty()).collect();
        assert!(
            replies[0].contains("grant_already_consumed") && replies[1].contains("grant_revoked"),
            "{again}"
        );
        assert_eq!(replies[2], "hello");
    });
}
