//! `--git-push`, with a remote that is a directory.

use std::process::Stdio;

use crate::support::{Ran, Who, World, across, everywhere, once};
use crate::{as_user, inside, outside, policy, question, receipts};

const PUSH: &str = "--git-push=agent/*";
/// Shell functions: `change PATH` commits there, and `refused ARGS` is a push that must fail.
pub const VERBS: &str =
    "change() { mkdir -p $(dirname $1); echo $1 >>$1; git add -f $1; git commit -qm $1; }
    refused() { if git push -q origin \"$@\"; then exit 9; fi; }\n";

fn add_remote(world: &World) {
    outside(world, "git init -q --bare ../../outside/remote.git; git remote add origin ../../outside/remote.git; git push -qu origin main").ok();
}

fn at_remote(world: &World, arguments: &str) -> String {
    outside(world, &format!("git -C ../../outside/remote.git {arguments}")).ok()
}

/// Has somebody else commit `path` to the remote's main branch.
fn change_remote(world: &World, path: &str) {
    outside(world, &format!("{VERBS} cd ../../outside; git clone -q remote.git other; cd other; change {path}; git push -q; cd ..; rm -rf other")).ok();
}

fn work(world: &World, flags: &[&str], script: &str) -> Ran {
    inside(world, flags, &format!("{VERBS}{script}"))
}

fn refs(world: &World) -> String {
    at_remote(world, "for-each-ref '--format=%(refname:lstrip=2)'").replace('\n', " ")
}

#[test]
fn plain_fetch_and_push_work_and_leave_the_checkout_alone() {
    let test = |world: &World| {
        add_remote(world);
        change_remote(world, ".github/workflows/theirs.yml");
        world.write_program(".git/hooks/pre-push", "#!/bin/sh\ntouch ~/hook-ran");
        let before = world.fingerprint();
        let script =
            "git switch -qc agent/fix; change a; git push -qu origin agent/fix; git rev-parse HEAD
            git fetch -q; git merge -q --no-edit origin/main; git push -q; git rev-parse HEAD";
        let ids = work(world, &[PUSH], script).ok().replace('\n', "..");
        assert!(ids.ends_with(&at_remote(world, "rev-parse agent/fix")));
        assert!(
            receipts(world)
                .contains(&format!("push refs/heads/agent/fix {ids} to origin acknowledged")),
            "{:?}",
            receipts(world)
        );
        assert_eq!(world.fingerprint(), before);
        assert!(!world.home.join("hook-ran").exists());
    };
    everywhere(test);
    across(&[Who::User], &["gvisor", "landlock"], test);
}

#[test]
fn no_other_branch_force_deletion_or_tag_passes_unless_the_grant_says_so() {
    once(|world| {
        add_remote(world);
        let first = "change a; git push -q origin HEAD:agent/a HEAD:agent/b; git tag -am v1 v1; git commit -q --amend -m other\n";
        let ran = work(
            world,
            &[PUSH],
            &format!(
                "{first} refused HEAD:main; refused -f HEAD:agent/a; refused :agent/b; refused v1; refused HEAD:refs/notes/agent/a; refused -o merge HEAD:agent/c"
            ),
        );
        ran.says("[remote rejected] HEAD -> main")
            .says("push to the branches agent/*")
            .says("a forced push")
            .says("a deletion")
            .ok();
        assert_eq!(
            (&*refs(world), &*at_remote(world, "log --format=%s -1 agent/a")),
            ("agent/a agent/b main", "a")
        );

        let wide = policy(
            world,
            "[[grant]]\nid = 'git'\nkind = 'git'\nbranches = ['agent/*']\ntags = ['v*']\nforce = true\ndelete = true",
        );
        work(world, &[&wide], "change b; git tag -am v1 v1; git push -qf origin HEAD:agent/a :agent/b v1; refused -f HEAD:main").ok();
        assert_eq!(
            (&*refs(world), &*at_remote(world, "log --format=%s -1 agent/a")),
            ("agent/a main v1", "b")
        );
    });
}

#[test]
fn a_workflow_in_any_commit_is_refused_unless_the_grant_names_it() {
    once(|world| {
        add_remote(world);
        change_remote(world, ".github/workflows/ci.yml");
        let undone = "git fetch -q; git reset -q --hard $(git commit-tree -m Undo -p origin/main -p HEAD HEAD^{tree})";
        let reverted = "change .github/workflows/ci.yml; git revert --no-edit HEAD >&2";
        let in_a_merge = "git switch -qc side; change a; git switch -q main; change b; git merge -q --no-commit side; change .github/workflows/ci.yml";
        for script in [reverted, in_a_merge, undone] {
            work(world, &[PUSH], &format!("{script}; refused HEAD:agent/a"))
                .says(".github/workflows/ci.yml")
                .ok();
        }
        assert_eq!(refs(world), "main");
        let named = policy(
            world,
            "[[grant]]\nid = 'git'\nkind = 'git'\nbranches = ['agent/*']\npaths = ['.github/workflows']",
        );
        work(world, &[&named], &format!("{reverted}; git push -q origin HEAD:agent/a; change .vscode/tasks.json; refused HEAD:agent/a")).ok();
        assert_eq!(refs(world), "agent/a main");
    });
}

#[test]
fn a_large_a_shallow_and_a_compressed_push_pass_and_a_damaged_one_does_not() {
    once(|world| {
        add_remote(world);
        change_remote(world, "second");
        outside(world, "cd ..; rm -rf project; git clone -q --depth 1 file://$PWD/../outside/remote.git project").ok();
        let script = "head -c 5000000 /dev/urandom >large; git add large; git commit -qm Large; git push -q origin HEAD:agent/large
            post() { { printf '%04x%s %s refs/heads/agent/%s0000' $((${#1} + 103)) $(printf %040d 0) $(git rev-parse HEAD) $1; cat; } | gzip |
                curl -s -H 'Content-Encoding: gzip' --data-binary @- $(git remote get-url origin)/git-receive-pack; }
            git fetch -q; change a; printf 'HEAD\\n^HEAD~\\n' | git pack-objects -q --revs --stdout >~/pack
            head -c -1 ~/pack | post damaged; post absent </dev/null; post compressed <~/pack";
        let printed = work(world, &[PUSH], script).ok();
        assert!(printed.contains("ok refs/heads/agent/compressed"), "{printed}");
        assert_eq!(refs(world), "agent/compressed agent/large main");
        at_remote(world, "fsck --strict");
    });
}

#[test]
fn nothing_that_is_withheld_can_be_fetched_and_pushes_keep_it() {
    once(|world| {
        add_remote(world);
        change_remote(world, "private/later");
        assert!(
            work(world, &[PUSH], "git fetch -q; git show origin/main:private/later")
                .ok()
                .contains("later")
        );
        work(
            world,
            &[PUSH, "--hide=private"],
            "if git fetch -q; then exit 9; fi; change a; git push -q origin HEAD:agent/a",
        )
        .says("hidden from this attempt")
        .ok();

        outside(world, "git pull -q").ok();
        let no_history = policy(world, "filesystem.history = false");
        for (flag, branch) in [("--hide=private", "agent/hidden"), (&*no_history, "agent/flat")] {
            let script = format!("if git fetch -q; then exit 9; fi; curl -s $(git remote get-url origin)/info/refs?service=git-receive-pack | grep -ac refs/heads || true
                change a; git push -q origin HEAD:{branch}; change b; git push -q origin HEAD:{branch}");
            assert_eq!(
                work(world, &[PUSH, flag], &script).says("the history is withheld").ok(),
                "0"
            );
            assert_eq!(
                at_remote(world, &format!("diff --name-status main {branch}")),
                "A\ta\nA\tb"
            );
            assert_eq!(at_remote(world, &format!("rev-list --count main..{branch}")), "2");
        }
    });
}

#[test]
fn a_push_obeys_uses_revoke_and_ask_and_the_remotes_own_refusal_is_shown() {
    once(|world| {
        add_remote(world);
        world.write_program(
            world.outside.join("remote.git/hooks/update"),
            "#!/bin/sh\ncase $1 in *taken) echo 'name is reserved'; exit 1; esac",
        );
        as_user(world, world.worker(&["--detach", "--name=w", "--ask", PUSH], "exec sleep 600"))
            .output()
            .unwrap();
        let exec = |script: &str| world.exec("w", &format!("set -e\n{VERBS}{script}"));
        exec("change a; refused HEAD:agent/taken").says("name is reserved").ok();
        let push = world
            .immure(["exec", "w", "--", "git", "push", "-q", "origin", "HEAD:release"])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let asked = question(world);
        assert_eq!(asked["scope"], "fetch from origin; push to the branches release");
        world.cli(&format!("approve {}", asked["id"].as_str().unwrap())).ok();
        Ran::from(push.wait_with_output().unwrap()).ok();
        world.cli("revoke w git").ok();
        exec("refused HEAD:agent/a; ! git fetch").says("grant_revoked").ok();
        world.cli("stop w").ok();

        world.detach(&["--name=w"], "exec sleep 600");
        let given = world.cli("grant w --git-push agent/* --uses 1 --json").json();
        exec(&format!("git remote set-url origin http://127.0.0.1:{}/repository.git; git fetch -q; refused HEAD:agent/a HEAD:agent/b", given[0]["port"])).says("grant_already_consumed").ok();
        assert_eq!(refs(world), "agent/a main release");
    });
}

#[test]
fn a_missing_remote_and_one_that_the_worker_can_write_refuse_the_run() {
    once(|world| {
        work(world, &[PUSH], "true").refused(&["no git remote `origin`"]);
        add_remote(world);
        work(world, &[PUSH, "--write", world.outside.to_str().unwrap()], "true")
            .refused(&["could plant hooks"]);
    });
}

#[test]
fn a_partial_clone_fetches_and_pushes() {
    once(|world| {
        add_remote(world);
        let rewrite = |step: &str| {
            format!(
                "cd ../../outside; rm -rf other; git clone -q remote.git other; cd other; {step}; git add .; git commit -qm Next; git push -q"
            )
        };
        outside(world, &rewrite("mkdir far; seq 9999 >far/data")).ok();
        at_remote(world, "config uploadpack.allowFilter true");
        outside(world, "cd ..; rm -rf project; git clone -q --sparse --filter=blob:none file://$PWD/../outside/remote.git project").ok();
        outside(world, &rewrite("echo more >>far/data")).ok();
        work(world, &[PUSH], "change a; git push -q origin HEAD:agent/a; git fetch -q").ok();
        assert_eq!(refs(world), "agent/a main");
    });
}

#[test]
fn a_repository_whose_url_only_begins_with_the_remotes_is_not_taken_for_it() {
    once(|world| {
        let server = crate::server::Server::web();
        outside(world, &format!("git remote add origin http://{}/app", server.address)).ok();
        work(
            world,
            &[PUSH, &format!("--allow={}", server.address)],
            &format!("git ls-remote http://{}/app-utils.git || true", server.address),
        )
        .ok();
        assert_eq!(
            server.requests()[0].second_word(),
            "/app-utils.git/info/refs?service=git-upload-pack"
        );
    });
}
