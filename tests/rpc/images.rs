//! Sandboxes of an image: no checkout, several users, and a setup that is cut short.

#[path = "../run/images/build.rs"]
#[allow(dead_code, reason = "the tests of images use the rest")]
mod build;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::Nap;
use crate::client::{Client, each, encode, shell, text, with};
use crate::support::{World, as_each_user, eventually, once, signal};
use build::Image;

fn policy(world: &World) -> Value {
    let accounts = b"root:x:0:0::/root:/bin/sh\ndev:x:1500:1500::/home/dev:/bin/sh\n";
    let archive = Image::busybox("").file("etc/passwd", accounts).save(world, &[]);
    json!({ "image": archive, "user": "root", "writable_root": true })
}

#[test]
fn an_image_needs_no_checkout_and_a_command_can_name_its_user() {
    as_each_user(|world| {
        let (client, readme) =
            (Client::new(world), json!({ "path": world.checkout.join("README.md") }));
        let policy = policy(world);
        let sandbox = client.create(json!({ "policy": policy }));
        assert_eq!(sandbox.call("file.read", readme.clone()).unwrap_err()["errno"], libc::ENOENT);
        client.create(json!({ "policy": policy, "directory": "." })).ok("file.read", readme);
        let unpacking = |note: &&Value| note["text"].as_str().unwrap().contains("unpacking");
        assert_eq!(client.notes.borrow().iter().find(unpacking).unwrap()["warning"], false);

        sandbox.ok("file.write", json!({ "path": "/app/key", "data": encode("root's") }));
        let read = sandbox.ok("file.read", json!({ "path": "/proc/self/status", "user": "dev" }));
        assert!(text(&read["data"]).contains("Uid:\t1500\t"));
        let run_as =
            |user| sandbox.ok("exec", with(&shell("echo $(id -u) $HOME"), json!({ "user": user })));
        assert_eq!(text(&run_as("dev")["stdout"]), "1500 /home/dev\n");
        assert_eq!(run_as("absent")["outcome"]["reason"]["kind"], "not_found");
        assert_eq!(
            each(&sandbox.get("evidence")["execs"], "user"),
            json!([null, null, "dev", "dev", "absent"])
        );

        let nap = Nap::new();
        let process =
            sandbox.start(json!({ "command": ["sh", "-c", nap.command()], "user": "dev" }));
        nap.await_inside(&sandbox, 1);
        client.ok("release", process);
        nap.await_inside(&sandbox, 0);
        assert_eq!(client.create(json!({ "fork": sandbox.id })).sh("cat /app/key").ok(), "root's");
    });
}

#[test]
fn a_setup_ends_with_its_request_and_with_its_client() {
    once(|world| {
        let (client, nap) = (Client::new(world), Nap::new());
        let params = json!({ "policy": with(&policy(world), json!({ "setup": [nap.command()] })) });
        let sent = client.send("create", params.clone());
        eventually("the setup runs", || nap.on_host() == 1);
        client.ok("cancel", json!({ "request": sent.id }));
        assert_eq!(
            (&client.reply(sent).unwrap_err()["kind"], nap.on_host()),
            (&json!("interrupted"), 0)
        );

        client.send("create", params);
        eventually("it runs again", || nap.on_host() == 1);
        assert_eq!((client.leave(), nap.on_host()), (Some(0), 0));
    });
}

#[test]
fn gc_clears_a_setup_whose_server_was_killed() {
    once(|world| {
        let (client, nap) = (Client::new(world), Nap::new());
        let setup = json!({ "setup": [format!("touch made /made ~/made; {}", nap.command())] });
        client.send("create", json!({ "policy": with(&policy(world), setup), "directory": "." }));
        eventually("the setup runs", || nap.on_host() == 1);
        signal(client.pid(), Signal::KILL);
        client.leave();
        eventually("it has ended", || nap.on_host() == 0);
        assert_eq!(world.cli("gc --json").json()["removed"].as_array().unwrap().len(), 1);
        assert_eq!(world.cli("ps --all --json").json(), json!([]));
    });
}
