//! Checkpoints, forks, `resume`, and taking a sandbox's changes.

use serde_json::json;

use crate::client::{Client, each, text};
use crate::in_a_sandbox;
use crate::support::{Who, across, with_far_host};

#[test]
fn a_fork_starts_from_a_checkpoint_and_goes_its_own_way() {
    across(&[Who::User], &["crun", "gvisor"], |world| {
        let client = Client::new(world);
        let origin = client.create(json!({ "labels": { "run": "7" } }));
        origin.sh("echo one >file; echo note >~/note").ok();
        let number = origin.get("checkpoint")["number"].take();
        origin.sh("echo two >file").ok();

        let early = client.create(json!({ "fork": format!("{}@{number}", origin.id) }));
        let late = client.create(json!({ "fork": origin.id, "labels": { "twin": "yes" } }));
        assert_eq!(early.sh("cat file ~/note").ok(), "one\nnote");
        assert_eq!(late.sh("cat file; echo three >file").ok(), "two");
        assert_eq!(origin.sh("cat file").ok(), "two");
        assert_eq!(late.get("open")["labels"], json!({ "run": "7", "twin": "yes" }));
        assert_eq!(each(&origin.get("checkpoints"), "number"), json!([1, 2]));
        assert!(
            text(&origin.ok("diff", json!({ "checkpoint": number }))[0]["patch"]).contains("+one")
        );
    });
}

#[test]
fn changes_are_applied_undone_and_brought_as_commits() {
    in_a_sandbox(|sandbox| {
        let world = sandbox.client.world;
        sandbox.sh("echo new >new; echo theirs >README.md; echo true >.envrc; git add new; git commit -qm New").ok();
        let changes = sandbox.get("diff");
        assert_eq!(each(&changes, "path"), json!([".envrc", "README.md", "new"]));
        assert_eq!(each(&changes, "status"), json!(["added", "modified", "added"]));

        world.write("README.md", "ours\n");
        assert_eq!(sandbox.call("apply", json!({})).unwrap_err()["kind"], "conflict");
        assert_eq!(
            sandbox.ok("apply", json!({ "dry_run": true }))["conflicts"],
            json!(["README.md"])
        );
        assert_eq!(sandbox.ok("apply", json!({ "paths": [] }))["changed"], json!([]));
        world.write("README.md", "A project.\n");
        let applied = sandbox.get("apply");
        assert_eq!(
            [&applied["changed"], &applied["held_back"]],
            [&json!(["README.md", "new"]), &json!([".envrc"])]
        );
        assert_eq!(world.read("new"), "new\n");
        sandbox.get("undo");
        assert_eq!(world.unconfined("git status --short").ok(), "");

        let tip = sandbox.ok("branch", json!({ "name": "theirs" }))["tip"].take();
        assert_eq!(tip, world.unconfined("git rev-parse theirs").ok());
        assert!(
            sandbox.get("fetch")["refs"].as_object().unwrap().values().any(|commit| *commit == tip)
        );
    });
}

#[test]
fn another_server_resumes_what_a_closed_one_kept() {
    with_far_host(&["crun"], |world, far| {
        for params in [json!({}), json!({ "remote": "far" })] {
            let start = || Client::start(world, far.with_ssh(world.immure(["rpc"])));
            let (first, second) = (start(), start());
            let earlier = first.create(params);
            earlier.sh("echo kept >file").ok();
            assert_eq!(each(&earlier.get("diff"), "path"), json!(["file"]));
            let resume = json!({ "resume": earlier.id });
            assert_eq!(second.call("create", resume.clone()).unwrap_err()["kind"], "wrong_state");
            assert_eq!(first.leave(), Some(0));
            assert_eq!(second.create(resume).sh("cat file").ok(), "kept");
        }
        far.assert_keeps_nothing();
    });
}
