//! Damaged and missing records bar neither the intact work nor its removal.

use crate::scene::once;

#[test]
fn work_can_be_taken_and_removed_whichever_record_is_damaged_or_missing() {
    for record in [
        "attempts/*/evidence.json",
        "attempts/*/recipe.json",
        "attempts/*/processes.jsonl",
        "workspaces/*/manifest.json",
        "workspaces/*/originals.json",
        "workspaces/*/applies/1/journal.json",
    ] {
        once(|scene| {
            scene.sh("seq 9 > file; touch -d '-1 hour' file");
            scene.commit();
            for damage in ["truncate -s 20", "rm"] {
                scene.work("echo hours >> file; touch first");
                scene.sh(&format!(
                    "immure apply last first; {damage} \"$IMMURE_HOME\"/{record}; immure gc || true"
                ));
                let taken =
                    scene.sh("immure diff | grep -x +hours; immure apply >&2; tail -1 file");
                assert_eq!(taken, "+hours\nhours\n", "{damage} {record}");
                scene.sh("immure rm --force last; git checkout -q file; rm first; touch -d '-1 hour' file; git status");
                assert_eq!(
                    scene.sh("cd \"$IMMURE_HOME\"; find attempts workspaces done -mindepth 1"),
                    ""
                );
            }
        });
    }
}

#[test]
fn work_outlasts_its_attempts_directory_and_its_listing() {
    once(|scene| {
        scene.work("echo one > one");
        scene.sh("rm -r \"$IMMURE_HOME\"/attempts/*; immure gc || true; immure apply; immure rm --force last");
        scene.work("echo two > two");
        scene.sh("rm \"$IMMURE_HOME\"/done/*; touch -d '-1 hour' \"$IMMURE_HOME\"/attempts/*; immure gc; immure apply");
        assert_eq!(scene.sh("cat one two"), "one\ntwo\n");

        let said = scene.sh("cd \"$IMMURE_HOME\"; rm -rf live/* done/* attempts/*; immure gc");
        assert!(said.contains("a worker's files, whose attempt is gone"), "{said}");
        assert_eq!(scene.sh("immure gc --force >&2; ls \"$IMMURE_HOME/workspaces\""), "");
    });
}

#[test]
fn a_lost_attempt_with_a_damaged_record_is_settled_by_its_processes() {
    once(|scene| {
        scene.sh("immure run -d -- sh -c 'echo hours > work; exec sleep 600'
            until immure exec last -- test -s work; do sleep 0.1; done
            kill -9 $(immure inspect --json | jq .supervisor.pid)
            until immure ps | grep -q unknown; do sleep 0.1; done
            truncate -s 0 \"$IMMURE_HOME\"/attempts/*/evidence.json");
        scene.immure(&["apply"]).refused(&["not settled", "reconcile"]);
        scene.immure(&["reconcile"]).refused(&["damaged", "immure apply"]);
        assert_eq!(scene.sh("immure apply >&2; cat work"), "hours\n");
    });
}

#[test]
fn without_any_manifest_the_files_are_kept_and_named() {
    once(|scene| {
        scene.work("echo hours > work");
        scene.sh("rm \"$IMMURE_HOME\"/workspaces/*/manifest*");
        for command in ["diff", "apply", "rm"] {
            scene.immure(&[command, "last"]).refused(&["manifest is damaged or missing"]);
        }
        let said = scene.refused(&["diff"]);
        let tree = said.trim_end().rsplit(' ').next().unwrap();
        assert_eq!(
            scene.sh(&format!(
                "immure gc >&2; cat {tree}/work; immure gc --force >&2; test ! -e {tree}"
            )),
            "hours\n"
        );
    });
}
