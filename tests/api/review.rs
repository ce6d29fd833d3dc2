//! Reading and taking changes from a harness.

use std::fs;
use std::path::Path;

use crate::harness::{cli, harness, sh};

#[test]
fn changes_reach_the_checkout_only_by_apply() {
    harness(async {
        let mut run = sh("echo More. >>README.md; echo true >.envrc; echo done; sleep 600");
        let mut output = run.output();
        let attempt = run.start().await.unwrap();
        output.next().await.unwrap();
        let diff = attempt.diff().await.unwrap();
        let listed: Vec<_> = diff
            .changes
            .iter()
            .map(|one| (one.path.to_str().unwrap(), one.held_back.is_some()))
            .collect();
        assert_eq!(listed, [(".envrc", true), ("README.md", false)]);
        assert_eq!(diff.patch(), cli("diff").stdout.as_bytes());
        assert!(attempt.apply().await.unwrap_err().to_string().contains("not settled"));

        attempt.stop().await.unwrap();
        assert_eq!(attempt.apply_paths([""; 0]).await.unwrap(), Default::default());
        assert!(
            attempt.apply_paths(["../x"]).await.unwrap_err().to_string().contains("not a path in")
        );
        assert_eq!(fs::read_to_string("README.md").unwrap(), "A project.\n");
        let applied = attempt.apply().await.unwrap();
        assert_eq!(
            (applied.changed, applied.held_back),
            (vec!["README.md".into()], vec![".envrc".into()])
        );
        assert_eq!(fs::read_to_string("README.md").unwrap(), "A project.\nMore.\n");
        assert!(!Path::new(".envrc").exists());
        attempt.apply_paths([".envrc"]).await.unwrap();
        assert!(Path::new(".envrc").exists());
    });
}

#[test]
fn an_apply_is_undone_and_commits_come_as_a_branch() {
    harness(async {
        let script = "touch new .envrc; git add .; git commit -qm New; echo More. >>README.md";
        let attempt = sh(script).start().await.unwrap();
        attempt.wait().await.unwrap();
        attempt.apply().await.unwrap();
        let mut restored = attempt.undo().await.unwrap();
        restored.sort();
        assert_eq!(restored, ["README.md", "new"].map(Path::new));
        assert_eq!(fs::read_to_string("README.md").unwrap(), "A project.\n");

        let made = attempt.apply_branch("theirs").await.unwrap();
        assert_eq!(fs::read_to_string(".git/refs/heads/theirs").unwrap().trim(), made.tip);
        assert_eq!(made.held_back, [Path::new(".envrc")]);
        assert_eq!(made.uncommitted, [Path::new("README.md")]);
        assert!(!Path::new("new").exists());
    });
}

#[test]
fn a_conflict_is_an_error_that_changes_nothing() {
    harness(async {
        let attempt = sh("echo Theirs. >README.md; touch new").start().await.unwrap();
        attempt.wait().await.unwrap();
        fs::write("README.md", "Ours.\n").unwrap();
        let error = attempt.apply().await.unwrap_err().to_string();
        assert!(error.contains("1 conflict") && error.contains("README.md"), "{error}");
        assert_eq!(fs::read_to_string("README.md").unwrap(), "Ours.\n");
        assert!(!Path::new("new").exists());
    });
}

#[test]
fn a_worker_that_changed_nothing_has_nothing_to_review() {
    harness(async {
        let attempt = sh("true").start().await.unwrap();
        attempt.wait().await.unwrap();
        assert_eq!(attempt.diff().await.unwrap(), Default::default());
        assert_eq!(attempt.apply().await.unwrap(), Default::default());
        assert!(attempt.receipts().await.unwrap().is_empty());
    });
}
