//! `export` and `verify`. Bundles are unpacked and packed again with the system's own tar.

use crate::support::{self, Ran, World};

/// Exports an attempt that changed a file and was refused one request.
fn export(world: &World, flags: &str) {
    let script = "echo work >new.txt; curl -s http://ungranted.test/ >/dev/null";
    world.sh(&["--name", "w", "--env", "TOKEN=private-value"], script).ok();
    world.cli(&format!("export w -o ../run.tar {flags}")).ok();
}

/// Verifies the bundle after `edit` has run among its files.
fn verify_after(world: &World, edit: &str, flags: &str) -> Ran {
    let repack = format!(
        "cd .. && rm -rf x && mkdir x && cd x && tar -xf ../run.tar && {edit} && tar -cf ../edited.tar ."
    );
    world.unconfined(&repack).ok();
    world.cli(&format!("verify ../edited.tar {flags}"))
}

#[track_caller]
fn assert_names(ran: &Ran, problem: &str) {
    assert!(ran.exits(1).stdout.contains(problem), "{problem:?} is not in:\n{}", ran.stdout);
}

/// A shell command that makes the manifest agree with `file` as it is now.
fn relist(file: &str) -> String {
    format!(
        "jq --arg sum $(sha256sum <{file} | cut -c1-64) --argjson size $(wc -c <{file}) \
         '.files[\"{file}\"] = {{$size, sha256: $sum}}' manifest.json >new && mv new manifest.json"
    )
}

#[test]
fn a_bundle_holds_the_records_and_the_patch_but_no_secret_and_needs_no_state() {
    support::everywhere(|world| {
        export(world, "");
        let names = world.unconfined("tar -tf ../run.tar").ok().replace('\n', " ");
        assert_eq!(
            names,
            "manifest.json evidence.json plan.json spec.json receipts.jsonl changes.patch"
        );
        let evidence = world.unconfined("tar -xOf ../run.tar evidence.json").json();
        assert_eq!(evidence["tools"][0]["sha256"].as_str().unwrap().len(), 64);
        assert_eq!(evidence["observed"]["no_new_privs"], true);
        assert_eq!(evidence["settlement"]["survivors"], serde_json::json!([]));
        let whole = world.read("../run.tar");
        assert!(whole.contains("TOKEN") && !whole.contains("private-value"));
        world.unconfined("tar -xOf ../run.tar changes.patch | git apply").ok();
        assert_eq!(world.read("new.txt"), "work\n");

        world.cli("rm --force w").ok();
        assert!(world.cli("verify ../run.tar").ok().contains("does not show who made it"));
        let found = world.cli("verify ../run.tar --json").json();
        assert_eq!((&found["intact"], &found["attempt"]["id"]), (&true.into(), &evidence["id"]));
    });
}

#[test]
fn verify_names_what_was_changed() {
    support::once(|world| {
        export(world, "");
        verify_after(world, "true", "").ok();
        for file in ["evidence.json", "plan.json", "spec.json", "receipts.jsonl", "changes.patch"] {
            assert_names(
                &verify_after(world, &format!("echo >>{file}"), ""),
                &format!("{file} was changed"),
            );
            assert_names(
                &verify_after(world, &format!("rm {file}"), ""),
                &format!("{file} was removed"),
            );
        }
        assert_names(
            &verify_after(world, "touch \"$(printf 'a\\033b')\"", ""),
            "a\\x1bb was added",
        );
        assert_names(&verify_after(world, "rm manifest.json", ""), "manifest.json is missing");
        assert_names(&world.cli("verify README.md"), "not a sound bundle");
        world.cli("verify absent.tar").exits(125).says("absent.tar");
    });
}

#[test]
fn receipts_that_were_edited_or_dropped_show_even_under_a_new_manifest() {
    support::once(|world| {
        export(world, "");
        for edit in ["sed -i s/ungranted/innocent/", "sed -i '$d'"] {
            let edit = format!("{edit} receipts.jsonl && {}", relist("receipts.jsonl"));
            assert_names(&verify_after(world, &edit, ""), "problem   receipts.jsonl");
        }
    });
}

#[test]
fn a_signature_shows_a_forgery_that_an_unsigned_bundle_cannot() {
    support::as_each_user(|world| {
        // ssh-keygen refuses a uid that has no passwd entry.
        if world.other_id().is_some() {
            return;
        }
        world
            .unconfined(
                "cd .. && for key in mine other; do ssh-keygen -q -t ed25519 -N '' -f $key; done",
            )
            .ok();
        world.write("../signers", format!("me@example.com {}", world.read("../mine.pub")));
        export(world, "--sign ../mine");
        let state = |flags| {
            world.cli(&format!("verify ../run.tar --json {flags}")).json()["signature"]["state"]
                .clone()
        };
        assert_eq!(
            [state(""), state("--key ../mine.pub"), state("--signers ../signers")],
            ["valid", "trusted", "trusted"]
        );
        assert_names(&world.cli("verify ../run.tar --key ../other.pub"), "which you did not name");

        let forge = format!("echo >>changes.patch && {}", relist("changes.patch"));
        assert_names(&verify_after(world, &forge, ""), "the signature does not match");
        let stripped = format!("{forge} && rm manifest.json.sig");
        verify_after(world, &stripped, "").ok();
        assert_names(&verify_after(world, &stripped, "--key ../mine.pub"), "it is unsigned");
    });
}

#[test]
fn a_failed_export_leaves_the_old_file_as_it_was() {
    support::once(|world| {
        let (id, old) =
            (world.detach(&[], "sleep 600"), world.write(world.outside.join("run.tar"), "old"));
        let export = |flags| world.cli(&format!("export {id} -o {} {flags}", old.display()));
        export("").refused(&["still running"]);
        world.cli(&format!("stop {id}")).ok();
        export("--sign README.md").refused(&["cannot sign"]);
        world
            .cli(&format!("export {id} -o {}", world.outside.display()))
            .refused(&["not a regular file"]);
        assert_eq!(
            (world.read(&old).as_str(), std::fs::read_dir(&world.outside).unwrap().count()),
            ("old", 1)
        );
        export("").ok();
        world.cli(&format!("verify {}", old.display())).ok();
    });
}
