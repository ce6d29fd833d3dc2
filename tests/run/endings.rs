//! However an attempt ends, its status says how, its processes are gone and the checkout is whole.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::{
    self, Run, World, eventually, everywhere, on_each_engine, once, processes_with,
};
use crate::{Background, IDLE, orphan, settled_as};

/// A vandal of a worker, a child of it that tries to stay, and that child's twin on the host.
struct Scene<'a> {
    world: &'a World,
    checkout: String,
    command_line: String,
    bystander: Background,
}

impl<'a> Scene<'a> {
    fn new(world: &'a World) -> Self {
        let command_line = format!("sleep 600.{}", world.dir.metadata().unwrap().ino());
        let stubborn = format!("trap '' TERM HUP INT; echo ready; exec {command_line}");
        world.write("stubborn", stubborn);
        let bystander = Background::start(world.command("sh").arg("stubborn"));
        Self { world, checkout: world.fingerprint(), command_line, bystander }
    }

    /// Returns once both the child and its twin run.
    fn start(&self, flags: &[&str]) -> Background {
        let script = "echo ruined > README.md; rm -rf .git/refs; touch new; \
                      (setsid env -i /bin/sh stubborn &); read -r line";
        let mut worker = self.world.worker(&[&["--grace", "200ms"], flags].concat(), script);
        let run = Background::start(worker.stdin(std::process::Stdio::piped()));
        if !flags.contains(&"--timeout") {
            eventually("both sleep", || processes_with(&self.command_line).len() == 2);
        }
        assert_eq!(self.world.fingerprint(), self.checkout);
        run
    }

    #[track_caller]
    fn assert_settled(&mut self, kind: &str) -> serde_json::Value {
        assert_eq!(processes_with(&self.command_line), [self.bystander.pid()]);
        assert!(self.bystander.lives());
        assert_eq!(self.world.fingerprint(), self.checkout);
        let evidence = settled_as(self.world, "last", kind);
        let dir = self.world.attempt_dir(evidence["id"].as_str().unwrap());
        assert!(dir.is_dir() && !dir.join("control").exists());
        evidence
    }
}

#[test]
fn when_the_worker_exits_its_stubborn_child_goes_and_the_bystander_stays() {
    everywhere(|world| {
        let mut scene = Scene::new(world);
        let mut run = scene.start(&[]);
        drop(run.child.stdin.take());
        run.finish().exits(1).says("1 process ended");
        assert_eq!(scene.assert_settled("exited")["settlement"]["killed"], 1);
    });
}

#[test]
fn the_deadline_settles_with_124() {
    everywhere(|world| {
        let mut scene = Scene::new(world);
        scene.start(&["--timeout", "3s"]).finish().exits(124).says("deadline");
        scene.assert_settled("deadline");
    });
}

#[test]
fn a_signal_to_immure_cancels_and_settles() {
    everywhere(|world| {
        let mut scene = Scene::new(world);
        for signal in [Signal::INT, Signal::TERM] {
            let run = scene.start(&[]);
            run.signal(signal);
            run.finish().exits(128 + signal.as_raw()).says("cancelled");
            scene.assert_settled("cancelled");
        }
    });
}

#[test]
fn stop_returns_once_the_attempt_is_settled() {
    everywhere(|world| {
        let mut scene = Scene::new(world);
        let run = scene.start(&[]);
        world.cli("stop").ok();
        scene.assert_settled("cancelled");
        run.finish().exits(143);
    });
}

#[test]
fn after_kill_9_the_worker_dies_and_the_attempt_is_unknown_until_it_is_reconciled() {
    everywhere(|world| {
        let mut scene = Scene::new(world);
        let run = scene.start(&[]);
        run.signal(Signal::KILL);
        run.finish().exits(137);
        eventually("the child dies unaided", || processes_with(&scene.command_line).len() == 1);
        assert_eq!(world.inspect("last")["state"], "unknown");
        world.cli("wait").refused(&["immure reconcile"]);
        assert!(world.cli("reconcile").ok().contains("lost; settled"));
        let evidence = scene.assert_settled("lost");
        assert_eq!(evidence["settlement"]["reconciled"], true);
        assert_eq!(evidence["changes"]["files"], 2);
        assert_eq!(world.cli("reconcile").ok(), "nothing to reconcile");
    });
}

#[test]
fn an_attempt_whose_init_is_killed_is_lost_and_settled() {
    everywhere(|world| {
        let mut scene = Scene::new(world);
        let run = scene.start(&[]);
        support::signal(
            world.inspect("last")["observed"]["init_pid"].as_i64().unwrap(),
            Signal::KILL,
        );
        run.finish().exits(125).says("init died");
        scene.assert_settled("lost");
    });
}

#[test]
fn neither_stop_nor_reconcile_depends_on_init() {
    on_each_engine(|world| {
        for (command, kind) in [("stop", "cancelled"), ("reconcile", "lost")] {
            let id = world.detach(&["--grace", "100ms"], IDLE);
            let observed = &world.inspect(&id)["observed"];
            support::signal(observed["init_pid"].as_i64().unwrap(), Signal::STOP);
            if command == "reconcile" {
                orphan(world, &id);
            }
            world.immure([command, &id]).run().ok();
            settled_as(world, &id, kind);
            assert!(!std::path::Path::new(&format!("/proc/{}", observed["pid"])).exists());
        }
    });
}

#[test]
fn reconcile_spares_a_process_that_has_only_a_recorded_pid() {
    once(|world| {
        let id = world.detach(&[], IDLE);
        orphan(world, &id);
        let mut bystander = Background::start(world.command("sh").args(["-c", IDLE]));
        let roster = world.attempt_dir(&id).join("processes.jsonl");
        let reused = |line: &str| {
            let mut entry: serde_json::Value = serde_json::from_str(line).unwrap();
            entry["pid"] = bystander.pid().into();
            format!("{entry}\n")
        };
        let recorded = world.read(&roster);
        world.write(&roster, recorded.lines().map(reused).collect::<String>() + &recorded);
        world.cli("reconcile").ok();
        settled_as(world, &id, "lost");
        assert!(bystander.lives());
    });
}

#[test]
fn a_kill_at_any_moment_of_the_start_leaves_only_what_gc_clears() {
    on_each_engine(|world| {
        let before = world.fingerprint();
        for step in 0..12 {
            let mut run = world.worker(&["--quiet"], "exec sleep 600").spawn().unwrap();
            // Not a wait for anything: it spreads the kills over the start.
            std::thread::sleep(std::time::Duration::from_millis(3 * step * step));
            run.kill().and_then(|()| run.wait()).unwrap();
        }
        world.cli("reconcile").ok();
        // `gc` spares a young directory, which may be about to be listed.
        world.unconfined("touch -c -d '1 hour ago' \"$IMMURE_HOME\"/attempts/*").ok();
        world.cli("gc").ok();
        // A launcher that was never recorded has no orders, and exits by itself.
        eventually("no launcher is left", || processes_with(crate::text(&world.dir)).is_empty());
        crate::assert_nothing_is_left(world);
        assert_eq!(world.fingerprint(), before);
    });
}

#[test]
fn a_worker_gets_its_grace_period_and_a_second_signal_ends_it() {
    on_each_engine(|world| {
        let script = "trap 'echo tidying' TERM; echo ready; while :; do sleep 0.1; done";
        let mut run = Background::start(&mut world.worker(&["--grace", "1h"], script));
        run.signal(Signal::HUP);
        assert_eq!(run.line(), "tidying");
        assert!(run.lives());
        run.signal(Signal::INT);
        run.finish().exits(129);
        settled_as(world, "last", "cancelled");
    });
}

#[test]
fn the_deadline_holds_while_nobody_reads_the_output() {
    once(|world| {
        let run =
            Background::start(&mut world.worker(&["--timeout", "2s"], "echo ready; exec yes"));
        eventually("it settles", || world.inspect("last")["state"] == "settled");
        run.finish().exits(124);
    });
}

#[test]
fn the_status_is_the_workers_own_or_as_in_a_shell() {
    everywhere(|world| {
        world.sh(&[], "exit 42").exits(42);
        assert_eq!(settled_as(world, "last", "exited")["outcome"]["code"], 42);
        world.sh(&[], "kill -SEGV $$").exits(139).says("signal 11");
        assert_eq!(settled_as(world, "last", "signalled")["outcome"]["signal"], 11);
        world.cli("run -- ./README.md").exits(126).says("Permission denied");
        world.cli("run -- no-such-program").exits(127).says("not found");
    });
}

#[test]
fn a_worker_that_exits_with_one_of_immures_statuses_is_told_apart_by_its_outcome() {
    once(|world| {
        for status in [124, 125, 137] {
            world.sh(&[], &format!("exit {status}")).exits(status);
            settled_as(world, "last", "exited");
        }
    });
}
