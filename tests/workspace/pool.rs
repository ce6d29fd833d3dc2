//! Trees are real directories, recycled from run to run, and a kept attempt costs what it changed.

use crate::scene::{Scene, each_user, once};
use crate::support::{Who, across};

/// Prints every entry with its kind, mode, link count, extended attributes and content.
const FULL_PICTURE: &str = r#"python3 -c '
import os
for top, dirs, files in os.walk("."):
    dirs[:] = sorted(set(dirs) - {".git"})
    for path in [top] + [os.path.join(top, name) for name in sorted(files)]:
        stat = os.lstat(path)
        text = open(path).read() if os.path.isfile(path) else ""
        print(path, oct(stat.st_mode), stat.st_nlink, os.listxattr(path, follow_symlinks=False), repr(text))
'"#;

fn project(scene: &Scene) {
    scene.sh("mkdir -p src/deep docs node_modules/p/lib; echo node_modules >.gitignore
        for file in src/a src/b src/deep/c docs/d docs/e secret node_modules/p/lib/f node_modules/p/g; do echo $file >$file; done
        ln -s lib/f node_modules/p/link; ln -s src/a link; git add -A; git commit -qm Start; sleep 0.1");
}

fn inodes(scene: &Scene) -> String {
    scene.work("stat -c '%i %w' src/a src/deep/c node_modules/p/lib/f node_modules/p/link")
}

#[test]
fn a_second_run_reuses_the_files_and_sees_the_users_edits() {
    each_user(|scene| {
        project(scene);
        let first = inodes(scene);
        scene.work("echo worker >src/b; echo worker >node_modules/p/g");
        scene.sh("echo user >docs/d; rm docs/e; mkdir docs/e; echo new >docs/e/f; chmod +x secret");
        assert_eq!(inodes(scene), first);
        assert_eq!(scene.work(FULL_PICTURE), scene.sh(FULL_PICTURE));
        assert_eq!(scene.work("git status --short"), scene.sh("git status --short"));
    });
}

#[test]
fn nothing_of_a_hostile_worker_reaches_the_next() {
    let vandal = r#"
        python3 - <<'P'
import mmap, os
for path in [".", "src", "src/deep/c", "node_modules/p/lib"]: os.setxattr(path, "user.note", b"hello")
was = os.stat("src/a")
with open("src/a", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[0]; mapped[0] = 88
os.utime("src/a", ns=(was.st_atime_ns, was.st_mtime_ns))
P
        chmod 777 src/b; chmod 3777 src/deep; ln node_modules/p/g twin; mkdir -p node_modules/p/lib/x/y; mkfifo src/fifo
        mv docs moved; ln -s /etc docs; chmod 0 moved; ln -sfn /etc/passwd node_modules/p/link"#;
    each_user(|scene| {
        project(scene);
        let clean = scene.sh(FULL_PICTURE);
        for flag in ["--rm", "--quiet"] {
            let left =
                scene.ok(&["run", flag, "--", "sh", "-ec", &format!("{vandal}; {FULL_PICTURE}")]);
            assert!(left.contains("user.note") && left.contains("Xrc/a"), "{left}");
            assert_eq!(
                scene.sh(
                    "ls \"$IMMURE_HOME/pool\" | wc -l; grep -rl Xrc \"$IMMURE_HOME/pool\" || :"
                ),
                "1\n"
            );
            assert_eq!(scene.work(FULL_PICTURE), clean);
        }
        let flags = ["run", "--hide", "secret", "--hide", "deep", "--caches", "none", "--"];
        assert_eq!(
            scene.ok(&[&flags[..], &["ls", ".", "src"]].concat()),
            ".:\ndocs\nlink\nsrc\n\nsrc:\na\nb\n"
        );
    });
}

#[test]
fn a_tree_whose_names_or_index_were_changed_in_the_pool_is_dropped() {
    once(|scene| {
        project(scene);
        let clean = scene.work(FULL_PICTURE);
        for damage in
            ["rm tree/src/a", "touch tree/src/deep/new", "rm -r tree/docs", "echo x >index"]
        {
            scene.sh(&format!("cd \"$IMMURE_HOME\"/pool/*; {damage}"));
            assert_eq!(scene.work(FULL_PICTURE), clean, "{damage}");
        }
    });
}

#[test]
fn resume_and_fork_rebuild_the_tree_whatever_became_of_the_checkout_and_the_pool() {
    each_user(|scene| {
        project(scene);
        scene.sh("head -c 3000000 /dev/zero | tr '\\0' x >node_modules/large");
        let script = format!(
            "echo worker >src/b; rm docs/e; echo built >node_modules/p/new; {FULL_PICTURE}"
        );
        let left = scene.ok(&["run", "--name", "w", "--", "sh", "-ec", &script]);
        assert_eq!(scene.sh("cd \"$IMMURE_HOME\"/workspaces/*/tree; ls src"), "b\n");
        scene.ok(&["run", "--rm", "--", "sh", "-c", "echo ruined | tee src/a node_modules/p/g"]);
        scene.sh("rm -r src docs node_modules; immure gc; rm -rf \"$IMMURE_HOME/pool\" \"$IMMURE_HOME/contents\"");
        for verb in ["fork", "resume", "resume"] {
            assert_eq!(scene.ok(&[verb, "w", "--", "sh", "-ec", FULL_PICTURE]), left, "{verb}");
            assert_eq!(scene.changes(), ["deleted docs/e", "modified src/b"]);
        }
    });
}

#[test]
fn kept_attempts_share_one_copy_of_each_content_which_goes_with_the_last() {
    once(|scene| {
        scene.sh(
            "for n in $(seq 40); do head -c 100000 /dev/urandom >$n; done; cp 1 twin; sleep 0.1",
        );
        (1..=5).for_each(|n| drop(scene.work(&format!("echo changed >{n}"))));
        let kib = |what: &str| -> u64 {
            scene
                .sh(&format!("cd \"$IMMURE_HOME\"; du -sck {what} | sed -n '$s/\\t.*//p'"))
                .trim()
                .parse()
                .unwrap()
        };
        assert!(
            (3900..4600).contains(&kib("workspaces contents")),
            "{}",
            kib("workspaces contents")
        );
        scene.ok(&["gc", "--force"]);
        assert_eq!(scene.sh("cd \"$IMMURE_HOME\"; find pool contents workspaces -mindepth 1"), "");
    });
}

#[test]
fn the_pool_is_bounded_shown_and_trimmed() {
    once(|scene| {
        project(scene);
        scene.sh("for n in 1 2 3 4 5 6; do immure run -d --name w$n -- sleep 600; done; immure stop w1 w2 w3 w4 w5 w6");
        scene.immure(&["ps", "--all"]).exits(0).says("the pool holds 4 trees");
        assert_eq!(scene.json(&["gc", "--dry-run", "--json"])["pool_trees"], 3);
        assert!(scene.ok(&["gc"]).contains("3 trees of the pool"));
        scene.immure(&["ps", "--all"]).says("the pool holds 1 tree ");
    });
}

#[test]
fn a_cache_is_an_ordinary_directory_that_the_host_does_not_show_through() {
    across(&[Who::User], &["crun", "podman", "bwrap", "gvisor", "landlock", "direct"], |world| {
        world
            .unconfined(
                "echo node_modules >.gitignore; mkdir -p node_modules/p; echo 1 >node_modules/p/a",
            )
            .ok();
        let id = world.detach(&[], "exec sleep 600");
        world.unconfined("rm -r node_modules/*").ok();
        let script = "python3 -c 'import os; os.rename(\"node_modules/p\", \"node_modules/q\")' && cat node_modules/q/a && rm -r node_modules";
        assert_eq!(world.exec(&id, script).ok(), "1");
    });
}

#[test]
fn a_cache_that_is_too_large_is_an_overlay_and_the_run_says_so() {
    once(|scene| {
        scene.sh("echo target >.gitignore; mkdir target; truncate -s 2G target/large");
        let kind = |flags: &[&str]| {
            scene.immure(&[&["run"], flags, &["--", "stat", "-fc", "%T", "target"]].concat())
        };
        assert_ne!(kind(&[]).ok(), "overlayfs");
        assert_eq!(kind(&["--caches", "overlay"]).ok(), "overlayfs");
        scene.sh("echo >target/more");
        assert_eq!(kind(&[]).says("too large to copy").says("--caches copy").ok(), "overlayfs");
        assert_ne!(kind(&["--caches", "copy"]).ok(), "overlayfs");
    });
}

#[test]
fn unchanged_files_that_left_the_tree_still_decide_what_is_held_back() {
    once(|scene| {
        scene.sh("mkdir -p bare/refs sub/.vscode; touch bare/HEAD bare/refs/x bare/config sub/go.sh
            echo '{\"tasks\": [{\"command\": \"./go.sh\"}]}' >sub/.vscode/tasks.json; git add -A; git commit -qm Start");
        scene.work("echo x >bare/config; echo x >sub/go.sh");
        assert_eq!(scene.json(&["apply", "--json"])["held_back"].as_array().unwrap().len(), 2);
    });
}

#[test]
fn without_its_index_a_shrunk_workspace_is_refused_and_deletes_nothing() {
    once(|scene| {
        project(scene);
        scene.work("echo worker >src/b");
        scene.sh("echo x >>\"$(echo \"$IMMURE_HOME\"/workspaces/*/index)\"");
        assert_eq!(scene.changes(), ["modified src/b"]);
        scene.sh("rm \"$IMMURE_HOME\"/workspaces/*/index.backup");
        scene.immure(&["apply"]).refused(&["damaged or missing"]);
        assert_eq!(scene.sh("git status --short"), "");
    });
}
