//! One hostile tree, through every command that handles it on the host.

use crate::scene::{Scene, each_user, once};

const TRAPS: &str = include_str!("hostile.sh");

/// Fails if the command needs more than 512 MiB. The scene bounds its time.
fn bounded(scene: &Scene, args: &str) -> crate::support::Ran {
    let ran = scene.try_sh(&format!("ulimit -S -d 524288; immure {args}"));
    // No patch can hold this tree whole.
    let is_patch = args.starts_with("diff >") || args.starts_with("export");
    assert_eq!(ran.status, i32::from(is_patch), "immure {args}: {ran:?}");
    ran
}

fn is_inert(text: &str) -> bool {
    !text.contains(['\x1b', '\x07', '\u{202e}', '\u{fffd}'])
}

#[test]
fn a_hostile_tree_passes_every_command_with_no_canary_touched_and_nothing_run() {
    each_user(|scene| {
        scene.sh("mkdir swapped kept ../outside; echo old | tee swapped/canary kept/file; echo CANARY > ../outside/canary");
        scene.commit();
        let outside = scene.sh("cd ../outside; printf %s \"$PWD\"");
        let canary = || scene.sh("cd ../outside; stat -c '%n %a %h %y %z' . *; cat canary");
        let (before, git_before) = (canary(), scene.sh("cat .git/config; ls .git/hooks"));
        scene.ok(&["run", "--", "sh", "-c", TRAPS, "sh", &outside]);

        let patch = bounded(scene, "diff > ../patch");
        assert!(is_inert(&patch.stderr), "{patch:?}");
        assert_eq!(scene.try_sh("grep -a CANARY ../patch").status, 1);
        scene.sh("git apply --check ../patch");
        for args in ["diff --stat", "diff --json", "apply --dry-run", "apply --branch traps"] {
            let ran = bounded(scene, args);
            assert!(is_inert(&ran.stdout) && is_inert(&ran.stderr), "{args}: {ran:?}");
        }
        bounded(scene, "export --output ../bundle");
        assert_eq!(scene.work_resumed("cat honest.txt; test -L swapped"), "honest\n");

        let applied = bounded(scene, "apply");
        assert!(is_inert(&applied.stdout) && is_inert(&applied.stderr), "{applied:?}");
        assert_eq!(
            scene.sh("cat honest.txt locked/inner/file swapped/canary kept/file"),
            "honest\nfound\nold\nold\n"
        );
        assert_eq!(
            scene.sh("stat -c %h hard; ls ./-rf ./--help \"$(printf '\\377\\376')\" | wc -l"),
            "1\n3\n"
        );
        let odd = "find . -path ./.git -prune -o \\( -type l -o -type p -o -perm /6000 -o -size +1G -o -name deep \\) -print";
        assert_eq!(scene.sh(odd), "./here\n");

        bounded(scene, "apply last sparse setuid fifo");
        assert_eq!(
            scene.sh("stat -c '%s %b' sparse; stat -c %A setuid fifo"),
            "1099511627776 0\n-rwxr-xr-x\nprw-r--r--\n"
        );
        bounded(scene, "apply --undo");
        bounded(scene, "apply --undo");
        assert_eq!(scene.sh("git status --porcelain --ignored"), "");
        bounded(scene, "rm --force last");
        assert_eq!(scene.sh("find \"$IMMURE_HOME\" -name workspace"), "");

        assert_eq!(canary(), before);
        assert_eq!(scene.sh("cat .git/config; ls .git/hooks"), git_before);
    });
}

#[test]
fn the_traps_do_spring_on_a_host_that_runs_git_in_that_tree() {
    once(|scene| {
        scene.sh("mkdir swapped kept ../outside; touch swapped/canary kept/file ../outside/canary");
        scene.commit();
        scene.write("../traps", TRAPS);
        scene.sh(
            "sh ../traps \"${PWD%/*}/outside\"; rm .git/index .git/shallow .git/refs/heads/stall",
        );
        scene.try_sh("git status; chmod -R u+rwx locked; rm -rf deep");
        assert_eq!(scene.sh("ls ../outside"), "canary\nran\n");
    });
}

#[test]
fn resume_mounts_nothing_through_a_link_that_took_the_place_of_a_caches_parent() {
    each_user(|scene| {
        scene.sh("mkdir -p web/node_modules ../outside/node_modules; echo node_modules > .gitignore; touch web/app web/node_modules/dep");
        scene.commit();
        scene.work("mv web moved; ln -s /tmp web");
        assert_eq!(
            scene.work_resumed("readlink web; grep -c node_modules /proc/self/mountinfo || true"),
            "/tmp\n0\n"
        );
    });
}

#[test]
fn apply_writes_nothing_through_a_link_in_the_checkout() {
    once(|scene| {
        scene.sh("mkdir dir ../outside; echo old | tee dir/edited dir/deleted file; cp dir/* file ../outside");
        scene.commit();
        scene.work("echo new | tee dir/edited dir/added file; rm dir/deleted");
        scene.sh("rm -r dir file; ln -s ../outside dir; ln -s ../outside/file file");
        assert!(scene.refused(&["apply"]).contains("dir/added: dir is a link in the checkout"));
        assert_eq!(scene.immure(&["apply", "--conflict-markers"]).status, 1);
        assert_eq!(scene.sh("cd ../outside; grep . *"), "deleted:old\nedited:old\nfile:old\n");
    });
}
