//! Promise 9: without `--force` or `--rm`, no command deletes work that the user has not taken.

use crate::scene::{Scene, each_user, once};

/// Runs `work`, takes what `apply` brings, and returns the reason that `gc` gives for keeping it.
#[track_caller]
fn kept_after(scene: &Scene, work: &str) -> Option<String> {
    scene.sh("immure gc --force; git checkout -q .; git clean -fdq");
    scene.work(work);
    scene.ok(&["apply"]);
    let report = scene.json(&["gc", "--json"]);
    let reason = report["reasons"].as_object().unwrap().values().next()?;
    Some(reason.as_str().unwrap().to_owned())
}

fn start(scene: &Scene) {
    scene.sh("seq 9 > file; echo ignored/ > .gitignore");
    scene.commit();
}

#[test]
fn every_git_object_that_the_user_lacks_is_work() {
    once(|scene| {
        start(scene);
        let commit = "echo precious > p; git add p; git commit -qm P";
        let find = "git cat-file --batch-all-objects --batch | grep -acx precious";
        for (work, reason) in [
            (format!("git checkout -q --detach; {commit}; git checkout -q main"), "git objects"),
            (format!("{commit}; git reset -q --hard HEAD~; git repack -Adlq"), "git objects"),
            (
                "echo precious > file; git add file; git restore -s HEAD -W file".into(),
                "1 git object",
            ),
            (format!("{commit}; rm p; touch other"), "commits"),
            ("mkdir ignored; echo precious > ignored/p; git add -f ignored".into(), "1 git object"),
            (format!("{commit}; rm p; head -c 9000 /dev/zero > .git/refs/heads/a"), "commits"),
            (
                format!("{commit}; git reset -q --hard HEAD~; touch .git/objects/pack/a.pack"),
                "cannot be read",
            ),
        ] {
            let said = kept_after(scene, &format!("mkdir .git/objects/pack; {work}")).expect(&work);
            assert!(said.contains(reason), "{work}: {said}");
            scene.immure(&["rm", "last"]).refused(&["not applied", reason]);
            assert_eq!(scene.work_resumed(find), "1\n", "{work}");
        }
    });
}

#[test]
fn objects_whose_content_the_user_has_are_not_work() {
    once(|scene| {
        start(scene);
        assert_eq!(
            kept_after(scene, "echo new | tee file added; ln -s file link; git add -A"),
            None
        );
        scene.sh("echo dirty >> file; immure run -- git add -A; immure rm last");
        scene.work_under("history = false", "git gc -q");
        scene.sh("immure rm last");
    });
}

#[test]
fn a_repository_or_worktree_outside_the_reviewed_files_is_work() {
    each_user(|scene| {
        start(scene);
        for (work, reason) in [
            ("git worktree add -q ignored/w", "at ignored/w"),
            ("git clone -q . ignored/deep/c", "at ignored/deep/c"),
            ("git init -q --bare ~/bare", "at ~/bare"),
            ("git clone -q . ~/.agent/c; chmod 0 ~/.agent", "at ~/.agent/c"),
        ] {
            let said = kept_after(scene, &format!("touch new; {work}")).expect(work);
            assert!(said.ends_with(reason), "{work}: {said}");
        }
        assert_eq!(kept_after(scene, "touch new; git clone -q . ~/.cache/c"), None);
    });
}

#[test]
fn the_summary_names_a_worktree_in_the_home_with_a_command_that_gets_it() {
    once(|scene| {
        start(scene);
        let work = "git worktree add -q \"../it's here\" -b side; cd ../it*; echo hours > feature";
        let said = scene.immure(&["run", "--", "sh", "-ec", work]).stderr;
        let command =
            said.lines().find_map(|line| line.split_once("get it with: ")).expect(&said).1;
        assert!(scene.ok(&["gc"]).contains("a repository or worktree at ~/it's here"));
        assert_eq!(scene.sh(&format!("{command}; tar -xOf work.tar ./feature")), "hours\n");
        assert_eq!(scene.work_resumed("cd ../it*; git status -s"), "?? feature\n");
    });
}

#[test]
fn gc_keeps_a_home_or_ignored_files_for_fourteen_days_unless_the_work_was_applied() {
    once(|scene| {
        start(scene);
        for work in ["echo talk > ~/history", "mkdir ignored; echo result > ignored/out"] {
            scene.work(work);
            for (days, is_kept) in [(13, true), (15, false)] {
                scene.sh(&format!(
                    "cd \"$IMMURE_HOME\"/attempts/*; jq -c '.ended = (now - {days} * 86400 | todate)' evidence.json > new
                    mv new evidence.json"
                ));
                assert_eq!(
                    scene.ok(&["gc"]).contains("ignored files, until 20"),
                    is_kept,
                    "{work}"
                );
            }
        }
        assert_eq!(kept_after(scene, "echo talk > ~/history; touch new"), None);
        assert_eq!(scene.sh("cd \"$IMMURE_HOME\"; find attempts homes workspaces -mindepth 1"), "");
    });
}

#[test]
fn the_patch_is_whole_after_the_checkout_is_gone() {
    once(|scene| {
        scene.sh("seq 9 | tee edited gone touched later; touch -d '-1 hour' *");
        scene.commit();
        scene.work("echo hours >> edited; rm gone; touch touched");
        scene.work_resumed("echo more >> later");
        let patch = scene.ok(&["diff"]);
        assert!(patch.contains("+hours") && patch.contains("+more") && !patch.contains("touched"));
        let id = scene.json(&["inspect", "--json"])["id"].as_str().unwrap().to_owned();
        let after = scene.sh(&format!(
            "cd; rm -rf project; immure diff {id}; immure export {id} -o b; tar -xOf b changes.patch"
        ));
        assert_eq!(after, patch.repeat(2));
    });
}

#[test]
fn an_incomplete_patch_does_not_exit_0() {
    once(|scene| {
        scene.work("mkdir empty; git config core.editor vi; touch file");
        scene.sh("immure diff; immure export -o ../bundle");
        scene.work_resumed("truncate -s 65M large");
        scene.immure(&["diff"]).exits(1).says("large: it is larger").says("incomplete");
        scene.immure(&["export", "-o", "../bundle"]).exits(1).says("larger than 64 MiB");
        scene.sh("immure diff last file; immure verify ../bundle");
    });
}

#[test]
fn a_diff_beside_rm_or_resume_gives_the_patch_or_fails() {
    once(|scene| {
        scene.sh("for other in 'rm --force w' 'resume w -- true'; do for n in $(seq 8); do
            immure run -q --name w -- sh -c 'seq 200 | xargs touch; echo hours > work'
            immure $other >/dev/null 2>&1 &
            while kill -0 $! 2>/dev/null; do
                if immure diff w > ../patch 2>/dev/null; then test $(grep -c ^diff ../patch) = 201; fi
            done; wait; immure gc --force
        done; done");
    });
}

#[test]
fn a_resume_that_is_killed_at_any_step_loses_neither_work_nor_a_spent_grant() {
    once(|scene| {
        scene.write("../p.toml", "[[grant]]\nid = 'g'\nkind = 'exec'\nargv = ['true']\nuses = 1");
        let killed = scene.sh("for call in mkdir rename renameat2; do for n in $(seq 7); do
            immure gc --force >&2
            immure run -q --name w --policy ../p.toml -- sh -c 'echo hours | tee work > ~/talk; immure call g'
            strace -o /dev/null -e inject=$call:signal=KILL:when=$n immure resume w -q -- true || echo killed
            immure reconcile >&2; immure gc >&2
            immure diff w | grep -qx +hours
            immure resume w -q -- sh -ec 'grep -q hours work; grep -q hours ~/talk; ! immure call g'
        done; done");
        assert!(killed.lines().count() >= 5, "{killed}");
    });
}

#[test]
fn a_refused_run_or_resume_leaves_everything_as_it_was() {
    once(|scene| {
        scene.write("../p.toml", "[[grant]]\nid = 'g'\nkind = 'exec'\nargv = ['true']");
        scene.write("../bad.toml", "[[grant]]\nid = 'g'\nkind = 'exec'\nargv = ['true']\n[[grant]]\nid = 'h'\nkind = 'exec'\nargv = ['no-such']");
        scene.sh("immure run -d --name busy -- sleep 600; immure run --name w -- touch work");
        let state =
            "cd \"$IMMURE_HOME\"; ls attempts homes workspaces live done; immure inspect w --json";
        let before = scene.sh(state);
        for verb in ["run", "resume w"] {
            for flags in [
                "--policy ../bad.toml",
                "--policy ../p.toml --name busy",
                "--limits rlimit --pids 1",
            ] {
                scene.try_sh(&format!("immure {verb} {flags} -- true")).exits(125);
                assert_eq!(scene.sh(state), before, "{verb} {flags}");
            }
        }
    });
}
