//! Today's build opens and uses what the release stored.

use serde_json::{Value, json};

use crate::home::{Home, restored};

/// The state of each path that the attempt `files` changed.
const PICTURE: &str = "for file in edited dirty deleted new/file; do head -1 $file 2>/dev/null || echo absent; done
    readlink link; test -x script && echo executable || echo plain; od -An -tx1 new/binary 2>/dev/null || echo absent";
const BEFORE: &str = "1\n1\n1\nabsent\nedited\nplain\nabsent";
const AFTER: &str = "one\none\nabsent\nadded\ndirty\nexecutable\n 00 01 02";

fn names(home: &Home) -> String {
    home.ok("immure ps --all --json | jq -r '[.[].name] | unique | join(\" \")'")
}

fn outcomes(home: &Home, attempt: &str) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap_or("open").to_owned();
    let receipts = home.sh(&format!("immure receipts {attempt} --json")).json_lines();
    receipts.iter().map(|one| word(&one["grant"]) + " " + &word(&one["outcome"])).collect()
}

#[test]
fn attempts_are_listed_with_their_evidence_and_logs() {
    restored(|home| {
        assert_eq!(
            names(home),
            "applied branched chain commits failed files home interrupted lost"
        );
        let evidence = home.sh("immure inspect files --json").json();
        assert_eq!(evidence["state"], "settled");
        assert_eq!(evidence["checkout"], "/srv/dev/project");
        assert_eq!(evidence["axes"]["network"], "observed");
        assert!(home.ok("immure inspect files").contains("settled"));
        assert_eq!(home.sh("immure logs files").says("to stderr").ok(), "to stdout");
        home.sh("immure wait failed").exits(3);
        assert_eq!(home.sh("immure inspect last --json").json()["name"], "lost");
    });
}

#[test]
fn unapplied_files_make_a_patch_that_git_applies() {
    restored(|home| {
        let changes =
            home.ok("immure diff files --json | jq -r '.changes[] | .status + \" \" + .path'");
        let expected = ["modified edited", "modified dirty", "deleted deleted", "added new/file"];
        assert!(expected.iter().all(|line| changes.contains(line)), "{changes}");
        assert_eq!(home.ok(PICTURE), BEFORE);
        home.ok("immure diff files >../patch; git apply ../patch");
        assert_eq!(home.ok(PICTURE), AFTER);
    });
}

#[test]
fn unapplied_files_are_merged_held_back_and_undone() {
    restored(|home| {
        home.ok("immure apply files");
        assert_eq!(home.ok(PICTURE), AFTER);
        assert_eq!(home.ok("sed -n '1p;$p' merged; tail -1 dirty"), "one\nnine\nuncommitted");
        home.ok("test ! -e .vscode/tasks.json; immure apply files --undo");
        assert_eq!(home.ok(PICTURE), BEFORE);
        assert_eq!(home.ok("immure apply files .vscode/tasks.json >&2; cat .vscode/*"), "{}");
    });
}

#[test]
fn commits_arrive_on_a_branch() {
    restored(|home| {
        home.ok("immure apply commits --branch work; git fsck --strict");
        assert_eq!(
            home.ok("git log --format=%s work; git show work:second"),
            "Second\nFirst\nStart\nsecond"
        );
        home.ok("immure rm commits");
    });
}

#[test]
fn an_earlier_apply_can_be_undone_and_repeated() {
    restored(|home| {
        assert_eq!(home.ok("immure apply applied --undo >&2; sed -n 5p taken"), "5");
        assert_eq!(home.ok("immure apply applied >&2; sed -n 5p taken"), "five");
    });
}

#[test]
fn an_interrupted_apply_can_be_finished_or_undone() {
    for (flag, content) in [("", "new"), ("--undo", "old")] {
        restored(|home| {
            let script =
                format!("cd ~/folder; immure apply interrupted {flag} >&2; sort -u a b c; ls -A");
            assert_eq!(home.ok(&script), format!("{content}\na\nb\nc\nimmure.toml"));
        });
    }
}

#[test]
fn a_lost_attempt_is_settled_and_its_work_and_spent_grant_are_kept() {
    restored(|home| {
        assert_eq!(home.sh("immure inspect lost --json").json()["state"], "unknown");
        assert_eq!(outcomes(home, "lost"), ["slow open"]);
        home.ok("immure reconcile lost");
        let evidence = home.sh("immure inspect lost --json").json();
        assert_eq!([&evidence["state"], &evidence["outcome"]["kind"]], ["settled", "lost"]);
        assert_eq!(outcomes(home, "lost"), ["slow unknown"]);
        home.sh("immure resume lost -- immure call slow").exits(125).says("grant_already_consumed");
        assert_eq!(home.ok("immure apply lost >&2; cat lost"), "survived");
    });
}

#[test]
fn a_chain_of_resumes_goes_on_with_its_files_and_what_is_left_of_its_grants() {
    restored(|home| {
        let first = home.ok("cat ~/first-of-chain");
        assert_eq!(home.sh("immure inspect chain --json").json()["resumed_from"], first);
        assert_eq!(outcomes(home, &first), ["spent acknowledged", "thrice acknowledged"]);
        assert_eq!(outcomes(home, "chain"), ["thrice acknowledged", "revoked refused"]);
        home.sh(&format!("immure resume {first} -- true")).exits(125);

        let worker = "echo three >>chain; for id in spent revoked expired added; do immure call $id; done
            immure call thrice word=keyed --key k; immure call thrice word=last; immure call thrice word=more; true";
        let output = home.ok(&format!("immure resume chain -- sh -c '{worker}'"));
        assert_eq!(output, "thrice ran keyed\nthrice ran last");
        assert_eq!(
            home.ok("immure receipts chain --json | jq -r '.refusal // empty'"),
            "grant_already_consumed\ngrant_revoked\ngrant_expired\nunknown_grant\ngrant_already_consumed"
        );
        assert_eq!(home.ok("immure apply chain >&2; cat chain"), "one\ntwo\nthree");
    });
}

#[test]
fn a_resume_finds_the_home_the_cache_overlay_and_the_variables() {
    restored(|home| {
        let worker =
            "cat ~/history greeting node_modules/left/index.js; ls node_modules; echo $GREETING";
        let output = home.ok(&format!("immure resume home -- sh -ec '{worker}'"));
        assert_eq!(output, "conversation\nhello\nworker\nleft\nhello");
        assert_eq!(
            home.ok("immure apply home >&2; cat greeting node_modules/*/*"),
            "hello\nhost\nhost"
        );
    });
}

#[test]
fn bundles_verify_and_attempts_export() {
    restored(|home| {
        home.ok("immure verify ~/unsigned.tar; immure verify ~/signed.tar --key ~/key.pub");
        home.sh("immure verify ~/unsigned.tar --key ~/key.pub").exits(1);
        home.sh("sed s/thrice/thrize/ ~/signed.tar >~/edited.tar; immure verify ~/edited.tar")
            .exits(1);
        for (attempt, line) in [("files", "+added"), ("chain", "+two")] {
            home.ok(&format!(
                "immure export {attempt} -o ~/{attempt}.tar; immure verify ~/{attempt}.tar"
            ));
            home.ok(&format!("tar -xOf ~/{attempt}.tar | grep -qax {line}"));
        }
    });
}

#[test]
fn a_trusted_policy_counts_until_it_is_edited_or_forgotten() {
    for withdraw in ["echo >>immure.toml", "immure trust --forget"] {
        restored(|home| {
            assert_eq!(home.ok("cd ~/folder; immure run -- printenv TRUSTED"), "yes");
            home.ok(&format!("cd ~/folder; {withdraw}"));
            home.sh("cd ~/folder; immure run -- true").refused(&["trusted"]);
        });
    }
}

#[test]
fn a_preset_of_the_user_still_parses() {
    restored(|home| {
        home.ok("immure trust ~/.config/immure/presets/mine.toml");
    });
}

#[test]
fn a_toolroot_keeps_its_pins() {
    restored(|home| {
        let verify = || {
            let report = home.sh("IMMURE_TOOLROOT=~/toolroot \"$IMMURE\" toolroot verify --json");
            let report: Value = serde_json::from_str(&report.stdout).unwrap();
            let tools = report["tools"].as_array().unwrap().iter();
            let pin = |one: &Value| json!([one["source"]["kind"], one["holds"]]);
            Value::from_iter(tools.map(|one| (one["tool"].as_str().unwrap(), pin(one))))
        };
        // The files of the installed crun are not in the archive.
        assert_eq!(verify(), json!({ "crun": ["conda", false], "bwrap": ["adopted", true] }));
        home.ok("echo >>~/bwrap");
        assert_eq!(verify()["bwrap"], json!(["adopted", false]));
    });
}

#[test]
fn rm_and_gc_keep_unapplied_work_unless_forced() {
    restored(|home| {
        home.sh("immure rm files").exits(125);
        home.sh("immure rm commits").exits(125);
        home.ok("immure rm applied failed; immure rm --force branched; immure gc");
        assert_eq!(names(home), "chain commits files home interrupted lost");
        home.ok("immure apply files; immure apply commits --branch work; immure apply chain");
        assert_eq!(home.ok(PICTURE), AFTER);

        let worker_files = "grep -rlx -e survived -e conversation -e second ~/.local/state | wc -l";
        assert_ne!(home.ok(worker_files), "0");
        home.ok("immure rm --force home; immure gc --force");
        assert_eq!((names(home), home.ok(worker_files)), (String::new(), "0".to_owned()));
    });
}
