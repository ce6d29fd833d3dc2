//! `immure apply --branch`

use crate::scene::{PICTURE, each_user, once};

#[test]
fn commits_arrive_with_their_authors_and_the_working_tree_is_untouched() {
    each_user(|scene| {
        scene.sh("echo one > file");
        scene.commit();
        scene.sh("echo mine > draft; printf '#!/bin/sh\\ntouch ran\\n' > .git/hooks/reference-transaction; chmod +x .git/hooks/*");
        let log = "git log --format='%H %an %ae %B'";
        let theirs = scene.work(&format!(
            "echo two > file; touch .envrc; ln -s /etc out; git add file .envrc out; git commit -qm First -m Why --author 'Agent <agent@example.com>'
            git rm -q .envrc out; git commit -qm Second; git repack -dlq; touch loose; {log}"
        ));
        let before = scene.sh(PICTURE);
        scene.ok(&["apply", "--branch", "agent/fix", "--dry-run"]);
        assert_eq!(scene.sh("git branch"), "* main\n");
        let said = scene.immure(&["apply", "--branch", "agent/fix"]).stderr;
        for part in ["2 commits", "  .envrc: a shell", "  out: a link", "  loose"] {
            assert!(said.contains(part), "{said}");
        }
        assert_eq!(scene.sh(&format!("git fsck --strict >&2; {log} agent/fix")), theirs);
        assert_eq!(scene.sh(PICTURE), before);
        for (name, why) in [("agent/fix", "exists"), ("agent", "exists"), ("a..b", "not a valid")] {
            assert!(scene.refused(&["apply", "--branch", name]).contains(why), "{name}");
        }
    });
}

#[test]
fn commits_on_a_one_commit_repository_are_replayed_beside_the_hidden_files() {
    each_user(|scene| {
        scene.sh("mkdir dir; echo secret > dir/hidden; echo one | tee dir/gone file");
        scene.commit();
        scene.work_under(
            "hide = ['hidden']",
            "git rm -qr dir; git commit -qm Remove; echo two > file; git commit -qam Edit",
        );
        scene.ok(&["apply", "--branch", "work"]);
        let seen = scene.sh("git fsck --strict >&2; git log --format=%s main..work; git diff --name-status main work");
        assert_eq!(seen, "Edit\nRemove\nD\tdir/gone\nM\tfile\n");
        scene.ok(&["rm", "last"]);
    });
}

#[test]
fn a_commit_that_git_would_not_accept_from_a_stranger_is_refused() {
    once(|scene| {
        scene.sh("touch file");
        scene.commit();
        let before = scene.sh("find .git -type f | sort");
        scene.work(r#"inner=$(printf '100644 blob %s\tconfig\n' "$(echo x | git hash-object -w --stdin)" | git mktree)
        outer=$(printf '040000 tree %s\t.git\n' "$inner" | git mktree)
        git update-ref HEAD "$(git commit-tree -p HEAD -m trap "$outer")""#);
        assert!(scene.refused(&["apply", "--branch", "trap"]).contains("hasDotgit"));
        assert_eq!(scene.sh("find .git -type f | sort"), before);
    });
}

#[test]
fn without_commits_or_without_git_there_is_no_branch_to_make() {
    once(|scene| {
        scene.work("touch file");
        assert!(scene.refused(&["apply", "--branch", "b"]).contains("no new commits"));
        scene.sh("rm -rf .git");
        scene.work("touch file");
        assert!(scene.refused(&["apply", "--branch", "b"]).contains("not a git repository"));
    });
}

#[test]
fn a_bare_repository_in_the_commits_is_pointed_out() {
    once(|scene| {
        scene.sh("git commit -qm Start --allow-empty");
        scene.work(
            "mkdir -p b/refs b/objects plain; touch b/config b/refs/x b/objects/x plain/config
            echo 'ref: refs/heads/x' > b/HEAD; git add -A; git commit -qm Add; rm -r b",
        );
        let report = scene.json(&["apply", "--branch", "work", "--json"]);
        let held = report["held_back"].as_array().unwrap().iter().map(|held| &held["path"]);
        assert_eq!(held.collect::<Vec<_>>(), ["b/HEAD", "b/config"]);
    });
}

#[test]
fn a_killed_apply_of_a_branch_can_be_repeated() {
    once(|scene| {
        scene.sh("touch file hidden");
        scene.commit();
        let killed = scene.sh("for flags in '' '--hide hidden'; do for step in fsync:1 fsync:2 fsync:3 renameat2:3 renameat:2; do
            immure run -q $flags -- sh -c 'date +%N > file; git commit -qam Work'
            strace -o /dev/null -e inject=${step%:*}:signal=KILL:when=${step#*:} immure apply --branch b >&2 && exit 1
            immure apply --branch b >&2; immure rm last >&2
            git fsck --strict >&2; find .git -name '*.lock' -o -name 'tmp_*'
            git log -1 --format=%s b; git branch -qD b
        done; done");
        assert_eq!(killed, "Work\n".repeat(10));
    });
}

#[test]
fn a_commit_that_bypassed_git_crypt_is_refused_and_plain_apply_takes_the_file() {
    once(|scene| {
        scene.sh("git-crypt init; mkdir d; echo '*.yml filter=git-crypt' > d/.gitattributes; echo 'password: dummy' > d/secret.yml");
        scene.commit();
        scene.work("touch plain; git add plain; git commit -qm Plain");
        scene.ok(&["apply", "--branch", "plain"]);
        for more in
            ["git rm -q d/.gitattributes", "git commit -qam First; git checkout -q HEAD~ d", "true"]
        {
            scene.work(&format!("echo 'port: 1' >> d/secret.yml; {more}; git commit -qam Edit"));
            let ran = scene.immure(&["apply", "--branch", "work"]);
            ran.refused(&["d/secret.yml (filter git-crypt)", "plain `immure apply`"]);
        }
        let leaks = "git cat-file --batch-all-objects --batch | grep -ac dummy || true";
        assert_eq!(
            scene.sh(&format!(
                "immure apply >&2; git commit -qam Edit; {leaks}; tail -1 d/secret.yml"
            )),
            "0\nport: 1\n"
        );
    });
}
