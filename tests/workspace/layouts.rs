//! The same round trip in each kind of checkout.

use std::path::Path;
use std::process::Command;

use crate::scene::{Scene, each_user, once};
use crate::support::{Run, unproved};

/// Makes a checkout from a repository of two commits, in which `script` ends in the directory
/// to work in. There, the worker and the user edit `file`, and both edits must arrive.
fn round_trip(scene: &Scene, script: &str, inside: &str) -> String {
    scene.sh("mkdir sub other; seq 9 | tee file sub/file other/file");
    scene.commit();
    scene.sh("touch second");
    scene.commit();
    let place = scene.sh(&format!("{{ {script}; }} >&2; printf %s \"$PWD\""));
    scene.write("../job", &format!("{inside}; sed -i s/1/worker/ file"));
    let job = scene.sh("cd ..; printf %s \"$PWD/job\"");
    let there = |script: &str| scene.sh(&format!("cd '{place}'; {script}"));
    let seen = there(&format!("immure run -- sh -ec \"$(cat '{job}')\""));
    assert_eq!(
        there("sed -i s/9/user/ file; immure apply >&2; grep '[a-z]' file | tr -d '\\r'"),
        "worker\nuser\n"
    );
    seen
}

/// As [`round_trip`], where git inside must agree with git outside, and a commit must come back.
fn git_round_trip(script: &str) {
    let look = "git status --porcelain --branch; git log --format=%H; ls";
    each_user(|scene| {
        let outside = format!("{script}; pwd > ~/place; {{ {look}; }} > ~/seen");
        let seen = round_trip(
            scene,
            &outside,
            &format!("{look}; touch made; git add made; git commit -qm Made; git fsck >&2"),
        );
        assert_eq!(seen, scene.sh("cat ~/seen"));
        let branched = scene.sh("cd \"$(cat ~/place)\"; immure apply --branch work >&2; git fsck >&2; git log --format=%s HEAD..work");
        assert_eq!(branched, "Made\n");
    });
}

#[test]
fn from_a_subdirectory() {
    git_round_trip("cd sub");
}

#[test]
fn in_a_dirty_tree() {
    git_round_trip("echo 0 >> file; rm second; touch new other/new; git add -N new");
}

#[test]
fn in_a_linked_worktree() {
    git_round_trip("git worktree add -b side ../linked HEAD~; cd ../linked");
}

#[test]
fn on_a_detached_head_with_a_split_index() {
    git_round_trip("git checkout --detach; git update-index --split-index --index-version 4");
}

#[test]
fn in_a_shallow_clone() {
    git_round_trip("git clone --depth 1 \"file://$PWD\" ../shallow; cd ../shallow");
}

#[test]
fn in_a_sparse_clone() {
    git_round_trip(
        "git clone . ../sparse; cd ../sparse; git sparse-checkout set --sparse-index sub",
    );
}

#[test]
fn in_a_partial_clone() {
    git_round_trip(
        "git config uploadpack.allowFilter true; git clone --sparse --filter=blob:none \"file://$PWD\" ../part; cd ../part",
    );
}

#[test]
fn in_a_clone_that_borrows_its_objects() {
    git_round_trip("git clone --shared . ../shared; cd ../shared");
}

#[test]
fn in_a_sha256_repository() {
    git_round_trip("rm -rf .git; git init --object-format=sha256; git add -A; git commit -m First");
}

#[test]
fn in_a_reftable_repository() {
    if !Command::new("git").args(["init", "-h"]).run().stdout.contains("ref-format") {
        return unproved("git 2.45, for reftables");
    }
    git_round_trip("rm -rf .git; git init --ref-format=reftable; git add -A; git commit -m First");
    once(|scene| {
        scene.sh("rm -rf .git; git init --ref-format=reftable; git commit -m First --allow-empty");
        let subject =
            |hide| scene.ok(&["run", "--hide", hide, "--", "git", "log", "--format=%s", "-1"]);
        scene
            .sh("touch old; git add old; git commit -qm Add; git rm -q old; git commit -qm Remove");
        assert_eq!(subject("absent"), "Remove\n");
        assert_eq!(subject("old"), "The checkout, without its history\n");
    });
}

#[test]
fn with_line_endings_that_git_converts() {
    git_round_trip(
        "echo '* text eol=crlf' > .git/info/attributes; rm file; git checkout file; touch -d 2001-02-03 file; git status",
    );
}

#[test]
fn in_the_middle_of_a_merge() {
    let conflict = "git checkout -b side; echo a > second; git commit -am A; git checkout main; echo b > second; git commit -am B; ! git merge side";
    let finish = "git status --porcelain; git commit -qam Merged; git log -1 --format=%P | wc -w";
    once(|scene| assert_eq!(round_trip(scene, conflict, finish), "UU second\n2\n"));
}

#[test]
fn with_submodules() {
    each_user(|scene| {
        let add = "git clone . ../library; git -c protocol.file.allow=always submodule add ../library lib; git commit -m Add";
        let inside = "git status --porcelain; git submodule status | cut -c1; cd lib; touch made; git add made; git commit -qm Made; cd ..; git status --porcelain";
        assert_eq!(round_trip(scene, add, inside), " \n M lib\n");
        assert_eq!(scene.sh("git -C lib status --porcelain; test -f lib/.git"), "?? made\n");
        assert_eq!(scene.sh("cd lib; immure run -- git log --oneline | wc -l"), "2\n");
    });
}

#[test]
fn with_git_lfs() {
    if !Path::new("/usr/bin/git-lfs").exists() {
        return unproved("git-lfs");
    }
    each_user(|scene| {
        let track = "git lfs install; git lfs track file; touch -d 2001-02-03 file; git add --renormalize .; git add -A; git commit -m Track";
        let inside = "rm sub/file; git checkout -q sub/file; wc -l < sub/file; seq 5 > other/file; git commit -qam Large; git status --porcelain";
        assert_eq!(round_trip(scene, track, inside), "9\n");
        let report = scene.json(&["apply", "--json"]);
        assert_eq!(report["held_back"], serde_json::json!([]));
        assert_eq!(
            scene.sh(
                "immure apply --branch work >&2; git show work:other/file | git lfs smudge | wc -l"
            ),
            "5\n"
        );
    });
}

#[test]
fn in_a_repository_without_commits() {
    each_user(|scene| {
        assert_eq!(
            round_trip(
                scene,
                "rm -rf .git; git init",
                "git add -A; git commit -qm Root; git branch"
            ),
            "* main\n"
        );
        assert_eq!(scene.sh("immure apply --branch work >&2; git log --format=%s work"), "Root\n");
    });
}

#[test]
fn in_a_folder_without_git() {
    each_user(|scene| {
        assert_eq!(round_trip(scene, "rm -rf .git", "ls -A"), "file\nother\nsecond\nsub\n");
    });
}

#[test]
fn from_a_directory_that_is_ignored() {
    once(|scene| {
        assert_eq!(scene.sh("echo build > .gitignore; mkdir build; cd build; immure run -- sh -c 'basename $PWD'"), "build\n");
        assert_eq!(scene.changes(), [""; 0]);
    });
}
