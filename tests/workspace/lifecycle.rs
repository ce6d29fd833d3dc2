//! A workspace across `resume`, `export`, `rm` and `gc`.

use crate::scene::{each_user, once};

#[test]
fn resume_goes_on_with_the_same_tree_commits_caches_and_home() {
    each_user(|scene| {
        scene.sh("mkdir target; echo target > .gitignore; seq 9 > file");
        scene.commit();
        scene.work("echo talk > ~/history; echo built > target/out; sed -i s/1/first/ file; git commit -qam First");
        let first = scene.json(&["inspect", "--json"])["id"].as_str().unwrap().to_owned();
        scene.sh("immure apply; sed -i s/9/user/ file");
        let seen = scene.work_resumed(
            "cat ~/history target/out; git log --format=%s -1; sed -i s/first/second/ file",
        );
        assert_eq!(seen, "talk\nbuilt\nFirst\n");
        assert_eq!(scene.sh("immure diff | grep '^[-+][a-z0-9]'"), "-1\n+second\n");
        assert_eq!(scene.sh("immure apply; grep '[a-z]' file"), "merged    file\nsecond\nuser\n");
        assert!(scene.refused(&["diff", &first]).contains("was resumed"));
    });
}

#[test]
fn an_attempt_that_changed_nothing_keeps_only_its_record_and_logs() {
    each_user(|scene| {
        scene.sh("head -c 4000000 /dev/urandom > large");
        scene.commit();
        scene.work("git status >&2; touch large; echo said");
        assert_eq!(scene.sh("find \"$IMMURE_HOME/workspaces\" \"$IMMURE_HOME/homes\" -mindepth 1; immure logs last 2>/dev/null"), "said\n");
        assert_eq!(scene.sh("immure diff; immure apply"), "");
        scene.work("cp large new");
        let listed = scene.ok(&["ps", "--all"]);
        assert!(listed.contains(" KiB") && listed.contains(" MiB"), "{listed}");
    });
}

#[test]
fn rm_and_gc_keep_work_until_all_of_it_is_taken() {
    once(|scene| {
        scene.sh("touch file");
        scene.commit();
        let is_kept = || {
            scene.ok(&["gc"]);
            scene.refused(&["rm", "last"]).contains("not applied")
        };
        scene.work("touch one two .envrc");
        for paths in [&["one"][..], &[], &[".envrc"]] {
            assert!(is_kept(), "before {paths:?}");
            scene.ok(&[&["apply", "last"], paths].concat());
        }
        scene.ok(&["apply", "--undo"]);
        assert!(is_kept());
        scene.sh("immure apply last .envrc; immure rm last");

        scene.work("echo x > file; git commit -qam Work");
        assert!(is_kept());
        scene.sh("immure apply --branch work; immure rm last");

        scene.work("echo y > file; git stash -q");
        scene.ok(&["apply"]);
        assert!(is_kept(), "the tree is as it was, but the stash is work");
        scene.ok(&["gc", "--force"]);
        assert_eq!(scene.sh("ls \"$IMMURE_HOME/attempts\""), "");
    });
}

#[test]
fn the_export_bundle_holds_the_patch() {
    once(|scene| {
        scene.work("echo new > file");
        scene.sh("immure export last --output ../bundle; tar -xOf ../bundle --wildcards '*.patch' | git apply");
        assert_eq!(scene.read("file"), "new\n");
    });
}

#[test]
fn rm_and_gc_keep_a_hook_and_the_commits_of_a_repository_that_the_worker_made() {
    once(|scene| {
        let is_kept_after = |work: &str| {
            scene.work(&format!("mktemp -p .; {work}"));
            scene.sh("immure apply; immure gc");
            let kept = !scene.sh("ls \"$IMMURE_HOME/attempts\"").is_empty();
            if kept {
                assert!(scene.refused(&["rm", "last"]).contains("not applied"));
                scene.ok(&["rm", "--force", "last"]);
            }
            kept
        };
        let commit = "git -c user.name=A -c user.email=a@example.com commit -qm A --allow-empty";
        assert!(!is_kept_after("git config core.editor vi; git init -q unused"));
        assert!(is_kept_after("touch .git/hooks/pre-push"));
        assert!(is_kept_after(&format!("git init -q new; cd new; {commit}")));
        scene.sh("rm -rf .git");
        assert!(is_kept_after(&format!("git init -q; {commit}")));
    });
}

#[test]
fn resume_refuses_to_change_what_a_kept_copy_holds() {
    once(|scene| {
        scene.sh("touch secret; printf 'filesystem = { hide = [\"a\", \"b\"], history = false }' > ../flat.toml");
        scene.ok(&["run", "--hide", "a", "--hide", "b", "--", "touch", "work"]);
        for (flag, value, key) in [
            ("--hide", "secret", "`hide`"),
            ("--include", "dist", "`include`"),
            ("--policy", "../flat.toml", "`history`"),
        ] {
            scene.immure(&["resume", flag, value, "--", "true"]).refused(&[key]);
        }
        assert_eq!(scene.ok(&["resume", "--hide", "a", "--", "ls"]), "secret\nwork\n");

        scene.work("true");
        assert_eq!(scene.ok(&["resume", "--hide", "secret", "--", "ls"]), "");
    });
}

#[test]
fn resume_says_when_the_policy_that_it_keeps_is_no_longer_the_files() {
    once(|scene| {
        let is_noted = || scene.immure(&["resume", "--", "true"]).stderr.contains("has changed");
        scene.sh("touch immure.toml; immure trust; immure run -- true");
        assert!(!is_noted());
        scene.sh("echo 'filesystem.hide = [\"x\"]' > immure.toml; immure trust");
        assert!(is_noted());
    });
}
