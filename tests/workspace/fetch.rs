//! `fetch`, commits on other branches, and signing.

use crate::scene::{each_user, once};
use crate::support::{Who, across};

const REFS: &str = "git for-each-ref --format='%(refname:lstrip=3) %(subject)' refs/remotes/immure";

#[test]
fn fetch_brings_branches_and_tags_while_the_worker_runs_and_again_later() {
    each_user(|scene| {
        scene
            .sh("echo a >a; git add -A; git commit -qm Start; immure run -d --name w -- sleep 600");
        scene.immure(&["fetch", "w"]).exits(0).says("no branch or tag");
        scene.sh("immure exec w -- sh -ec 'git switch -qc side; touch .envrc; git add -A; git commit -qm Side; git tag -am Tag v1
            git switch -q main; echo b >a; git commit -qam Main'");
        scene.immure(&["fetch", "w"]).exits(0).says(".envrc");
        assert_eq!(scene.sh(REFS), "w/main Main\nw/side Side\nw/tags/v1 Tag\n");
        scene.sh("immure exec w -- sh -ec 'echo c >a; git commit -qam More'; immure stop w");
        scene.immure(&["rm", "w"]).refused(&["not applied"]);
        assert_eq!(scene.sh("immure fetch w | awk '{ print $2 }'"), "moved\nsame\nsame\n");
        scene.sh("immure rm w; git fsck --strict; test -z \"$(git status --short)\"");

        // Another attempt of that name must not take the first one's refs.
        scene.sh("immure run --name w -- git commit -q --allow-empty -m Other; immure fetch w");
        let refs = scene.sh(REFS);
        assert!(refs.contains("w/main More") && refs.contains("/main Other"), "{refs}");
    });
}

#[test]
fn fetch_checks_objects_and_replays_on_a_hidden_history() {
    once(|scene| {
        scene.sh("echo a >a; echo s >secret; git add -A; git commit -qm Start");
        scene.work("tree=$(printf '100644 blob %s\\t.git\\n' $(git rev-parse HEAD:a) | git mktree); git branch bad $(git commit-tree -m Bad $tree)");
        assert!(scene.refused(&["fetch"]).contains("refused"));
        assert_eq!(scene.sh(REFS), "");
        scene.sh("immure run --name w --hide secret -- sh -ec 'for b in x y; do git switch -qc $b main; echo $b >a; git commit -qam $b; done'; immure fetch w");
        assert_eq!(scene.sh("git show immure/w/x:a immure/w/y:a immure/w/y:secret; git log -1 --format=%s immure/w/y^"), "x\ny\ns\nStart\n");
    });
}

#[test]
fn branch_finds_commits_that_were_left_on_another_branch() {
    once(|scene| {
        scene.sh("git commit -q --allow-empty -m Start");
        let on = |branch: &str| {
            format!(
                "git switch -qc {branch}; git commit -q --allow-empty -m {branch}; git switch -q main;"
            )
        };
        scene.work(&on("only"));
        assert_eq!(scene.sh("immure apply --branch any >&2; git log -1 --format=%s any"), "only\n");
        scene.work(&(on("one") + &on("two")));
        scene.immure(&["apply", "--branch", "other"]).refused(&["one, two", "immure fetch"]);
        assert_eq!(scene.sh("immure apply --branch two >&2; git log -1 --format=%s two"), "two\n");
    });
}

#[test]
fn commits_are_signed_on_the_host_and_a_signer_is_told_if_they_are_not() {
    // ssh-keygen needs a user with a passwd entry.
    let who = if crate::support::is_root() { Who::Root } else { Who::User };
    across(&[who], &["crun"], |world| {
        world.unconfined("ssh-keygen -qt ed25519 -N '' -f ~/key; echo \"user@example.com $(cat ~/key.pub)\" >~/signers
            for setting in 'gpg.format ssh' \"user.signingKey $HOME/key\" 'commit.gpgSign true' \"gpg.ssh.allowedSignersFile $HOME/signers\"
            do git config --global $setting; done").ok();
        let work = "git switch -qc side; git commit -q --allow-empty -m Side --author 'Other <o@example.com>' --date '1000000000 +0200'
            git switch -q main; echo b >b; git add b; git commit -qm Main; git merge -q -m Merge side";
        world.sh(&[], work).ok();
        world.cli("apply --branch plain").exits(0).says("--sign");
        world.cli("apply --branch signed --sign").exits(0);
        let log = |branch: &str, format: &str| {
            world.unconfined(&format!("git log --format='{format}' main..{branch} | sort")).ok()
        };
        assert_eq!([log("plain", "%G?"), log("signed", "%G?")], ["N\nN\nN", "G\nG\nG"]);
        assert_eq!(log("signed", "%s %an %aI %T"), log("plain", "%s %an %aI %T"));
        world.unconfined("git rev-parse --verify signed^2; rm ~/key").ok();
        world.cli("apply --branch failed --sign").refused(&["could not sign"]);
        world.unconfined("git rev-parse --verify failed").exits(128);
    });
}
