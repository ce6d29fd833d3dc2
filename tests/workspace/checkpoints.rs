//! Checkpoints, forks, and comparing two attempts.

use crate::scene::once;
use crate::support::{self, Run, Who, across, eventually};

#[test]
fn a_checkpoint_is_one_moment_of_the_tree_the_home_and_git_on_every_engine() {
    // At any one moment `a` is at the count in the home or one ahead, and never behind.
    let counter = "git commit -q --allow-empty -m Early; mkdir many; cd many; seq 500 | xargs touch; cd ..; n=0
        while :; do n=$((n+1)); echo $n >a.new; mv a.new a; echo $n >~/z.new; mv ~/z.new ~/z; [ $n != 1 ] || echo ready; done";
    let test = |world: &support::World| {
        // Init wakes a worker with a terminal that has stopped, but for a checkpoint.
        let terminal = if world.engine == "crun" { "--tty" } else { "--no-tty" };
        let id = world.detach(&["--name", "w", terminal], counter);
        world.await_output(&id, "ready");
        for number in 1..=3 {
            assert_eq!(world.cli("checkpoint w").ok(), number.to_string());
            let mut fork =
                world.worker(&[], "echo $(($(cat a) - $(cat ~/z))) $(git log -1 --format=%s)");
            let words: Vec<_> = fork.get_args().skip(1).map(ToOwned::to_owned).collect();
            fork = world.immure(["fork", &format!("w@{number}"), "--rm"]);
            let seen = fork.args(words).run().ok();
            assert!(seen == "0 Early" || seen == "1 Early", "{seen}");
        }
        let count = || world.exec("w", "cat a").ok();
        let before = count();
        eventually("the worker goes on", || count() != before);
    };
    across(&[Who::User], &["crun", "podman", "bwrap", "gvisor", "landlock", "direct"], test);
    across(&[Who::Root], &["crun"], test);
}

#[test]
fn live_work_is_applied_and_later_work_merges_against_it() {
    support::as_each_user(|world| {
        world.detach(&["--name", "w"], "exec sleep 600");
        world.exec("w", "echo one >README.md; echo new >new; echo x >.envrc; mkdir closed; echo in >closed/f; chmod 0 closed/f closed").ok();
        world.cli("apply w").refused(&["--live"]);
        world.cli("apply w --live").exits(0).says(".envrc").says("immure apply w@1 .envrc");
        assert_eq!(
            world.unconfined("cat README.md new closed/f; ! test -e .envrc").ok(),
            "one\nnew\nin"
        );
        assert_eq!(world.exec("w", "stat -c %a closed").ok(), "0");

        world.exec("w", "echo two >README.md; rm new").ok();
        assert!(world.cli("diff w@1").ok().contains("+one"));
        assert!(world.cli("diff w --against w@1").ok().contains("-one\n+two"));
        world.cli("apply w --live").exits(0);
        assert_eq!(world.unconfined("cat README.md; ! test -e new").ok(), "two");
        world.cli("apply w@1").refused(&["later work"]);
        world.cli("apply w --undo").exits(0);
        assert_eq!(world.read("README.md"), "one\n");

        world.exec("w", "echo three >README.md").ok();
        world.cli("stop w").exits(0);
        world.cli("apply w").exits(0);
        assert_eq!(world.read("README.md"), "three\n");
        world.cli("export w@2 -o ../two.tar").exits(0).says("checkpoint 2");
        assert!(
            world
                .unconfined("$IMMURE verify ../two.tar >&2; tar -xOf ../two.tar changes.patch")
                .ok()
                .contains("+two")
        );
        world.cli("diff w@9").refused(&["no checkpoint 9"]);
        world.cli("checkpoint w").refused(&["not running"]);
    });
}

#[test]
fn a_worker_cannot_alter_a_checkpoint_nor_a_fork_its_origin() {
    support::once(|world| {
        world.detach(&["--name", "w"], "exec sleep 600");
        world.exec("w", "echo first >file; echo first >~/note").ok();
        assert_eq!(world.cli("checkpoint w").ok(), "1");
        world.exec("w", "for f in file ~/note README.md; do echo second >>$f; done").ok();
        let read =
            "cat file ~/note README.md; for f in file ~/note README.md; do echo fork >>$f; done";
        for _ in 0..2 {
            assert_eq!(
                world.immure(["fork", "w@1", "--", "sh", "-c", read]).run().ok(),
                "first\nfirst\nA project."
            );
        }
        assert!(world.inspect("last")["forked_from"].as_str().unwrap().ends_with("@1"));
        assert_eq!(world.cli("fork w -- cat file").ok(), "first\nsecond");
        assert_eq!(world.exec("w", "cat file ~/note").ok(), "first\nsecond\nfirst\nsecond");
    });
}

#[test]
fn the_timer_takes_a_checkpoint_only_after_a_change_and_they_outlast_the_work() {
    support::once(|world| {
        world.detach(&["--name", "w", "--checkpoint-every", "50ms"], "exec sleep 600");
        let listed = || world.cli("checkpoints w --json").json().as_array().unwrap().clone();
        let idle = || std::thread::sleep(std::time::Duration::from_millis(400));
        idle();
        assert_eq!(listed().len(), 0);
        world.exec("w", "touch file").ok();
        eventually("there is a checkpoint", || {
            listed().last().is_some_and(|last| last["files"] == 1)
        });
        let with_file = listed().pop().unwrap()["number"].clone();
        idle();
        assert!(listed().len() <= 2, "{:?}", listed());
        world.exec("w", "rm file").ok();
        world.cli("stop w").exits(0);
        assert!(world.cli("gc").ok().contains("checkpoints"));
        assert!(world.cli(&format!("diff w@{with_file} --stat")).ok().contains("file"));
    });
}

#[test]
fn only_the_newest_automatic_checkpoints_stay() {
    support::once(|world| {
        world.detach(
            &["--name", "w", "--checkpoint-every", "10ms"],
            "while sleep 0.01; do echo >>log; done",
        );
        let asked = world.cli("checkpoint w --json").json()["number"].clone();
        let listed = || world.cli("checkpoints w --json").json().as_array().unwrap().clone();
        eventually("there have been many", || {
            listed().last().unwrap()["number"].as_u64() > Some(asked.as_u64().unwrap() + 30)
        });
        world.cli("stop w").exits(0);
        assert_eq!((listed().len(), &listed()[0]["number"]), (25, &asked));
    });
}

#[test]
fn checkpoints_are_refused_where_nothing_is_kept() {
    support::once(|world| {
        world.sh(&["--rm", "--checkpoint-every", "1m"], "true").refused(&["--rm"]);
        world.detach(&["--rm", "--name", "w"], "exec sleep 600");
        world.cli("checkpoint w").refused(&["--rm"]);
    });
}

#[test]
fn a_shell_does_not_see_its_job_stopped_by_a_checkpoint() {
    support::once(|world| {
        let script =
            "exec bash -mc 'echo ready; sh -c \"until [ -e go ]; do sleep 0.05; done\"; exit $?'";
        world.detach(&["--name", "w", "--tty"], script);
        world.await_output("w", "ready");
        (0..10).for_each(|_| drop(world.cli("checkpoint w").ok()));
        let _ = world.exec("w", "touch go");
        world.cli("wait w").exits(0);
    });
}

#[test]
fn two_attempts_are_compared_even_from_different_starts() {
    once(|scene| {
        scene.sh("echo a >a; echo b >b; echo c >c; git add -A; git commit -qm Start
            immure run --name one -- sh -c 'echo one >a; echo same >b; touch only'
            echo later >c; immure run --name two -- sh -c 'echo two >a; echo same >b'; immure run --name idle -- true");
        let report = scene.json(&["diff", "two", "--against", "one", "--json"]);
        let paths: Vec<_> =
            report["changes"].as_array().unwrap().iter().map(|change| &change["path"]).collect();
        assert_eq!(paths, ["a", "c", "only"]);
        assert!(scene.ok(&["diff", "two", "c", "--against", "one"]).ends_with("-c\n+later\n"));
        for [one, other] in [["one", "two"], ["idle", "one"]] {
            scene.immure(&["diff", one, other]).refused(&["--against"]);
        }
        scene.immure(&["diff", "one", "--against", "idle"]).refused(&["changed nothing"]);
    });
}

#[test]
fn a_bare_fork_runs_the_command_again() {
    once(|scene| {
        assert_eq!(scene.work("echo x >>count; wc -l <count"), "1\n");
        assert_eq!(scene.ok(&["fork"]), "2\n");
    });
}

#[test]
fn stop_wait_and_rm_take_several_and_an_unknown_name_spares_none() {
    once(|scene| {
        scene.sh("immure run -d --name a -- sleep 600; immure run -d --name b -- sleep 600; immure run --name c -- true");
        scene.immure(&["stop", "a", "nobody", "b"]).refused(&[
            "no attempt nobody",
            "a cancelled",
            "b cancelled",
        ]);
        let waited = scene.immure(&["wait", "c", "a", "--json"]);
        let all: serde_json::Value = serde_json::from_str(&waited.exits(143).stdout).unwrap();
        assert_eq!([&all[0]["name"], &all[1]["name"]], ["c", "a"]);
        scene.immure(&["rm", "a", "nobody", "b", "c"]).refused(&["no attempt nobody"]);
        assert_eq!(scene.ok(&["ps", "--all", "--json"]).trim(), "[]");
    });
}
