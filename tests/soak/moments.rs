//! Faults at moments that random ones seldom hit.

use std::net::TcpListener;

use crate::faults::leave_free;
use crate::rig::apart;
use crate::support::{self, Who, eventually};

#[test]
fn a_disk_that_is_full_at_the_end_leaves_no_receipt_open() {
    apart(Who::User, 1, |rig| {
        // Enough open connections that their outcomes do not fit in the log's last page.
        let (world, silent) = (&rig.world, TcpListener::bind("127.0.0.2:0").unwrap());
        let server = silent.local_addr().unwrap().to_string();
        let worker = format!("for n in $(seq 20); do curl -s http://{server}/ & done; wait");
        let id = world.detach(&["--allow", &server], &worker);
        let open = || {
            let receipts = world.cli("receipts --json").json_lines();
            receipts.iter().map(|receipt| receipt["outcome"].is_null()).collect::<Vec<_>>()
        };
        eventually("all are open", || open() == [true; 20]);

        std::fs::remove_file(world.state.join("ballast")).unwrap();
        let ballast = tempfile::tempfile_in(&rig.disk).unwrap();
        leave_free(&ballast, 0);
        world.cli("stop").refused(&["No space left", "reconcile"]);
        world.cli("wait").exits(125);
        assert_eq!(world.inspect(&id)["state"], "unknown");
        drop(ballast);
        world.cli("reconcile").ok();
        assert_eq!(open(), [false; 20]);
    });
}

#[test]
fn reconcile_removes_the_record_that_a_supervisor_was_writing() {
    support::once(|world| {
        let id = world.detach(&[], "sleep 600");
        let supervisor = world.inspect(&id)["supervisor"]["pid"].as_i64().unwrap();
        support::signal(supervisor, rustix::process::Signal::KILL);
        let draft = world.write(world.attempt_dir(&id).join("evidence.new"), "{\"vers");
        eventually("it reads unknown", || world.inspect(&id)["state"] == "unknown");
        world.cli("reconcile").ok();
        assert!(!draft.exists());
    });
}

#[test]
fn an_attempt_is_recorded_on_a_disk_that_another_filled() {
    apart(Who::User, 1, |rig| {
        let world = &rig.world;
        let id = world.detach(&[], "echo hours > work; echo ready; sleep 600");
        world.await_output(&id, "ready");
        let filler = tempfile::tempfile_in(&rig.disk).unwrap();
        leave_free(&filler, 0);
        assert_eq!(
            world.exec(&id, "sleep 1; cat work").ok(),
            "hours",
            "it wrote nothing, so it lives"
        );
        world.cli("stop").ok();
        assert_eq!(world.cli("apply").ok(), "added     work");
    });
}

#[test]
fn a_worker_is_ended_before_it_fills_the_disk() {
    apart(Who::User, 1, |rig| {
        let world = &rig.world;
        let policy = world.write(world.outside.join("reserve.toml"), "limits.reserve = '64m'");
        let fill = "while head -c 1M /dev/zero; do sleep 0.02; done";
        for place in [format!("{fill} > junk"), format!("exec > ~/junk; rm ~/junk; {fill}")] {
            let ran =
                world.sh(&["--policy", policy.to_str().unwrap()], &format!("touch work; {place}"));
            ran.refused(&["filling the disk", "the reserve is 64 MiB"]);
            assert!(!ran.stderr.contains("No space left"), "{ran:?}");
            assert!(world.cli("diff --stat").ok().contains("work"));
            world.cli("rm --force last").ok();
        }
        world.sh(&[], "true").ok();
        let disk = rustix::fs::statvfs(&rig.disk).unwrap();
        assert_eq!(world.inspect("last")["limits"]["reserve"], disk.f_blocks * disk.f_frsize / 20);
    });
}
