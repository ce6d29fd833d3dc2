//! What `apply` holds back.

use crate::scene::{Scene, each_user, once};

fn held(scene: &Scene, paths: &[&str]) -> Vec<String> {
    let report = scene.json(&[&["apply", "--json", "last"], paths].concat());
    let held = report["held_back"].as_array().unwrap().iter();
    held.map(|held| held["path"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn planted_files_wait_at_any_depth_and_in_any_case_while_the_rest_goes_in() {
    each_user(|scene| {
        scene.sh("mkdir .claude; echo deny > .claude/settings.json; echo old > .envrc");
        scene.commit();
        scene.work("mkdir -p a/b/.VSCode; echo new | tee .envrc a/b/.VSCode/tasks.json a/Immure.toml a/plain .git/hooks/pre-push
            rm -r .claude; git config core.fsmonitor evil; git init -q --template= a/nested");
        let said = scene.immure(&["apply"]).stderr;
        assert!(said.contains("  .envrc: a shell runs it\n"), "{said}");
        assert_eq!(scene.sh("git status -suall; ! grep -r evil .git/config; test ! -e .git/hooks/pre-push; ls -A a"), "?? a/plain\nplain\n");
        let all = [
            ".claude/settings.json",
            ".envrc",
            ".git/config",
            ".git/hooks/pre-push",
            "a/Immure.toml",
            "a/b/.VSCode/tasks.json",
            "a/nested/.git/config",
        ];
        assert_eq!(held(scene, &["."]), all);
        assert_eq!(held(scene, &["a/b"]), ["a/b/.VSCode/tasks.json"]);
        assert_eq!(held(scene, &[".envrc", "a/b/.VSCode", ".git/hooks/pre-push"]), [""; 0]);
        assert_eq!(
            scene.sh("cat .envrc a/b/.VSCode/tasks.json .git/hooks/pre-push"),
            "new\n".repeat(3)
        );
    });
}

#[test]
fn the_git_configuration_once_named_gains_the_workers_settings_and_keeps_the_users() {
    once(|scene| {
        scene.sh("git remote add origin https://me:token@git.example.com/app.git");
        scene.work("git config core.editor 'vi \"x\"'");
        assert_eq!(held(scene, &[".git/config"]), [""; 0]);
        let settings = scene.sh("git config core.editor; git remote get-url --all origin");
        assert_eq!(settings, "vi \"x\"\nhttps://me:token@git.example.com/app.git\n");
    });
}

#[test]
fn paths_that_this_checkout_made_special_wait_too() {
    once(|scene| {
        scene.sh("mkdir -p tools/hooks; touch tools/env tools/check; ln -s tools/env .envrc; ln -s ../../tools/check .git/hooks/pre-push");
        scene.commit();
        scene.sh("git config core.hooksPath tools/hooks; git config include.path ../shared.cfg; echo mine > tls.key");
        scene.work("echo x | tee tools/env tools/check tools/hooks/pre-commit shared.cfg tls.key tools/plain
        mkdir -p bare/refs bare/objects; echo 'ref: refs/heads/x' > bare/HEAD; touch bare/config");
        let expected = [
            "bare/HEAD",
            "bare/config",
            "shared.cfg",
            "tls.key",
            "tools/check",
            "tools/env",
            "tools/hooks/pre-commit",
        ];
        assert_eq!(held(scene, &[]), expected);
        assert_eq!(scene.sh("cat tools/plain tls.key"), "x\nmine\n");
    });
}

#[test]
fn links_go_in_only_if_they_stay_in_the_tree() {
    once(|scene| {
        scene.sh("mkdir dir; touch dir/file; ln -s /mnt data");
        scene.work("ln -s dir/file inside; ln -s ../inside dir/up; ln -s .. out; ln -s data/x through; ln -s .git/hooks hooks; ln -s dir .cargo");
        assert_eq!(held(scene, &[]), [".cargo", "hooks", "out", "through"]);
        assert_eq!(held(scene, &["out"]), [""; 0]);
        assert_eq!(scene.sh("readlink inside dir/up out"), "dir/file\n../inside\n..\n");
    });
}

#[test]
fn a_directory_is_not_swapped_for_a_file_while_something_in_it_waits() {
    once(|scene| {
        scene.sh("mkdir dir; touch dir/.envrc dir/file; git add dir");
        scene.work("rm -r dir; echo now > dir");
        assert_eq!(held(scene, &[]), ["dir", "dir/.envrc", "dir/file"]);
        assert_eq!(held(scene, &["dir", "dir/.envrc"]), [""; 0]);
        assert_eq!(scene.read("dir"), "now\n");
    });
}

#[test]
fn gits_configuration_counts_however_it_spells_a_path_and_whichever_file_holds_it() {
    once(|scene| {
        scene.sh("git config core.hooksPath '~/project/one'; git config include.path '~/project/two.cfg'
            git config extensions.worktreeConfig true; git config --worktree include.path ../shared.cfg
            git config --file shared.cfg core.hooksPath three; git config --global include.path project/four.cfg");
        scene.work("mkdir one three; touch one/pre-commit two.cfg three/pre-commit four.cfg plain");
        assert_eq!(held(scene, &[]), ["four.cfg", "one/pre-commit", "three/pre-commit", "two.cfg"]);
    });
}

#[test]
fn a_git_directory_that_lies_elsewhere_is_not_written_and_the_refusal_says_why() {
    once(|scene| {
        scene.sh("git commit -qm Start --allow-empty; git worktree add -q ../linked");
        let ran = scene.try_sh(
            "cd ../linked; immure run -- git config core.editor vi; immure apply last .git/config",
        );
        ran.exits(125).says(".git/config: .git is a file that leads to a git directory elsewhere");
    });
}

/// Has a worker write each of `scripts` and of `plain`, and expects only the first to be held back.
#[track_caller]
fn holds_only(scene: &Scene, scripts: &str, plain: &str) {
    scene.work(&format!(
        "for f in {scripts} {plain}; do mkdir -p $(dirname $f); echo worker >> $f; done"
    ));
    let mut expected: Vec<_> = scripts.split_whitespace().collect();
    expected.sort_unstable();
    assert_eq!(held(scene, &[]), expected);
    scene.sh(&format!("for f in {plain}; do grep -q worker $f; done"));
}

#[test]
fn scripts_that_gits_configuration_or_a_hook_runs_wait() {
    once(|scene| {
        scene.sh(r#"mkdir t; echo '. t/lib.sh' > t/clean; git config filter.a.clean 't/clean %f'
            git config diff.a.textconv 'python3 -m t.conv'; git config merge.a.driver "sh '$PWD/t/merge' %O"
            git config --global core.pager '"$(git rev-parse --show-toplevel)"/t/pager'
            git config alias.x '!./t/alias'; git config alias.y 'log t/plain'
            printf '# t/comment\ngrep x README.md\n"$(dirname "$0")/../../t/lint.py" src\n' > .git/hooks/pre-commit"#);
        let scripts = "t/clean t/lib.sh t/conv.py t/merge t/pager t/alias t/lint.py";
        holds_only(scene, scripts, "t/plain t/comment README.md src/main.py grep x.py");
    });
}

#[test]
fn scripts_that_the_settings_of_agents_and_editors_run_wait() {
    once(|scene| {
        for (file, text) in [
            (
                ".claude/settings.json",
                r#"{"permissions":{"allow":["Read(t/read.py)"]},"hooks":{"Stop":[{"hooks":[{"command":"\"$CLAUDE_PROJECT_DIR\"/t/stop"}]}]}}"#,
            ),
            (".claude/settings.local.json", r#"{"apiKeyHelper":"t/key"}"#),
            ("sub/.mcp.json", r#"{"mcpServers":{"a":{"command":"node","args":["server"]}}}"#),
            (
                ".vscode/tasks.json",
                "\u{feff}{ // Saved by an editor\r\n\"tasks\": [{\"command\": \"${workspaceFolder}/t/task\", \"label\": \"t/label\"},],}",
            ),
            (".vscode/launch.json", r#"{"configurations":[{"args":["t/debugged.py"]}]}"#),
            (".github/hooks/a.json", r#"{"hooks":{"preToolUse":[{"bash":"./t/copilot.sh"}]}}"#),
            (".codex/config.toml", "notify = ['python3', 't/notify.py']"),
            (".cursor/hooks.json", r#"{"hooks": {"stop": [{"command": "t/broken"#),
            (
                ".pre-commit-config.yaml",
                "repos:\n- hooks:\n  - entry: >\n      t/entry\n    files: t/files.py\n",
            ),
            (".envrc", "source t/env"),
            ("../.gemini/settings.json", r#"{"mcpServers":{"a":{"command":"t/user"}}}"#),
        ] {
            scene.write(file, text);
        }
        let scripts = "t/stop t/key sub/server.js t/task t/copilot.sh t/notify.py t/broken t/entry t/env t/user";
        holds_only(scene, scripts, "t/read.py t/label t/debugged.py t/files.py");
    });
}

#[test]
fn a_link_that_would_redirect_such_a_script_waits_too() {
    once(|scene| {
        scene.sh("git config filter.a.clean tools/clean");
        scene.work("mkdir other; touch other/clean; ln -s other tools");
        assert_eq!(held(scene, &[]), ["tools"]);
    });
}
