//! `exec` grants.

use crate::support::{Run, eventually, everywhere, once, processes_with};
use crate::{begin, endings, exec, finish, policy, receipts, start};

#[test]
fn a_command_runs_on_the_host_with_its_value_as_text_and_nothing_ambient() {
    everywhere(|world| {
        let grants = exec(
            world,
            "note",
            r#"printf %s "$1" > $0/note; ls -A; cat; echo oops >&2; exit 3"#,
            "",
        ) + "[[grant]]\nid = 'env'\nkind = 'exec'\nargv = ['env']\nenv = ['COLOUR', 'GH_TOKEN']";
        let script = "immure call env; immure call note 'text=$(id); `id` \"'\\'' {text}'";
        let mut run = world.worker(&[&policy(world, &grants)], script);
        let ran =
            run.envs([("COLOUR", "ultramarine"), ("GH_TOKEN", "gh-secret"), ("OTHER", "x")]).run();
        assert_eq!(ran.exits(3).says("oops").stdout, "COLOUR=ultramarine\nGH_TOKEN=*********\n");
        assert_eq!(world.read(world.outside.join("note")), "$(id); `id` \"' {text}");
        let receipt = &receipts(world, "last")[1];
        assert_eq!((&receipt["outcome"], &receipt["status"]), (&"acknowledged".into(), &3.into()));
    });
}

#[test]
fn values_that_do_not_fit_run_nothing_and_take_no_use() {
    once(|world| {
        start(world, &exec(world, "note", "echo $1 >> $0/notes", "uses = 1"));
        for values in ["", "text=a!", "text=a other=b", "text=-rf"] {
            world
                .exec("w", &format!("immure call note {values}"))
                .exits(125)
                .says("grant_op_mismatch");
        }
        world.exec("w", "immure call note text=a text=b").exits(125).says("given twice");
        assert!(world.exec("w", "immure grants").ok().contains("immure call note text=/[^!]*/"));
        world.exec("w", "for n in $(seq 100); do immure call note text=once & done; wait").ok();
        assert_eq!(world.read(world.outside.join("notes")), "once\n");
        assert_eq!(endings(world, 104).iter().filter(|e| e.ends_with("consumed")).count(), 99);
    });
}

#[test]
fn no_program_comes_from_the_checkout_or_from_where_the_worker_writes() {
    once(|world| {
        let shared = world.make_dir(world.dir.join("shared"));
        let dirs = [&world.checkout, &shared, &world.outside];
        let [ours, theirs, safe] =
            dirs.map(|dir| world.write_program(dir.join("tool"), "#!/bin/sh\necho ran\n"));
        std::os::unix::fs::symlink(&ours, world.outside.join("link")).unwrap();
        let call = |argv: String| {
            let grant =
                policy(world, &format!("[[grant]]\nid = 't'\nkind = 'exec'\nargv = {argv}"));
            let mut run =
                world.worker(&[&grant, "--write", shared.to_str().unwrap()], "immure call t");
            run.env("PATH", format!(".:{}:/usr/bin:/bin", world.checkout.display())).run()
        };
        assert_eq!(call(format!("[{safe:?}]")).ok(), "ran");
        for hostile in [&ours, &theirs, &world.outside.join("link")] {
            call(format!("[{hostile:?}]")).refused(&["not safe to run"]);
        }
        let checkout = world.checkout.display();
        for argv in [
            format!("['sh', '-e', {ours:?}]"),
            format!("['env', '/bin/sh', {ours:?}]"),
            format!("['python3', '{checkout}']"),
            format!("['env', 'PYTHONPATH={checkout}', 'true']"),
            format!("['env', '-C{checkout}', './tool']"),
        ] {
            call(argv).refused(&["not safe to run"]);
        }
        call("['./tool']".into()).refused(&["relative path"]);
        call("['tool']".into()).refused(&["no program `tool`"]);
    });
}

#[test]
fn a_worker_whose_reply_was_lost_learns_the_result_by_its_key() {
    everywhere(|world| {
        let pay =
            "echo $1 >> $0/paid; until [ -e $0/go ]; do sleep 0.02; done; echo receipt; exit 7";
        start(world, &exec(world, "pay", pay, "uses = 1"));
        let call = "immure call pay text=5 --key order-1";
        let first = begin(world, &format!("echo $$ > /tmp/pid; exec {call}"));
        eventually("the command has started", || world.outside.join("paid").exists());
        world.exec("w", "kill -9 $(cat /tmp/pid)").ok();
        finish(first).exits(137);
        let waiting = begin(world, call);
        world.write(world.outside.join("go"), "");
        assert_eq!(finish(waiting).exits(7).stdout, "receipt\n");
        assert_eq!(world.exec("w", call).exits(7).stdout, "receipt\n");
        assert_eq!(endings(world, 1), ["pay unacknowledged"]);

        world.exec("w", "immure call pay text=6 --key order-1").exits(125).says("other values");
        world
            .exec("w", "immure call pay text=5 --key order-2")
            .exits(125)
            .says("grant_already_consumed");
        world.cli("revoke w pay").ok();
        assert_eq!(
            world.exec("w", call).exits(125).says("grant_revoked").says("status 7").stdout,
            ""
        );
        assert_eq!(world.read(world.outside.join("paid")), "5\n");
    });
}

#[test]
fn nothing_outlives_its_command_its_timeout_or_its_attempt() {
    everywhere(|world| {
        let nap = format!("601.{}", std::process::id());
        let left = || processes_with(&format!("sleep {nap}")).len();
        let daemon = "(setsid sh -c \"trap '' TERM; touch $0/up; exec sleep $1\" &); until [ -e $0/up ]; do sleep 0.01; done; rm $0/up";
        let lingering = format!("{daemon}; sleep $1");
        let grants = [
            ("quick", daemon, ""),
            ("slow", &lingering, "timeout = '1s'"),
            ("long", &lingering, ""),
        ];
        start(world, &grants.map(|(id, script, more)| exec(world, id, script, more)).concat());
        world.exec("w", &format!("immure call quick text={nap}")).ok();
        assert_eq!(left(), 0);
        world
            .exec("w", &format!("immure call slow text={nap}"))
            .exits(124)
            .says("may have taken effect");
        assert_eq!(left(), 0);
        let long = begin(world, &format!("immure call long text={nap}"));
        eventually("both processes run", || left() >= 2);
        world.cli("stop w").ok();
        assert_eq!(left(), 0);
        finish(long);
        assert_eq!(endings(world, 3), ["quick acknowledged", "slow cancelled", "long cancelled"]);
        assert_eq!(world.inspect("w")["settlement"]["survivors"], serde_json::json!([]));
    });
}

#[test]
fn long_output_is_cut_with_a_notice_and_the_command_still_ends() {
    once(|world| {
        start(world, &exec(world, "loud", "head -c 50000000 /dev/zero && touch $0/done", ""));
        let ran = world.exec("w", "immure call loud text= | wc -c");
        assert_eq!(ran.says("cut at 1 MiB").ok(), "1048576");
        assert!(world.outside.join("done").exists());
    });
}
