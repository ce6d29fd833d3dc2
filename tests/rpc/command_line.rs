//! The same sandboxes from the command line: `create`, labels, `exec` and `file`.

use serde_json::json;

use crate::Nap;
use crate::client::each;
use crate::support::{Run, as_each_user, eventually, once};

#[test]
fn a_created_sandbox_lives_until_its_owner_ends() {
    as_each_user(|world| {
        let mut owner = world.command("sleep").arg("600").spawn().unwrap();
        let (id, nap) = (world.cli(&format!("create --owner {}", owner.id())).ok(), Nap::new());
        world.exec(&id, &format!("setsid {} >/dev/null 2>&1 &", nap.command())).ok();
        eventually("it sleeps", || nap.on_host() == 1);
        owner.kill().and_then(|()| owner.wait()).unwrap();
        world.cli(&format!("wait {id}")).exits(129);
        assert_eq!((nap.on_host(), &world.inspect(&id)["state"]), (0, &json!("settled")));

        world.cli(&format!("create --owner {}", owner.id())).refused(&["no process"]);
        world.cli("create -- true").refused(&["without a command"]);
    });
}

#[test]
fn labels_select_for_ps_stop_and_rm() {
    once(|world| {
        let [a, b, other] = ["run=7 --label task=a", "run=7 --label task=b", "run=8"]
            .map(|labels| world.cli(&format!("create --label {labels}")).ok());
        let listed = |flags: &str| each(&world.cli(&format!("ps --json {flags}")).json(), "id");
        assert_eq!(listed("--label run=7"), json!([b, a]));
        assert_eq!(listed("--label run --label task=a"), json!([a]));
        world.cli("stop --label task").ok();
        assert_eq!(listed(""), json!([other]));
        assert_eq!(world.cli("rm --json --label run=9").json()["removed"], json!([]));
        assert_eq!(world.cli("rm --json --label run=7").json()["removed"], json!([a, b]));
        assert_eq!(listed("--all"), json!([other]));
    });
}

#[test]
fn exec_has_a_timeout_and_is_in_the_evidence() {
    once(|world| {
        let (id, nap) = (world.cli("create").ok(), Nap::new());
        world.immure(["exec", "--timeout", "0.3", "--", "sh", "-c", &nap.tree()]).run().exits(124);
        assert_eq!(nap.on_host(), 0);
        world.exec(&id, "exit 124").exits(124);
        world.cli("exec --user 0 -- true").refused(&["only the worker's user"]);
        assert_eq!(world.unconfined("\"$IMMURE\" exec -- yes | head -1").ok(), "y");
        world.cli("stop").ok();
        let kinds = each(&each(&world.inspect(&id)["execs"], "outcome"), "kind");
        assert_eq!(kinds, json!(["deadline", "exited", "refused", "signalled"]));
    });
}

#[test]
fn file_streams_in_and_out_and_reports_the_errno() {
    once(|world| {
        world.cli("create --name box").ok();
        let script = "seq 200000 | \"$IMMURE\" file write box a/numbers --mode 600 \
            && \"$IMMURE\" file read box a/numbers | cksum && seq 200000 | cksum";
        let sums = world.unconfined(script).ok();
        assert_eq!(sums.lines().next(), sums.lines().nth(1));
        assert_eq!(
            world.unconfined("\"$IMMURE\" file read box /dev/zero | head -c 3 | wc -c").ok(),
            "3"
        );
        world.cli("file mkdir box a/b").ok();
        world.cli("file rename box a/numbers a/b/moved").ok();
        world.exec("box", "touch \"a/b/$(printf '\\033[2J')\"").ok();
        let listed = world.cli("file list box a/b").ok();
        assert!(listed.contains("0600  1288895  moved") && !listed.contains('\x1b'), "{listed}");
        assert_eq!(world.cli("file stat box a --json").json()["kind"], "directory");
        world
            .cli("file remove box a --json")
            .exits(125)
            .says(&format!("\"errno\":{}", libc::ENOTEMPTY));
        world.cli("file remove -r box a").ok();
        world.cli("file read box a").exits(125).says("No such file");
    });
}
