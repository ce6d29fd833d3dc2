//! What the worker gets.

use crate::scene::{each_user, once};

const LIST: &str = "find . -path ./.git -prune -o ! -type d -print | sort | tr '\\n' ' '";

#[test]
fn the_copy_has_the_checkouts_files_modes_times_and_git_status() {
    each_user(|scene| {
        scene.sh("mkdir -p src empty; echo a | tee src/clean staged dirty gone tool; chmod 775 tool; ln -s src/clean link; seq 99999 > large");
        scene.commit();
        scene.sh("echo b | tee staged dirty untracked; git add staged; rm gone; touch -d 2001-02-03 src/clean src");
        let look = "stat -c '%n %a %y' src/clean src empty tool link large; cksum large; git status --porcelain --branch; git log --oneline";
        assert_eq!(scene.work(look), scene.sh(look));
    });
}

#[test]
fn git_inside_trusts_its_index_yet_sees_a_swap_of_two_like_files() {
    each_user(|scene| {
        scene.sh("echo 1 > a; echo 2 > b; touch -d 2001-02-03 a b");
        scene.commit();
        // `diff-files` reports every entry whose recorded status is stale.
        assert_eq!(
            scene.work("git diff-files --name-only; mv a b; git status --porcelain"),
            " D a\n M b\n"
        );
    });
}

#[test]
fn secrets_and_ignored_paths_are_absent_unless_tracked_or_included() {
    once(|scene| {
        scene.sh("mkdir -p dist/js logs sub; printf 'dist\\nlogs\\n' > .gitignore; touch .env.example logs/tracked; git add -f logs/tracked");
        scene.commit();
        scene.sh("touch .env .env.test sub/id_ed25519 sub/tls.key dist/js/app.js dist/.env logs/today local; echo local >> .git/info/exclude; mkfifo pipe");
        let ran = scene.immure(&["run", "--", "sh", "-c", LIST]);
        assert_eq!(ran.stdout, "./.env.example ./.gitignore ./logs/tracked ");
        assert!(ran.stderr.contains("untracked secrets"), "{ran:?}");
        let included = scene.work_under("include = ['dist', '.env.test']", LIST);
        assert_eq!(
            included,
            "./.env.example ./.env.test ./.gitignore ./dist/js/app.js ./logs/tracked "
        );
    });
}

#[test]
fn a_file_of_ignore_rules_that_the_checkout_names_is_obeyed_but_not_shown() {
    once(|scene| {
        scene.sh("printf 'notes\\nPRIVATE\\n' > ~/rules; git config core.excludesFile '~/rules'; touch notes open");
        assert_eq!(scene.work("ls; grep -r PRIVATE .git || true"), "open\n");
    });
}

#[test]
fn caches_at_any_depth_are_writable_and_their_changes_never_come_back() {
    each_user(|scene| {
        scene.sh("mkdir -p web/node_modules/dep .venv target; echo node_modules > .gitignore; touch web/app target/mine");
        scene.sh("echo old > web/node_modules/dep/file; echo '*' > .venv/.gitignore; touch .venv/pyvenv.cfg");
        scene.commit();
        let script = "cat web/node_modules/dep/file; echo new | tee web/node_modules/dep/file .venv/new target/mine";
        for mode in ["overlay", "copy"] {
            assert_eq!(scene.work_under(&format!("caches = '{mode}'"), script), "old\nnew\n");
            assert_eq!(scene.changes(), ["modified target/mine"]);
        }
        assert_eq!(scene.work_under("caches = 'none'", "ls web"), "app\n");
        assert_eq!(scene.read("web/node_modules/dep/file"), "old\n");
    });
}

#[test]
fn what_is_hidden_is_absent_from_a_cache_too() {
    once(|scene| {
        scene.sh("mkdir -p target/deep; echo target > .gitignore; touch target/deep/people.csv target/deep/lib");
        assert_eq!(scene.work("ls target/deep"), "lib\npeople.csv\n");
        assert_eq!(scene.work_under("hide = ['*.csv']", "ls target/deep"), "lib\n");
    });
}

#[test]
fn a_hidden_tracked_file_is_in_no_object_that_the_worker_can_read() {
    each_user(|scene| {
        scene.sh("mkdir private; echo SECRET-1 > private/list; echo one > open; echo x > other");
        scene.commit();
        scene.sh("echo SECRET-2 > private/list");
        scene.commit();
        scene.sh("echo SECRET-3 > private/list; echo two > open; git add -A; echo y > other");
        let look = "git cat-file --batch-all-objects --batch | grep -ac SECRET || true; git rev-list --all | wc -l; git status --porcelain";
        assert_eq!(scene.work(look), "3\n2\nM  open\n M other\nM  private/list\n");
        let hidden = scene.work_under(
            "hide = ['private/**']",
            &format!("git fsck >&2; test ! -e /immure/git; {look}"),
        );
        assert_eq!(hidden, "0\n1\nM  open\n M other\n");
        assert_eq!(scene.changes(), [""; 0]);

        scene.sh("git rm -qf --cached private/list");
        assert!(
            scene.work_under("hide = ['private']", look).starts_with("0\n1\n"),
            "it is still in HEAD"
        );
    });
}

#[test]
fn without_history_the_worker_has_one_commit() {
    once(|scene| {
        scene.sh("echo OLD > file");
        scene.commit();
        scene.sh("git tag v1; echo new > file");
        scene.commit();
        let look = "git rev-list --all | wc -l; git cat-file --batch-all-objects --batch | grep -ac OLD || git status -sb";
        assert_eq!(scene.work_under("history = false", look), "1\n0\n## main\n");
    });
}

#[test]
fn the_git_directory_has_the_users_name_but_no_hook_program_or_credential() {
    once(|scene| {
        scene.sh("touch file");
        scene.commit();
        scene.sh(r#"printf '#!/bin/sh\ntouch "%s/../ran"\n' "$PWD" > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        git remote add origin https://me:TOKEN@git.example.com/app.git
        git config http.extraHeader 'Authorization: TOKEN'
        git config core.fsmonitor "$PWD/.git/hooks/pre-commit"
        git config --global "includeIf.gitdir:$PWD/.path" work
        git config --file ~/work user.email work@example.com"#);
        let seen = scene.work("ls .git/hooks; ! grep -r -e TOKEN -e fsmonitor .git; git remote get-url origin; git config user.email");
        assert_eq!(seen, "https://git.example.com/app.git\nwork@example.com\n");
        scene.sh("test ! -e ../ran; git status; test -e ../ran");
    });
}

#[test]
fn a_git_file_that_points_at_another_repository_is_refused() {
    once(|scene| {
        scene.sh("touch file");
        scene.commit();
        let ran = scene.try_sh("mkdir ../archive; echo \"gitdir: $PWD/.git\" > ../archive/.git; cd ../archive; immure run -- git log");
        assert!(ran.status == 125 && ran.stderr.contains("foreign repository"), "{ran:?}");
    });
}

#[test]
fn a_pattern_that_can_hide_nothing_is_refused() {
    once(|scene| {
        assert!(scene.refused(&["run", "--hide", "*.{csv,tsv}", "--", "true"]).contains("csv"));
    });
}

#[test]
fn a_pattern_may_spell_out_the_way_to_the_checkout() {
    once(|scene| {
        scene
            .sh("mkdir secrets sub; touch secrets/a sub/secrets sub/b; ln -s project/sub ../alias");
        let seen = scene.sh(
            r#"immure run --hide "$PWD/secrets/" --hide "$HOME/alias/b*" -- sh -c 'echo * sub/*'"#,
        );
        assert_eq!(seen, "sub sub/secrets\n");
        scene.try_sh(r#"immure run --hide "$PWD" -- true"#).refused(&["the whole checkout"]);
    });
}

#[test]
fn a_mount_from_the_checkout_that_would_show_what_is_left_out_is_refused() {
    once(|scene| {
        scene.sh("mkdir -p a/deep b open; echo private | tee a/deep/x b/.env; echo given > open/x");
        let run = |flag, path| ["run", "--hide", "a/deep/x", flag, path, "--", "cat", "open/x"];
        assert_eq!(scene.ok(&run("--read", "open")), "given\n");
        for (flag, path, shown) in
            [("--read", "a", "a/deep/x"), ("--scratch", "b", "b/.env"), ("--read", ".git", ".git")]
        {
            assert!(scene.refused(&run(flag, path)).contains(&format!("would show {shown},")));
        }
    });
}

#[test]
fn a_flag_hides_from_the_working_directory_too_and_says_if_it_hides_nothing() {
    once(|scene| {
        scene.sh("mkdir -p 's[1]/d'; cd 's[1]'; touch file d/file kept");
        let run = "immure run --hide ./file --hide d/file --hide typo -- find -type f 2>&1";
        let said = scene.sh(&format!("cd 's[1]'; {run} | grep -e '^[.]' -e 'hides nothing'"));
        assert_eq!(said, "immure: --hide typo hides nothing\n./kept\n");
    });
}

#[test]
fn untracked_files_in_which_tools_keep_secrets_stay_out() {
    once(|scene| {
        let names = ".envrc .dev.vars .npmrc prod.env terraform.tfvars terraform.tfstate credentials.json .kube/config .docker/config.json";
        scene.sh(&format!("mkdir .kube .docker; echo canary | tee {names} plain"));
        assert_eq!(scene.work("grep -rl canary ."), "./plain\n");
    });
}

#[test]
fn a_hidden_path_cannot_be_read_from_any_commit() {
    let add = "mkdir keys; echo canary > keys/old; git add keys";
    for history in [
        format!("{add}; git commit -qm Add; git rm -qr keys; git commit -qm Remove"),
        format!("git switch -qc side; {add}; git commit -qm Add; git switch -q main; git gc -q"),
        format!("{add}; git stash -q"),
        format!(
            "{add}; git commit -qm Add; git reset -q --hard HEAD~; git reflog expire --expire=now --all"
        ),
    ] {
        once(|scene| {
            scene.sh(&format!("for n in 1 2; do git commit -qm $n --allow-empty; done; {history}"));
            let probe = "git cat-file --batch-all-objects --batch | grep -ac canary || true";
            assert_eq!(scene.work_under("hide = ['unrelated']", probe), "1\n", "{history}");
            assert_eq!(scene.work_under("hide = ['keys/old']", probe), "0\n", "{history}");
        });
    }
}

#[test]
fn a_hide_that_matches_nothing_is_reported_whatever_its_source() {
    once(|scene| {
        scene.sh("touch secret");
        scene.write("../.config/immure/config.toml", "filesystem.hide = ['from-config']");
        scene.write("../p.toml", "filesystem.hide = ['$PWD/secret', 'secret']");
        let ran = scene.immure(&["run", "--policy", "../p.toml", "--hide", "flag", "--", "true"]);
        let gaps = scene.json(&["inspect", "--json"])["gaps"].to_string();
        for said in [ran.stderr, gaps] {
            assert_eq!(said.matches("hides nothing").count(), 3, "{said}");
            assert!(said.contains("from-config hides") && said.contains("'$PWD/secret' hides"));
        }
    });
}
