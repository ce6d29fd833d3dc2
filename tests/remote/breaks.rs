//! Links that break, and callers and hosts that die.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ran, Run, eventually, processes_with, signal, with_far_host};

#[test]
fn a_link_that_breaks_is_taken_up_and_no_byte_is_lost_or_repeated() {
    with_far_host(&["crun"], |w, far| {
        let id = far.worker(&["--detach"], "sleep 600").run().ok();
        let mut command = w.immure(["exec", &id, "--", "sh", "-c", "echo ran >>runs; cat"]);
        let mut cat = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
        let sent: Vec<u8> = (0..3u32 << 20).flat_map(u32::to_le_bytes).collect();
        std::thread::scope(|scope| {
            let sent = &sent;
            scope.spawn(move || input.write_all(sent).unwrap());
            let mut got = vec![0; 4 << 20];
            for part in sent.chunks(got.len()) {
                let ssh = far.ssh_of(&id);
                output.read_exact(&mut got[..1]).unwrap();
                signal(ssh, Signal::KILL);
                output.read_exact(&mut got[1..]).unwrap();
                assert!(got == part);
                eventually("another ssh carries the link", || far.ssh_of(&id) != ssh);
                w.exec(&id, "true").ok();
            }
        });
        assert!(cat.wait().unwrap().success());
        assert_eq!(w.exec(&id, "cat runs").ok(), "ran");
    });
}

#[test]
fn while_the_link_is_down_the_worker_has_no_authority_and_a_cut_request_is_not_repeated() {
    with_far_host(&["crun"], |w, far| {
        let upstream = TcpListener::bind("127.0.0.2:0").unwrap();
        let address = upstream.local_addr().unwrap().to_string();
        let signs = w.outside.to_str().unwrap();
        let script = format!(
            "cd {signs}; for name in cut down; do curl -s -d x http://{address}/$name || touch $name; done
            until [ -e back ]; do sleep 0.02; done; curl -s http://{address}/back"
        );
        let id =
            far.worker(&["--detach", "--allow", &address, "--write", signs], &script).run().ok();
        let next_request = || {
            let (mut client, mut head) = (upstream.accept().unwrap().0, [0; 4096]);
            let length = client.read(&mut head).unwrap();
            (client, String::from_utf8_lossy(&head[..length]).into_owned())
        };
        let (_held, head) = next_request();
        assert!(head.starts_with("POST /cut"), "{head}");

        far.cut_off(&id);
        eventually("both requests fail", || {
            ["cut", "down"].iter().all(|name| w.outside.join(name).exists())
        });
        let outcome = || w.cli("receipts --json").json()["outcome"].clone();
        eventually("the receipt closes", || !outcome().is_null());
        assert_eq!(outcome(), "unknown");

        far.start();
        w.exec(&id, &format!("touch {signs}/back")).ok();
        let (mut client, head) = next_request();
        assert!(head.starts_with("GET /back"), "{head}");
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
        w.cli("wait").ok();
        assert_eq!(w.cli("receipts --json").json_lines().len(), 2);
    });
}

#[test]
fn a_link_that_goes_silent_is_replaced() {
    with_far_host(&["crun"], |w, far| {
        let mut worker = far.worker(&["--name", "w"], "echo ready; head -n 1");
        worker.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut worker = worker.spawn().unwrap();
        worker.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
        signal(far.ssh_of(w.inspect("w")["id"].as_str().unwrap()), Signal::STOP);
        worker.stdin.take().unwrap().write_all(b"typed meanwhile\n").unwrap();
        let ran = Ran::from(worker.wait_with_output().unwrap());
        assert_eq!(ran.says("gone silent").says("the link is back").ok(), "typed meanwhile");
    });
}

#[test]
fn reconcile_ends_the_worker_of_a_killed_caller_and_brings_its_work() {
    with_far_host(&["crun"], |w, far| {
        let script = format!("echo so far >work.txt; echo ready; exec sleep 600'.'{}", far.port);
        let id = far.worker(&["--detach"], &script).run().ok();
        w.await_output(&id, "ready");
        signal(w.inspect(&id)["supervisor"]["pid"].as_i64().unwrap(), Signal::KILL);
        eventually("it reads unknown", || w.inspect(&id)["state"] == "unknown");
        let workers = || processes_with(&format!("sleep 600.{}", far.port)).len();
        eventually("the worker runs on", || workers() == 1);

        far.cli("reconcile").ok();
        assert_eq!(workers(), 0);
        assert!(w.cli("diff").ok().contains("+so far"));
        far.assert_keeps_nothing();
    });
}

#[test]
fn a_host_that_loses_its_files_loses_only_what_came_after_the_last_checkpoint() {
    with_far_host(&["crun"], |w, far| {
        let flags = ["--detach", "--checkpoint-every", "1s"];
        let id =
            far.worker_with("?reconnect=1s", &flags, "echo so far >work.txt; sleep 600").run().ok();
        eventually("a checkpoint is back", || {
            w.cli(&format!("diff {id}@1")).stdout.contains("+so far")
        });
        far.cut_off(&id);
        w.cli("wait").refused(&["not settled"]);
        w.cli(&format!("apply {id}@1 --dry-run")).ok();
        eventually("its server has ended", || processes_with(&format!("--hold {id}")).is_empty());
        std::fs::remove_dir_all(far.dir.join("state")).unwrap();

        far.start();
        far.cli("reconcile").ok();
        assert!(w.cli("inspect").ok().contains("as it was at the last checkpoint"));
        w.cli("apply").ok();
        assert_eq!(w.read("work.txt"), "so far\n");
    });
}

#[test]
fn a_link_that_stays_down_ends_the_worker_and_reads_unknown_until_reconcile_reaches_the_host() {
    with_far_host(&["crun"], |w, far| {
        let marker = format!("sleep 600.{}", far.port);
        let id = far
            .worker_with(
                "?reconnect=1s",
                &["--detach"],
                &format!("echo so far > work.txt; echo ready; exec sleep 600'.'{}", far.port),
            )
            .run()
            .ok();
        eventually("the worker runs", || !processes_with(&marker).is_empty());
        far.cut_off(&id);

        eventually("the worker dies", || processes_with(&marker).is_empty());
        w.cli("wait").refused(&["not settled"]);
        far.cli("reconcile").refused(&["stays unknown", "cannot reach"]);
        assert_eq!(w.inspect(&id)["state"], "unknown");
        w.cli("apply").refused(&["not settled"]);

        far.start();
        far.cli("reconcile").ok();
        assert_eq!(
            [&w.inspect(&id)["state"], &w.inspect(&id)["outcome"]["kind"]],
            ["settled", "lost"]
        );
        w.cli("apply").ok();
        assert_eq!(w.read("work.txt"), "so far\n");
        far.assert_keeps_nothing();
    });
}

#[test]
fn an_attempt_whose_host_is_gone_for_good_is_removed_only_by_force() {
    with_far_host(&["crun"], |w, far| {
        let id = far.worker_with("?reconnect=1s", &["--detach"], "sleep 600").run().ok();
        far.cut_off(&id);
        w.cli("wait").refused(&["not settled"]);
        far.cli(&format!("rm {id}")).refused(&["cannot reach"]);
        far.cli("gc --force").refused(&["cannot reach"]);
        far.cli(&format!("rm --force {id}")).exits(0).says("may still hold its work");
        assert_eq!(w.cli("ps --all --json").json(), json!([]));
        let is_live = || std::fs::read_dir(far.dir.join("state/live")).unwrap().count() > 0;
        eventually("the other host has settled it", || !is_live());
    });
}
