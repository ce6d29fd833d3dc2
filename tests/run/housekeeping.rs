//! `ps`, `inspect`, `rm`, `gc` and `lockdown`.

use std::fs;

use serde_json::json;

use crate::support::{Run, World, as_each_user, on_each_engine, once};
use crate::{IDLE, assert_nothing_is_left, listed, orphan, settled_as};

fn ended(world: &World, script: &str) -> String {
    world.sh(&[], script).ok();
    world.inspect("last")["id"].as_str().unwrap().into()
}

#[test]
fn ps_and_inspect_show_what_happened_as_plain_text() {
    once(|world| {
        assert_eq!(world.cli("ps --all --json").json(), json!([]));
        world.sh(&["--name", "job"], ": '\x1b[2J\u{202e}'\ntouch new; exit 3").exits(3);
        assert_eq!(world.cli("ps").ok().lines().count(), 1);
        let [table, evidence] = ["ps --all", "inspect"].map(|line| world.cli(line).ok());
        assert_eq!(table.lines().count(), 2);
        for shown in [&table, &evidence] {
            for words in ["job", "crun", "settled", "exited 3", "project", "\\x1b[2J"] {
                assert!(shown.contains(words), "{words:?} is not in:\n{shown}");
            }
        }
        for words in ["NoNewPrivs 1", "interfaces: lo", "no process left", "1 file changed"] {
            assert!(evidence.contains(words), "{words:?} is not in:\n{evidence}");
        }
        let summary = world.sh(&["--json"], ": '\u{202e}'").stderr;
        for shown in [table, evidence, summary, world.cli("inspect job --json").ok()] {
            assert!(!shown.contains(['\x1b', '\u{202e}']), "{shown:?}");
        }
    });
}

#[test]
fn the_state_is_closed_to_other_users() {
    as_each_user(|world| {
        let id = ended(world, "touch new");
        let modes = world.unconfined(&format!("cd $IMMURE_HOME; stat -c %a . attempts/{id}"));
        assert_eq!(modes.ok(), "700\n700");
    });
}

#[test]
fn a_damaged_or_newer_record_hides_no_other_and_can_be_removed() {
    once(|world| {
        let [damaged, newer, sound] = [(); 3].map(|()| ended(world, "true"));
        world.write(world.attempt_dir(&damaged).join("evidence.json"), "{");
        world.write(world.attempt_dir(&newer).join("evidence.json"), r#"{"version": 99}"#);
        world.immure(["inspect", &damaged]).run().refused(&["damaged", "rm --force"]);
        world.immure(["inspect", &newer]).run().refused(&["version 99", "upgrade"]);
        assert_eq!(listed(world, "--all"), [sound.as_str()]);
        world.cli("gc").refused(&[&damaged, &newer]);
        world.immure(["rm", "--force", &damaged, &newer]).run().ok();
        assert_nothing_is_left(world);
    });
}

#[test]
fn an_attempt_whose_directory_was_deleted_by_hand_is_forgotten() {
    once(|world| {
        let [kept, deleted] = [(); 2].map(|()| ended(world, "true"));
        fs::remove_dir_all(world.attempt_dir(&deleted)).unwrap();
        assert_eq!(world.inspect("last")["id"], kept);
        world.cli("gc").ok();
        assert_nothing_is_left(world);
    });
}

#[test]
fn rm_takes_live_attempts_and_unapplied_work_only_by_force() {
    as_each_user(|world| {
        let (clean, worked) = (ended(world, "true"), ended(world, "mkdir a; touch a/b; chmod 0 a"));
        let (live, fleeting) = (world.detach(&[], IDLE), world.detach(&["--rm"], IDLE));
        world.immure(["rm", &live]).run().refused(&["still running"]);
        world.immure(["rm", &worked]).run().refused(&["not applied", "--force"]);
        world.immure(["rm", &ended(world, "true"), "no-such"]).run().refused(&["no-such"]);
        assert_eq!(listed(world, "--all").len(), 4);

        let removed = world.immure(["rm", "--json", &clean, &clean[..8]]).run().json();
        assert_eq!(removed["removed"], json!([clean]));
        world.immure(["rm", "--force", &worked, &live, &fleeting]).run().ok();
        crate::support::eventually("the supervisors end", || listed(world, "--all").is_empty());
        assert_nothing_is_left(world);
    });
}

#[test]
fn gc_removes_what_is_settled_and_holds_no_work() {
    once(|world| {
        let (clean, worked) = (ended(world, "true"), ended(world, "touch new"));
        let (unknown, live) = (world.detach(&[], IDLE), world.detach(&[], IDLE));
        orphan(world, &unknown);
        assert_eq!(world.cli("gc --older-than 1h --json").json()["removed"], json!([]));
        assert!(world.cli("gc --dry-run").ok().starts_with("would remove 2 attempts"));
        assert_eq!(listed(world, "--all").len(), 4);

        let collected = world.cli("gc --json").json();
        assert_eq!(
            (&collected["removed"], &collected["kept"]),
            (&json!([clean, unknown]), &json!([worked]))
        );
        world.cli("gc --force").ok();
        assert_eq!(listed(world, "--all"), [live.as_str()]);
        assert_eq!(world.exec(&live, "cat README.md").ok(), "A project.");
    });
}

#[test]
fn gc_clears_what_a_crash_or_an_earlier_version_left() {
    once(|world| {
        ended(world, "true");
        let [old, newborn] = ["0ld", "newborn"].map(|id| world.make_dir(world.attempt_dir(id)));
        world.write(world.state.join("init/earlier"), "");
        world.unconfined("cd $IMMURE_HOME; touch -d '1 hour ago' attempts/0ld init/*").ok();
        world.cli("gc").ok();
        assert!(!old.exists() && newborn.exists());
        assert_eq!(fs::read_dir(world.state.join("init")).unwrap().count(), 1);
    });
}

#[test]
fn lockdown_stops_every_attempt_and_refuses_new_ones_until_it_is_off() {
    on_each_engine(|world| {
        let elsewhere = world.make_dir(world.home.join("other"));
        let live = world.worker(&["--detach"], IDLE).current_dir(elsewhere).run().ok();
        let unknown = world.detach(&[], IDLE);
        orphan(world, &unknown);
        assert_eq!(world.cli("lockdown on").ok(), "lockdown is on; stopped 2 attempts");
        settled_as(world, &live, "cancelled");
        settled_as(world, &unknown, "lost");
        assert_eq!(world.cli("lockdown --json").json()["lockdown"], true);
        for line in [
            "run -- true",
            "run --detach -- true",
            "run --engine direct --without all -- true",
            "resume -- true",
        ] {
            world
                .immure(line.split(' '))
                .env("IMMURE_LOCKDOWN", "0")
                .run()
                .refused(&["lockdown off"]);
        }
        assert_eq!(world.cli("lockdown off").ok(), "lockdown is off");
        world.sh(&[], "true").ok();
    });
}

#[test]
fn the_lockdown_variable_wins_over_the_switch() {
    once(|world| {
        let locked = |line: &str| world.immure(line.split(' ')).env("IMMURE_LOCKDOWN", "1").run();
        assert!(locked("lockdown off").ok().contains("still on"));
        locked("run -- true").refused(&["IMMURE_LOCKDOWN"]);
        assert_nothing_is_left(world);
    });
}
