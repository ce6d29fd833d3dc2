use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{self, Run};
use crate::{Proof, assert_left_nothing};

#[test]
fn a_proof_that_passes_exits_0_shows_progress_and_keeps_its_report() {
    support::once(|world| {
        let ran = world.cli("proof --only work,process --report ../report.json");
        ran.says("[1/2]: work").says("0 failed, 0 unproved");
        assert!(ran.ok().lines().any(|row| row.starts_with("passed") && row.contains("CapEff=0")));
        let report: serde_json::Value =
            serde_json::from_str(&world.read("../report.json")).unwrap();
        assert_eq!(report["tools"][0]["tool"], "crun");
        assert_eq!(report["checks"].as_array().unwrap().len(), ran.ok().lines().count() - 1);
        assert!(!world.state.join("attempts").exists());
    });
}

#[test]
fn a_host_without_user_namespaces_proves_nothing_and_is_told_why() {
    support::once(|world| {
        // In a namespace of the test's own, where the limit is its own too.
        let script = "echo 1 >/proc/sys/user/max_user_namespaces; exec unshare -U --map-user=7 --map-group=7 \"$IMMURE\" proof";
        let ran = world.command("unshare").args(["-Ur", "sh", "-c", script]).run();
        ran.exits(2).says(" 0 passed, 0 failed").says("user namespace");
    });
}

#[test]
fn without_systemd_the_cgroup_checks_are_unproved_and_the_lack_is_named() {
    support::once(|world| {
        let proof = Proof::of(world, &["--only", "limits"], &[("SYSTEMD_OFFLINE", "1")]);
        proof.ran.exits(2).says("unproved because: SYSTEMD_OFFLINE is set");
        assert_eq!(
            proof.ids_where(|check| check["result"] == "passed"),
            ["limits.no_fallback", "limits.rlimit_fork_flood"]
        );
    });
}

#[test]
fn lockdown_refuses_the_proof_too() {
    support::once(|world| {
        world.cli("lockdown on").ok();
        world.cli("proof").refused(&["lockdown"]);
    });
}

#[test]
fn an_interrupted_proof_leaves_nothing() {
    support::once(|world| {
        let mut proof = world
            .immure(["proof"])
            .env("TMPDIR", &world.outside)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut progress = BufReader::new(proof.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(progress.any(|line| line.ends_with("endings")));
        support::signal(proof.id(), rustix::process::Signal::INT);
        assert!(progress.any(|line| line.contains("interrupted")));
        assert_eq!(proof.wait().unwrap().code(), Some(125));
        assert_left_nothing(world);
    });
}
