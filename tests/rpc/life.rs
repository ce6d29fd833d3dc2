//! How long a sandbox lives, and what it leaves.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::Nap;
use crate::client::{Client, each, shell, text};
use crate::support::{self, Who, World, across, eventually, once};

#[test]
fn no_command_ends_the_sandbox_by_accident() {
    // Only engines with a PID namespace: elsewhere `kill -1` would mean the host's processes.
    across(&[Who::User], &["crun", "podman", "bwrap", "gvisor"], |world| {
        let client = Client::new(world);
        let sandbox = client.create(json!({}));
        sandbox.sh("grep -q immure /proc/1/cmdline").ok();
        let scripts =
            ["KILL -1", "KILL 0", "KILL $PPID", "TERM 1", "ALRM 1", "TSTP 1", "KILL 1", "STOP 1"];
        // gVisor does not shield PID 1 from the last two, which cannot be caught.
        for script in &scripts[..if world.engine == "gvisor" { 6 } else { 8 }] {
            sandbox.sh(&format!("kill -{script}"));
            assert_eq!(sandbox.sh("echo alive").ok(), "alive", "after {script}");
        }
    });
}

#[test]
fn a_sandbox_ends_with_its_time_or_its_command() {
    once(|world| {
        let client = Client::new(world);
        let timed = client.create(json!({ "policy": { "limits": { "timeout": 0.2 } } }));
        assert_eq!(timed.get("wait")["outcome"]["kind"], "deadline");
        assert_eq!(timed.call("exec", shell("true")).unwrap_err()["kind"], "wrong_state");

        let worker = client.create(shell("until [ -e go ]; do sleep 0.02; done; echo bye; exit 3"));
        let attached = worker.get("process.attach");
        worker.sh("touch go");
        assert_eq!(text(&client.ok("process.read", attached)["stdout"]), "bye\n");
        assert_eq!(worker.get("wait")["outcome"]["code"], 3);
        assert_eq!(text(&worker.get("logs")["stdout"]), "bye\n");

        let brief = client.create(json!({ "command": ["true"], "remove": true }));
        assert_eq!(brief.get("wait")["outcome"]["code"], 0);
        assert_eq!(brief.get("close")["kept"], Value::Null);
    });
}

#[test]
fn labels_select_sandboxes_whoever_started_them() {
    once(|world| {
        let (client, other) = (Client::new(world), Client::new(world));
        let first =
            client.create(json!({ "name": "first", "labels": { "run": "7", "task": "a" } }));
        let second = other.create(json!({ "labels": { "run": "7", "task": "b" } }));
        let listed = |labels: &[&str]| client.ok("list", json!({ "labels": labels }));
        assert_eq!(each(&listed(&["run=7"]), "id"), json!([first.id, second.id]));
        assert_eq!(each(&listed(&["task"]), "keep"), json!(["work", null]));
        assert_eq!(each(&listed(&["run", "task=b"]), "id"), json!([second.id]));
        assert_eq!(listed(&["run=8"]), json!([]));

        let ran = other
            .ok("exec", json!({ "sandbox": "first", "command": ["printenv", "IMMURE_ATTEMPT"] }));
        assert_eq!(text(&ran["stdout"]).trim(), first.id);
        assert_eq!(
            other.call("create", json!({ "name": "first" })).unwrap_err()["kind"],
            "conflict"
        );
        assert_eq!(
            other.call("create", json!({ "labels": { "a=b": "" } })).unwrap_err()["kind"],
            "invalid_input"
        );
        world.cli("rm --force --label task=a").ok();
        assert_eq!(each(&listed(&[]), "id"), json!([second.id]));
        assert_eq!(first.get("close")["kept"], Value::Null);
    });
}

#[test]
fn closing_keeps_work_unless_told_otherwise() {
    once(|world| {
        let client = Client::new(world);
        for (params, script, is_kept) in [
            (json!({}), "true", false),
            (json!({}), "touch work", true),
            (json!({ "keep": "all" }), "true", true),
            (json!({ "keep": "nothing" }), "touch work", false),
        ] {
            let sandbox = client.create(params);
            sandbox.sh(script).ok();
            let closed = sandbox.get("close");
            assert_eq!(closed["evidence"]["state"], "settled");
            assert_eq!(
                [closed["kept"].is_string(), world.attempt_dir(&sandbox.id).exists()],
                [is_kept; 2]
            );
        }
        let freed = client.ok("gc", json!({}));
        let (kept, why) = freed["kept"].as_object().unwrap().iter().next().unwrap();
        assert_eq!(freed["removed"].as_array().unwrap().len(), 1, "{why}");
        let remove = |force| client.call("remove", json!({ "sandbox": kept, "force": force }));
        assert_eq!(remove(false).unwrap_err()["kind"], "unapplied_work");
        remove(true).unwrap();
        assert_eq!(client.ok("list", json!({ "all": true })), json!([]));
    });
}

/// Starts two sandboxes with processes that ignore SIGTERM, and checks that `end` leaves none.
fn leaves_no_process(world: &World, end: impl FnOnce(&Client)) {
    let (client, nap) = (Client::new(world), Nap::new());
    let brief = json!({ "policy": { "limits": { "grace": 0.05 } } });
    let _running = [(); 2].map(|()| client.create(brief.clone()).send("exec", shell(&nap.tree())));
    eventually("all sleep", || nap.on_host() == 6);
    let below = descendants(client.pid());
    end(&client);
    client.server.borrow_mut().wait().unwrap();
    eventually("no process is left", || {
        nap.on_host() == 0 && !below.iter().any(|pid| is_running(*pid))
    });
}

#[test]
fn the_end_of_the_client_closes_its_sandboxes() {
    support::as_each_user(|world| {
        leaves_no_process(world, |client| assert_eq!(client.leave(), Some(0)));
        leaves_no_process(world, |client| support::signal(client.pid(), Signal::TERM));
        leaves_no_process(world, |client| {
            let mut owner = world.command("sleep").arg("600").spawn().unwrap();
            client.ok("hello", json!({ "version": 1, "owner": owner.id() }));
            owner.kill().and_then(|()| owner.wait()).unwrap();
        });
        assert_eq!(world.cli("ps --all --json").json(), json!([]));
    });
}

#[test]
fn killing_the_server_leaves_nothing_that_gc_does_not_clear() {
    across(&[Who::User], &["crun", "podman", "landlock"], |world| {
        leaves_no_process(world, |client| support::signal(client.pid(), Signal::KILL));
        assert_eq!(each(&world.cli("ps --json").json(), "state"), json!(["unknown", "unknown"]));
        world.cli("gc").ok();
        assert_eq!(world.cli("ps --all --json").json(), json!([]));
    });
}

#[test]
fn gc_drops_work_only_if_its_dead_owner_wanted_nothing_kept() {
    once(|world| {
        let client = Client::new(world);
        let all = ["nothing", "nothing", "work"].map(|keep| client.create(json!({ "keep": keep })));
        all.iter().for_each(|sandbox| drop(sandbox.sh("touch work").ok()));
        let [disposable, reprieved, _] = &all;
        disposable.get("stop");
        reprieved.ok("close", json!({ "keep": "work" }));
        assert_eq!(world.cli("gc --json").json()["removed"], json!([]));
        support::signal(client.pid(), Signal::KILL);
        client.leave();
        assert_eq!(world.cli("gc --json").json()["removed"], json!([disposable.id]));
    });
}

#[test]
fn one_server_holds_two_hundred_sandboxes_and_then_nothing() {
    once(|world| {
        // The usual soft limit, which 200 sandboxes pass.
        let mut server = world.command("sh");
        server.args(["-c", "ulimit -Sn 1024 && exec \"$IMMURE\" rpc"]);
        let client = Client::start(world, server);
        let descriptors =
            || fs::read_dir(format!("/proc/{}/fd", client.pid())).map(Iterator::count).ok();
        client.create(json!({})).get("close");
        let before = descriptors();

        let for_each = |method, all: Vec<Value>| -> Vec<Value> {
            let sent: Vec<_> = all.into_iter().map(|params| client.send(method, params)).collect();
            sent.into_iter().map(|one| client.reply(one).unwrap()).collect()
        };
        let numbered =
            (0..200).map(|at| json!({ "policy": { "env": { "set": { "AT": at.to_string() } } } }));
        let all = for_each("create", numbered.collect());
        let print = |one: &Value| json!({ "sandbox": one["id"], "command": ["printenv", "AT"] });
        for (at, ran) in for_each("exec", all.iter().map(print).collect()).iter().enumerate() {
            assert_eq!(text(&ran["stdout"]), format!("{at}\n"));
        }
        for_each("close", all.iter().map(|one| json!({ "sandbox": one["id"] })).collect());
        assert_eq!(client.ok("list", json!({ "all": true })), json!([]));
        assert_eq!(descendants(client.pid()), [0; 0], "not even a zombie");
        assert!(descriptors() <= before, "{:?} after {before:?}", descriptors());
    });
}

fn descendants(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let children: Vec<u32> =
        lists.collect::<String>().split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    children.into_iter().flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !status.contains("State:\tZ"))
}
