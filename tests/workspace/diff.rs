//! `immure diff`

use crate::scene::{each_user, once};

#[test]
fn git_applies_the_piped_patch_binary_files_included() {
    each_user(|scene| {
        scene.sh("mkdir dir; seq 20 > text; head -c 3000 /dev/urandom > binary; echo x | tee tool gone file dir/in 'a b'");
        scene.commit();
        let picture = "find . -path ./.git -prune -o -type f -exec cksum {} + -o -type l -printf '%p %l\\n' | sort; stat -c %a tool";
        let theirs = scene.work(&format!(
            "sed -i s/^7/seven/ text; head -c 99 /dev/urandom >> binary; printf '\\0' > new.bin; chmod +x tool
            rm -r gone file dir; mkdir file; printf end > file/in; ln -s text dir; touch empty; echo y > 'a b'; {picture}"
        ));
        scene.sh("immure diff | git apply");
        assert_eq!(scene.sh(picture), theirs);
    });
}

#[test]
fn the_patch_is_against_the_start_whatever_the_user_did_since() {
    once(|scene| {
        scene.sh("echo start > clean; echo old > dirty");
        scene.commit();
        scene.sh("echo start | tee dirty untracked");
        scene.work("echo worker | tee clean dirty untracked");
        scene.sh("echo user | tee clean dirty; rm untracked; git commit -qam later; git gc -q");
        assert_eq!(scene.sh("immure diff | grep '^[-+][a-z]'"), "-start\n+worker\n".repeat(3));
    });
}

#[test]
fn an_edit_that_keeps_size_and_mtime_is_seen_and_a_mere_touch_is_not() {
    once(|scene| {
        scene.sh("echo aaa | tee edited touched rewritten");
        scene.commit();
        scene.work("cp -p edited /tmp/was; echo bbb > edited; touch -r /tmp/was edited; touch touched; rm rewritten; echo aaa > rewritten");
        assert_eq!(scene.changes(), ["modified edited"]);
    });
}

#[test]
fn what_was_ignored_is_counted_and_the_workers_own_rules_hide_nothing() {
    once(|scene| {
        scene.sh("printf '*.log\\nbuild/\\n' > .gitignore");
        scene.commit();
        scene.work("mkdir build sub; touch a.log build/x build/y sub/z sneaky; echo sneaky | tee .gitignore .git/info/exclude; echo '*' > sub/.gitignore");
        assert_eq!(
            scene.changes(),
            ["modified .gitignore", "added sneaky", "added sub/.gitignore", "added sub/z"]
        );
        assert!(scene.immure(&["diff"]).stderr.contains("left out 2 ignored paths"));
        scene.ok(&["apply", "last", "build/x"]);
        scene.ok(&["apply"]);
        assert_eq!(scene.sh("ls build"), "x\n");
    });
}

#[test]
fn stat_json_and_paths_narrow_the_view() {
    once(|scene| {
        scene.sh("mkdir src; seq 3 > src/a; echo x > top");
        scene.commit();
        scene.work("seq 2 5 > src/a; rm top; touch ./-n \"$(printf 'z\\377')\"");
        let stat = scene.ok(&["diff", "--stat", "last", "src", "top"]);
        assert_eq!(
            stat,
            " src/a | 3 ++-\n top   | 1 -\n 2 files changed, 2 insertions(+), 2 deletions(-)\n"
        );
        assert_eq!(scene.sh("cd src; immure diff a | grep ^diff"), "diff --git a/src/a b/src/a\n");
        assert!(scene.ok(&["diff", "--", "-n"]).starts_with("diff --git a/-n b/-n\n"));
        let json = scene.json(&["diff", "--json"]);
        assert_eq!(
            (&json["changes"][1]["insertions"], &json["changes"][3]["path_hex"]),
            (&2.into(), &"7aff".into())
        );
        assert!(
            scene.refused(&["diff", "last", "../elsewhere"]).contains("not a path in the checkout")
        );
        assert!(scene.refused(&["diff", "nonesuch"]).contains("no attempt"));
    });
}

#[test]
fn a_file_is_never_taken_for_the_start_of_an_id() {
    once(|scene| {
        scene.work("echo x | tee 0 1 2 3 4 5 6 7 8 9 a b c d e f");
        let id = scene.json(&["inspect", "--json"])["id"].as_str().unwrap().to_owned();
        let (digit, prefix) = (&id[..1], &id[..4]);
        assert!(scene.refused(&["apply", digit]).contains(&format!("write ./{digit}")));
        assert_eq!(scene.sh(&format!("immure diff {prefix} | grep -c ^diff")), "16\n");

        scene.sh(&format!("echo x | tee {digit} {prefix}"));
        assert_eq!(scene.sh(&format!("immure diff {digit} | grep -c ^diff")), "1\n");
        assert_eq!(scene.ok(&["diff", prefix]), "");
    });
}

#[test]
fn on_a_terminal_the_patch_is_coloured_paged_and_inert() {
    once(|scene| {
        scene.work("printf 'a\\033[2Jb\\r\\n' > file; echo x > .envrc");
        scene.sh("TERM=xterm PAGER='cat > ../paged' script -qec 'immure diff' /dev/null");
        let paged = scene.read("../paged");
        assert!(
            paged.contains("\x1b[32m+a\\x1b[2Jb\\r\x1b[m\n") && paged.contains("held back: .envrc"),
            "{paged:?}"
        );
        let plain = scene.sh("NO_COLOR=1 script -qec 'immure diff --no-pager' /dev/null");
        assert!(plain.contains("+a\\x1b[2Jb") && !plain.contains('\x1b'), "{plain:?}");
    });
}

#[test]
fn a_live_attempt_can_be_read_but_not_applied() {
    each_user(|scene| {
        scene.ok(&["run", "--detach", "--", "sleep", "600"]);
        scene.ok(&["exec", "last", "--", "touch", "made"]);
        assert_eq!(scene.changes(), ["added made"]);
        assert!(scene.refused(&["apply"]).contains("not settled"));
        scene.ok(&["stop", "last"]);
        scene.sh("test ! -e made; immure apply; test -e made");
    });
}
