//! Git inside behaves as it does outside.

use crate::scene::{Scene, once};
use crate::support::{self, Run, Who, across};

#[track_caller]
fn assert_same(scene: &Scene, script: &str, expected: &str) {
    assert_eq!([scene.work(script), scene.sh(script)], [expected, expected]);
}

#[test]
fn the_identity_follows_every_form_of_include_and_nothing_else_does() {
    once(|scene| {
        scene.sh(
            "git commit -q --allow-empty -m Start; git remote add origin https://git.example/a.git
            cp ~/.gitconfig ~/global; printf '[user]\\nemail = work@example.com\\n' >~/work",
        );
        let conditions = [
            "gitdir:~/project/",
            "gitdir/i:~/PROJECT/",
            "onbranch:ma*",
            "hasconfig:remote.*.url:https://git.example/**",
        ];
        for condition in conditions {
            scene.sh(&format!("cp ~/global ~/.gitconfig; git config --global 'includeIf.{condition}.path' '~/work'"));
            assert_same(scene, "git config user.email", "work@example.com\n");
        }
        scene.sh(
            "cp ~/global ~/.gitconfig; git config --global includeIf.onbranch:other.path '~/work'",
        );
        assert_same(scene, "git config user.email", "user@example.com\n");
        scene.sh("git config include.path '~/work'; git config -f ~/work remote.private.url https://private.example");
        assert_eq!(scene.work("git config user.email; git remote"), "work@example.com\norigin\n");
        scene.sh("rm ~/work; mkfifo ~/work; immure run -- true");
    });
}

#[test]
fn attributes_stashes_and_reflogs_are_there_without_credentials() {
    once(|scene| {
        scene.sh("mkdir -p ~/.config/git; echo '*.a mine both=user' >~/.config/git/attributes; echo '*.a local' >.git/info/attributes
            echo '*.a both=tree' >.gitattributes; echo 0 >x.a; git add -A; git commit -qm Start
            for n in 1 2; do echo $n >x.a; git stash -qm $n; done
            GIT_REFLOG_ACTION='pull https://me:token@git.example/a' git commit -q --allow-empty -m Next");
        assert_same(
            scene,
            "git check-attr -a x.a | sort",
            "x.a: both: tree\nx.a: local: set\nx.a: mine: set\n",
        );
        assert_same(
            scene,
            "git stash list --format=%s; git show stash@{1}:x.a; git log -1 --format=%s main@{1}",
            "On main: 2\nOn main: 1\n1\nStart\n",
        );
        let count = "grep -r token .git/logs | wc -l";
        assert_eq!([scene.sh(count), scene.work(count)], ["2\n", "0\n"]);
        assert_eq!(scene.ok(&["run", "--hide", "x.a", "--", "git", "stash", "list"]), "");
    });
}

#[test]
fn hooks_in_the_checkout_run_and_the_others_come_with_the_flag_that_a_run_names() {
    once(|scene| {
        scene.sh("echo dist >.gitignore; mkdir dist; git add -A; git commit -qm Start
            printf '#!/bin/sh\\necho hook ran\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit");
        let commit = |flags: &[&str]| {
            scene.immure(
                &[&["run"], flags, &["--", "git", "commit", "-q", "--allow-empty", "-m", "x"]]
                    .concat(),
            )
        };
        let plain = commit(&[]);
        plain.says("left out 1 ignored path (dist), which --include GLOB brings, and 1 git hook, which --hooks brings\n");
        assert!(!plain.stderr.contains("hook ran"));
        assert!(
            !commit(&["--hooks", "--include", "dist"]).says("hook ran").stderr.contains("left out")
        );
        assert_eq!(scene.changes(), [""; 0]);

        // As husky sets it up.
        scene.sh("mkdir -p .husky/_; echo '*' >.husky/_/.gitignore; mv .git/hooks/pre-commit .husky/_; git config core.hooksPath .husky/_");
        commit(&[]).says("hook ran");
    });
}

#[test]
fn a_worktree_beside_the_checkout_works_and_is_kept_wherever_the_checkout_lies() {
    let test = |world: &support::World| {
        let top = tempfile::tempdir_in("/var/tmp").unwrap();
        world.own(top.path());
        let at = |script: &str| world.unconfined(&format!("cd {}; {script}", top.path().display()));
        at("git clone -q ~/project project; echo host >neighbour").ok();
        let add = "cd project; $IMMURE run --name w -- sh -ec 'ls ..; git worktree add -q ../x; echo work >../x/file'";
        assert_eq!(at(add).says("repository or worktree").ok(), "project");
        assert_eq!(at("ls").ok(), "neighbour\nproject");
        world.cli("rm w").refused(&["worktree"]);
        assert_eq!(world.cli("resume w -- git -C ../x status --short").ok(), "?? file");
    };
    across(&[Who::User], &["crun", "podman", "bwrap", "gvisor"], test);
    across(&[Who::Root], &["crun"], test);
}

#[test]
fn a_worktree_inside_the_checkout_is_kept_and_not_shown_as_changes() {
    once(|scene| {
        scene.sh("touch a b; git add -A; git commit -qm Start");
        scene.work("git worktree add -q .claude/worktrees/x; echo work >a");
        assert_eq!(scene.changes(), ["modified a"]);
        scene.ok(&["apply"]);
        scene.immure(&["rm"]).refused(&[".claude/worktrees/x"]);
    });
}

#[test]
fn git_and_lfs_are_found_on_the_path_outside_the_system() {
    support::once(|world| {
        world.unconfined("mkdir -p ~/.local/bin ~/upper; cp /usr/bin/git /usr/bin/git-lfs ~/.local/bin; git lfs install --skip-repo
            git lfs track '*.bin'; git add -A; git commit -qm Track").ok();
        let inside = "set -e; PATH=~/.local/bin:$PATH; test ! -e /usr/bin/git; test ! -e /usr/bin/git-lfs
            $IMMURE run --hide README.md -- sh -ec 'seq 9999 >a.bin; git add a.bin; git commit -qm Large'; $IMMURE apply --branch work";
        let hide = "mknod ~/upper/git c 0 0; mknod ~/upper/git-lfs c 0 0
            for dir in /usr/bin /usr/local/bin; do mount -t overlay o -o lowerdir=$HOME/upper:$dir $dir; done
            exec unshare --map-user=1000 --map-group=1000 sh -c \"$0\"";
        world.command("unshare").args(["-Urm", "sh", "-ec", hide, inside]).run().ok();
        assert!(
            world.unconfined("git show work:a.bin").ok().starts_with("version https://git-lfs")
        );
    });
}
