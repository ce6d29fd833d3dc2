//! `immure apply`, and its undo.

use crate::scene::{PICTURE, as_users, each_user, once};
use crate::support::Who;

#[test]
fn every_kind_of_change_arrives_and_undo_takes_it_back() {
    each_user(|scene| {
        scene.sh("mkdir -p dir/sub remade; echo x | tee edited gone tool file dir/sub/in remade/old; ln -s edited link; chmod 640 edited");
        scene.commit();
        let before = scene.sh(PICTURE);
        let theirs = scene.work(&format!(
            "echo y > edited; chmod +x tool; ln -sf tool link; rm -r gone file dir remade
            mkdir -p file empty remade new/deep; touch dir file/in remade/new new/deep/file; {PICTURE}"
        ));
        let planned = scene.ok(&["apply", "--dry-run"]);
        assert_eq!(scene.sh(PICTURE), before);
        assert_eq!(scene.ok(&["apply"]), planned);
        assert_eq!(scene.sh(PICTURE), theirs);
        assert_eq!(scene.sh("git diff --cached --name-only"), "");
        assert_eq!(scene.ok(&["apply"]), "");
        scene.ok(&["apply", "--undo"]);
        assert_eq!(scene.sh(PICTURE), before);
        assert!(
            scene
                .refused(&["apply", "--undo"])
                .contains("nothing of this attempt has been applied")
        );
    });
}

#[test]
fn named_paths_go_in_alone_and_the_rest_can_follow() {
    once(|scene| {
        scene.work("mkdir -p a/b; touch a/b/one a/two three");
        scene.sh("immure apply last a/b");
        assert_eq!(scene.sh("git status -suall"), "?? a/b/one\n");
        assert!(scene.refused(&["apply", "last", "thre"]).contains("changed nothing at thre"));
        assert_eq!(scene.ok(&["apply"]), "added     a/two\nadded     three\n");
    });
}

#[test]
fn edits_that_the_user_made_meanwhile_are_merged() {
    each_user(|scene| {
        scene.sh("seq 9 | tee clean same mode");
        scene.commit();
        scene.sh("seq 9 > untracked");
        scene.work("sed -i s/1/one/ clean untracked same; chmod +x mode");
        scene.sh("sed -i s/9/nine/ clean untracked mode; sed -i s/1/one/ same");
        assert_eq!(scene.ok(&["apply"]), "merged    clean\nmerged    mode\nmerged    untracked\n");
        assert_eq!(
            scene.sh("test -x mode; grep -c '[a-z]' clean untracked mode same"),
            "clean:2\nuntracked:2\nmode:1\nsame:1\n"
        );
    });
}

#[test]
fn a_conflict_changes_nothing_names_the_files_and_offers_markers() {
    once(|scene| {
        scene.sh("echo base | tee text deleted; printf '\\0' > binary");
        scene.commit();
        scene.work("echo worker | tee text innocent; rm deleted; echo w >> binary");
        scene.sh("echo user | tee text deleted; echo u >> binary");
        let before = scene.sh(PICTURE);
        let said = scene.refused(&["apply"]);
        for part in ["  text: ", "  deleted: ", "  binary: ", "--conflict-markers"] {
            assert!(said.contains(part), "{said}");
        }
        assert_eq!(scene.immure(&["apply", "--dry-run"]).status, 125);
        assert_eq!(scene.sh(PICTURE), before);

        let marked = scene.immure(&["apply", "--conflict-markers", "--json"]);
        let report: serde_json::Value = serde_json::from_str(&marked.exits(1).stdout).unwrap();
        assert_eq!(report["conflicts"].as_array().unwrap().len(), 3);
        assert_eq!(
            scene.read("text"),
            "<<<<<<< ours\nuser\n||||||| original\nbase\n=======\nworker\n>>>>>>> theirs\n"
        );
        assert_eq!(scene.sh("cat innocent deleted"), "worker\nuser\n");
        scene.ok(&["apply", "--undo"]);
        assert_eq!(scene.sh(PICTURE), before);
    });
}

#[test]
fn a_deleted_directory_keeps_the_files_that_the_worker_never_saw() {
    once(|scene| {
        scene.sh("mkdir gone swapped; echo '*.log' > .gitignore; touch gone/a gone/.env gone/x.log swapped/a swapped/x.log");
        scene.work("rm -r gone swapped; touch swapped");
        assert!(
            scene.refused(&["apply"]).contains("swapped: it is a directory with files of yours")
        );
        scene.ok(&["apply", "last", "gone"]);
        assert_eq!(scene.sh("ls -A gone"), ".env\nx.log\n");
    });
}

#[test]
fn undo_refuses_to_lose_a_later_edit() {
    once(|scene| {
        scene.work("echo worker | tee a b");
        scene.sh("immure apply; echo later >> b");
        assert!(scene.refused(&["apply", "--undo"]).contains("changed since the apply: b"));
        assert_eq!(scene.sh("cat a b"), "worker\nworker\nlater\n");
    });
}

#[test]
fn ten_attempts_do_not_see_each_other_and_apply_one_after_another() {
    each_user(|scene| {
        scene.sh("seq 0 99 > shared");
        scene.commit();
        scene.sh("for n in $(seq 0 9); do immure run --detach --name n$n -- sleep 600; done");
        scene.sh("for n in $(seq 0 9); do immure exec n$n -- sh -c \"touch own$n; sed -i '${n}5s/.*/by $n/' shared; git add -A; git commit -qm $n\"; done");
        for n in 0..10 {
            let seen = scene.ok(&[
                "exec",
                &format!("n{n}"),
                "--",
                "sh",
                "-c",
                "ls own*; grep by shared; git rev-list --all | wc -l",
            ]);
            assert_eq!(seen, format!("own{n}\nby {n}\n2\n"));
        }
        assert!(scene.refused(&["apply"]).contains("more than one attempt"));
        scene.sh("for n in $(seq 0 9); do immure stop n$n; done; for n in $(seq 0 4); do immure apply n$n; done");
        scene.sh("seq 5 9 | xargs -P5 -I@ immure apply n@");
        assert_eq!(scene.sh("ls own* | wc -l; grep -c by shared; wc -l < shared"), "10\n10\n100\n");
    });
}

#[test]
fn root_leaves_no_file_of_its_own_in_a_users_checkout() {
    as_users(&[Who::Root], |scene| {
        scene.sh("echo x > file; chown -R 4321:4321 .");
        scene.work("echo y > file; mkdir dir; touch dir/new; ln -s file link");
        scene.ok(&["apply"]);
        assert_eq!(scene.sh("stat -c %u:%g file dir dir/new link | uniq"), "4321:4321\n");
    });
}

#[test]
fn conflict_markers_start_their_own_lines_without_a_final_newline() {
    once(|scene| {
        scene.sh("printf 'one\\nbase' > end; printf 'base\\n2\\n3\\nlast' > start");
        scene.work("sed -i s/base/theirs/ end start");
        scene.try_sh("sed -i s/base/ours/ end start; immure apply --conflict-markers").exits(1);
        let conflict =
            "<<<<<<< ours\nours\n||||||| original\nbase\n=======\ntheirs\n>>>>>>> theirs\n";
        assert_eq!(scene.read("end"), format!("one\n{conflict}"));
        assert_eq!(scene.read("start"), format!("{conflict}2\n3\nlast"));
    });
}

#[test]
fn twenty_thousand_paths_can_be_named() {
    once(|scene| {
        scene.work("mkdir d; cd d; seq 20001 | xargs touch");
        assert_eq!(scene.sh("immure apply last --dry-run $(seq -f d/%g 20000) | wc -l"), "20000\n");
    });
}
