//! An apply that is killed, or that meets a full disk.

use crate::scene::{PICTURE, Scene, once};

/// Returns the checkout before and after a whole apply, and leaves it as before.
fn prepare(scene: &Scene) -> (String, String) {
    scene.sh("mkdir dir; seq 9 | tee merged edited gone file dir/in");
    scene.commit();
    scene.sh("echo uncommitted | tee -a edited gone");
    scene.work("sed -i s/1/one/ merged edited; rm -r gone file dir; mkdir file new; touch dir file/in; ln -s ../edited new/link");
    scene.sh("sed -i s/9/nine/ merged");
    let before = scene.sh(PICTURE);
    let after = scene.sh(&format!("immure apply >&2; {PICTURE}; immure apply --undo >&2"));
    (before, after)
}

/// Runs `immure ARGS` with a fault at its first step, then at its second, until it has no more.
#[cfg(test_hooks)]
fn at_every_step(scene: &Scene, fault: &str, args: &str, mut check: impl FnMut(usize, i32)) {
    for step in 1.. {
        let status =
            scene.try_sh(&format!("IMMURE_TEST_FAULT={fault}:{step} immure {args}")).status;
        if status == 0 {
            return assert!(step > 15, "it had only {step} steps");
        }
        check(step, status);
    }
}

#[cfg(test_hooks)]
#[test]
fn an_apply_killed_at_any_step_can_be_finished_or_undone() {
    crate::scene::each_user(|scene| {
        let (before, after) = prepare(scene);
        at_every_step(scene, "kill", "apply", |step, status| {
            assert_eq!(status, 137);
            scene.sh("grep -q nine merged; grep -q uncommitted edited");
            scene.immure(&["apply", "--undo"]);
            assert_eq!(scene.sh(PICTURE), before, "undone after step {step}");
            scene.try_sh(&format!("IMMURE_TEST_FAULT=kill:{step} immure apply"));
            assert_eq!(
                scene.sh(&format!("immure apply >&2; {PICTURE}")),
                after,
                "finished after step {step}"
            );
            assert_eq!(scene.sh(&format!("immure apply --undo >&2; {PICTURE}")), before);
        });
    });
}

#[cfg(test_hooks)]
#[test]
fn an_undo_killed_at_any_step_can_be_run_again() {
    once(|scene| {
        let (before, _) = prepare(scene);
        scene.ok(&["apply"]);
        at_every_step(scene, "kill", "apply --undo", |step, _| {
            assert_eq!(
                scene.sh(&format!("immure apply --undo >&2; {PICTURE}")),
                before,
                "step {step}"
            );
            scene.ok(&["apply"]);
        });
    });
}

#[cfg(test_hooks)]
#[test]
fn an_apply_that_fails_at_any_step_puts_everything_back_by_itself() {
    once(|scene| {
        let (before, _) = prepare(scene);
        let inodes = scene.sh("ls -i merged edited gone file");
        at_every_step(scene, "full", "apply", |step, status| {
            assert_eq!((status, scene.sh(PICTURE)), (125, before.clone()), "step {step}");
            assert_eq!(
                scene.sh("ls -i merged edited gone file"),
                inodes,
                "going back wrote nothing anew"
            );
        });
    });
}

/// Kills an apply of `a` and `b` once it has switched `a`.
#[cfg(test_hooks)]
fn apply_half(scene: &Scene) {
    scene.sh("seq 9 | tee a b");
    scene.work("sed -i s/1/worker/ a b");
    scene.sh("for n in $(seq 30); do IMMURE_TEST_FAULT=kill:$n immure apply || true; grep -q worker a && break; immure apply --undo || true; done");
    assert_eq!(scene.sh("head -qn1 a b"), "worker\n1\n");
}

#[cfg(test_hooks)]
#[test]
fn an_edit_made_after_the_crash_survives_the_recovery() {
    once(|scene| {
        apply_half(scene);
        scene.sh("sed -i s/9/user/ a b; immure apply");
        assert_eq!(
            scene.sh("grep -h '[a-z]' a b; ls -A"),
            "worker\nuser\nworker\nuser\n.git\na\nb\n"
        );
    });
}

#[cfg(test_hooks)]
#[test]
fn removing_the_attempt_takes_its_interrupted_apply_back() {
    once(|scene| {
        apply_half(scene);
        scene.refused(&["rm", "last"]);
        scene.ok(&["rm", "--force", "last"]);
        assert_eq!(scene.sh("head -qn1 a b; ls -A"), "1\n1\n.git\na\nb\n");
    });
}

#[test]
fn a_disk_that_is_really_full_loses_nothing() {
    for full in ["$PWD", "$(echo \"$IMMURE_HOME\"/workspaces/*)/applies"] {
        once(|scene| {
            let (before, _) = prepare(scene);
            scene.work_resumed("head -c 2000000 /dev/urandom > large");
            scene.write("../picture", PICTURE);
            let small = format!(
                "place={full}; cp -a \"$place\" ../held; mount -t tmpfs -o size=1m,mode=700 none \"$place\"; cp -a ../held/. \"$place\"; cd \"$PWD\""
            );
            scene.write("../script", &format!("{small}; ! immure apply; sh ../picture"));
            let ran = scene.try_sh("unshare --user --map-root-user --mount sh -e ../script");
            assert!(
                ran.stderr.contains("nothing was applied") && ran.stderr.contains("No space left"),
                "{ran:?}"
            );
            assert_eq!(ran.stdout, before);
        });
    }
}

#[test]
fn a_signal_at_any_step_rolls_the_apply_back_and_says_so() {
    once(|scene| {
        let (before, after) = prepare(scene);
        for (step, (signal, status)) in
            (1..).zip([("INT", 130), ("TERM", 143), ("HUP", 129)].repeat(9))
        {
            let inject = format!("inject=renameat2:signal={signal}:when={step}");
            let ran = scene.try_sh(&format!("strace -o /dev/null -e {inject} immure apply"));
            if ran.status == 0 {
                assert_eq!(scene.sh(PICTURE), after);
                return assert!(step > 3, "it had only {step} steps");
            }
            ran.exits(status).says("nothing was applied").says("rolled back");
            assert_eq!(scene.sh(PICTURE), before, "step {step}");
        }
        panic!("no apply ran to its end");
    });
}

#[cfg(test_hooks)]
#[test]
fn ps_run_and_the_apply_of_another_attempt_name_an_interrupted_apply() {
    once(|scene| {
        apply_half(scene);
        let id = scene.json(&["inspect", "--json"])["id"].as_str().unwrap().to_owned();
        let note = format!("was interrupted; `immure apply {id}` finishes it");
        for command in ["ps", "run -- touch other", "apply"] {
            scene.try_sh(&format!("immure {command}")).exits(0).says(&note);
        }
        scene.immure(&["apply", &id]).exits(0).says("an earlier apply was interrupted");
        assert_eq!(scene.immure(&["ps"]).stderr, "");
    });
}

#[cfg(test_hooks)]
#[test]
fn an_interrupted_apply_with_a_damaged_journal_can_be_finished() {
    once(|scene| {
        apply_half(scene);
        scene.sh("truncate -s 20 \"$IMMURE_HOME\"/workspaces/*/applies/open/journal.json");
        assert_eq!(scene.sh("immure apply >&2; head -qn1 a b"), "worker\nworker\n");
    });
}

#[cfg(test_hooks)]
#[test]
fn status_125_is_never_given_once_the_checkout_has_changed() {
    once(|scene| {
        apply_half(scene);
        scene.try_sh("sed -i s/1/user/ b; immure apply").exits(2).says("taken back first");
        scene.immure(&["apply"]).exits(125);
        scene.work("git add -A; git commit -qm Work; touch new");
        for flags in ["", "--undo", "--json", "--branch work"] {
            scene
                .try_sh(&format!("immure apply {flags} > /dev/full"))
                .exits(1)
                .says("report was lost");
        }
        scene.sh("test -e new; git rev-parse work");
    });
}
