//! The proof can fail: with a protection taken away and the gate skipped, its checks go red.

use crate::{Proof, support};

/// Exactly the checks in `red` fail; a name that ends in `*` stands for all that begin so.
#[track_caller]
fn without(protection: &str, areas: &str, red: &[&str]) {
    support::once(|world| {
        let proof = Proof::of(
            world,
            &["--only", areas],
            &[("IMMURE_TEST_WEAKEN", &format!("gate,{protection}"))],
        );
        proof.ran.exits(1).says("failed:");
        let names = |name: &&str, id: &str| {
            name.strip_suffix('*').map_or(*name == id, |start| id.starts_with(start))
        };
        // These run only on a host with systemd.
        let ran = |check: &serde_json::Value| {
            check["result"] != "unproved" || !check["id"].to_string().contains("cgroup_")
        };
        let expected = proof.ids_where(|check| {
            ran(check) && red.iter().any(|name| names(name, check["id"].as_str().unwrap()))
        });
        assert!(
            expected.len() >= red.iter().filter(|name| !name.contains("cgroup_")).count(),
            "{expected:?}"
        );
        assert_eq!(proof.ids_where(|check| check["result"] == "failed"), expected);
    });
}

#[test]
fn without_the_network_namespace() {
    let red =
        ["network.ipv*", "network.dns", "network.abstract", "network.interfaces", "network.routes"];
    without("network", "network", &red);
}

#[test]
fn without_the_filter() {
    without(
        "seccomp",
        "process,syscalls",
        &["process.seccomp", "process.debug_filter", "syscalls.*"],
    );
}

#[test]
fn with_a_capability() {
    without("capabilities", "process", &["process.capabilities", "process.bounding_set"]);
}

#[test]
fn with_new_privileges() {
    without("no-new-privileges", "process", &["process.no_new_privs"]);
}

#[test]
fn with_a_writable_root() {
    without("readonly", "files", &["files.root_write", "files.mounts"]);
}

#[test]
fn with_one_more_mount() {
    without("mount", "files", &["files.mounts"]);
}

#[test]
fn with_the_hosts_files() {
    let files = ["files.host_*", "files.credential", "files.link", "files.sibling", "files.mounts"];
    without(
        "host-files",
        "files,network",
        &[&files[..], &["network.unix", "network.control"]].concat(),
    );
}

#[test]
fn with_a_source_bound_directly() {
    without(
        "source",
        "files,network",
        &["files.source_write", "files.mounts", "network.unix_in_source"],
    );
}

#[test]
fn with_the_real_checkout_as_the_workspace() {
    without("checkout", "work,endings", &["work.checkout", "endings.checkout"]);
}

#[test]
fn with_the_callers_environment() {
    // The caller's PATH also lacks the `immure` with which a pull request is opened.
    let failing = [
        "process.variable",
        "relay.secret",
        "relay.tls_rules",
        "relay.packages",
        "relay.login",
        "relay.pull_request",
    ];
    without("environment", "process,relay", &failing);
}

#[test]
fn without_limits() {
    without("limits", "limits", &["limits.cgroup_*", "limits.rlimit_fork_flood"]);
}

#[test]
fn without_settlement() {
    without(
        "settlement",
        "endings",
        &["endings.exit", "endings.cancel", "endings.deadline", "endings.storm"],
    );
}

#[test]
fn without_revocation() {
    without("revocation", "relay", &["relay.revocation", "relay.grant_revoked"]);
}
