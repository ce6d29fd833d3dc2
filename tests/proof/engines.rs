//! The whole proof on every engine: all passes but the listed gaps, and each of those fails.

use serde_json::Value;

use crate::Proof;
use crate::support::{self, Who};

fn fails_exactly_its_known_gaps(engine: &str) {
    support::across(&[Who::User, Who::Root], &[engine], |world| {
        let proof = Proof::of(world, &[], &[]);
        assert!(proof.checks.len() >= 40);
        // Only `make test-guest` must prove these, since a host may have no systemd.
        let needs_systemd = |check: &Value| {
            check["result"] == "unproved"
                && check["id"].as_str().unwrap().starts_with("limits.cgroup_")
                && ["systemd", "cgroup v2"]
                    .iter()
                    .any(|lack| check["observed"].as_str().unwrap().contains(lack))
        };
        let expected =
            |check: &Value| if check["known_gap"].is_null() { "passed" } else { "failed" };
        let surprises = proof.checks.iter().filter(|check| {
            check["result"] != expected(check)
                && !needs_systemd(check)
                && check["gap_varies"] != true
        });
        let surprises: Vec<String> = surprises.map(|check| format!("{check}\n")).collect();
        assert!(
            surprises.is_empty(),
            "a gap opened, or a listed one closed:\n{}",
            surprises.concat()
        );

        let any = |result| !proof.ids_where(|check| check["result"] == result).is_empty();
        proof.ran.exits(if any("failed") { 1 } else { 2 * i32::from(any("unproved")) });
        if any("unproved") {
            proof.ran.says("unproved because:");
        }
    });
}

#[test]
fn crun_holds_every_check() {
    fails_exactly_its_known_gaps("crun");
}

#[test]
fn podman_holds_every_check() {
    fails_exactly_its_known_gaps("podman");
}

#[test]
fn bwrap_holds_every_check() {
    fails_exactly_its_known_gaps("bwrap");
}

#[test]
fn gvisor_fails_only_its_known_gaps() {
    fails_exactly_its_known_gaps("gvisor");
}

#[test]
fn landlock_fails_only_its_known_gaps() {
    fails_exactly_its_known_gaps("landlock");
}

#[test]
fn direct_fails_only_its_known_gaps() {
    fails_exactly_its_known_gaps("direct");
}

#[test]
fn root_in_a_writable_image_differs_only_in_the_roots_mode_and_the_inner_uid() {
    support::once(|world| {
        let usual = Proof::of(world, &[], &[]);
        let image = Proof::of(
            world,
            &["--image", &support::debian(), "--user=root", "--writable-root"],
            &[],
        );
        assert_eq!(usual.ids_where(|_| true), image.ids_where(|_| true));
        let pairs = usual.checks.iter().zip(&image.checks);
        let differing = Vec::from_iter(
            pairs.filter(|(one, other)| one["result"] != other["result"]).map(|(_, other)| other),
        );
        let ids = Vec::from_iter(differing.iter().map(|check| &check["id"]));
        assert_eq!(ids, ["files.root_write", "process.uid_map"], "{differing:#?}");
        assert!(differing.iter().all(|check| check["known_gap"].is_string()));
    });
}
