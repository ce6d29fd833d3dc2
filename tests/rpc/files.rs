//! Files, read and written from inside the confinement.

use serde_json::{Value, json};

use crate::client::{Sandbox, bytes, each, encode, text};
use crate::{in_a_sandbox, in_each_kind_of_sandbox};

#[test]
fn files_behave_alike_in_every_kind_of_sandbox() {
    in_each_kind_of_sandbox(|sandbox| {
        files_are_written_described_and_removed(sandbox);
        a_large_file_goes_in_and_out_in_parts(sandbox);
        an_error_has_the_kernels_errno(sandbox);
        no_symlink_leads_to_the_host(sandbox);
    });
}

fn files_are_written_described_and_removed(sandbox: &Sandbox) {
    let path = "new/-a b\n.sh";
    sandbox.ok("file.write", json!({ "path": path, "data": encode("echo "), "mode": 0o750 }));
    sandbox.ok("file.write", json!({ "path": path, "data": encode("it runs"), "append": true }));
    assert_eq!(sandbox.sh("ln -s new link; new/*.sh").ok(), "it runs");
    sandbox.ok("file.mkdir", json!({ "path": "new/deep/er" }));

    let listed = sandbox.ok("file.list", json!({ "path": "link" }));
    assert_eq!(
        [each(&listed, "name"), each(&listed, "kind")],
        [json!(["-a b\n.sh", "deep"]), json!(["file", "directory"])]
    );
    assert_eq!([&listed[0]["mode"], &listed[0]["size"]], [0o750, 12]);
    let link = sandbox.ok("file.stat", json!({ "path": "link" }));
    assert_eq!([&link["kind"], &link["target"]], ["symlink", "new"]);
    assert_eq!(
        sandbox.ok("file.stat", json!({ "path": "link", "follow": true }))["kind"],
        "directory"
    );

    sandbox.ok("file.rename", json!({ "path": path, "to": "moved" }));
    assert_eq!(text(&sandbox.ok("file.read", json!({ "path": "moved" }))["data"]), "echo it runs");
    sandbox.ok("file.remove", json!({ "path": "link", "recursive": true }));
    sandbox.sh("test -d new/deep/er").ok();
    sandbox.ok("file.remove", json!({ "path": "new", "recursive": true }));
    assert_eq!(sandbox.sh("ls").ok(), "README.md\nmoved");
}

fn a_large_file_goes_in_and_out_in_parts(sandbox: &Sandbox) {
    let (client, whole): (_, Vec<u8>) =
        (sandbox.client, (0..700_001).map(|at| (at % 251) as u8).collect());
    let (first, rest) = whole.split_at(300_000);
    let open =
        sandbox.ok("file.write", json!({ "path": "large", "data": encode(first), "more": true }));
    let last =
        client.ok("file.write_more", json!({ "handle": open["handle"], "data": encode(rest) }));
    assert_eq!(last["handle"], Value::Null);

    let mut parts = vec![sandbox.ok("file.read", json!({ "path": "large" }))];
    while let Some(handle) = parts.last().and_then(|part| part["handle"].as_str()) {
        parts.push(client.ok("file.read_more", json!({ "handle": handle })));
    }
    assert!(parts.len() > 1);
    assert!(parts.iter().flat_map(|part| bytes(&part["data"])).eq(whole));
}

fn an_error_has_the_kernels_errno(sandbox: &Sandbox) {
    sandbox.sh("mkdir -p full/of; touch locked; chmod 0 locked; ln -s loop loop").ok();
    let read_only = if sandbox.engine() == "landlock" { libc::EACCES } else { libc::EROFS };
    let large = encode(vec![0; 200_000]);
    for (method, params, errnos, kind) in [
        ("file.read", json!({ "path": "absent" }), &[libc::ENOENT][..], "not_found"),
        ("file.read", json!({ "path": "full" }), &[libc::EISDIR], "invalid_input"),
        ("file.read", json!({ "path": "locked" }), &[libc::EACCES], "denied"),
        ("file.read", json!({ "path": "loop" }), &[libc::ELOOP], "invalid_input"),
        ("file.read", json!({ "path": "a\0b" }), &[libc::EINVAL], "invalid_input"),
        ("file.read", json!({ "path": "x".repeat(5000) }), &[libc::ENAMETOOLONG], "invalid_input"),
        ("file.list", json!({ "path": "README.md" }), &[libc::ENOTDIR], "invalid_input"),
        ("file.mkdir", json!({ "path": "README.md" }), &[libc::EEXIST], "conflict"),
        ("file.remove", json!({ "path": "full" }), &[libc::ENOTEMPTY], "conflict"),
        (
            "file.write",
            json!({ "path": "README.md/below", "data": "" }),
            &[libc::ENOTDIR],
            "invalid_input",
        ),
        (
            "file.write",
            json!({ "path": "/usr/immure-test", "data": large }),
            &[read_only, libc::EACCES],
            "denied",
        ),
    ] {
        let error = sandbox.call(method, params).unwrap_err();
        assert!(
            errnos.iter().any(|errno| error["errno"] == *errno) && error["kind"] == kind,
            "{error}"
        );
    }
}

fn no_symlink_leads_to_the_host(sandbox: &Sandbox) {
    let world = sandbox.client.world;
    let secret = world.write(world.outside.join("secret"), "canary");
    let link = format!("ln -s '{}' out", secret.display());
    assert_eq!(world.unconfined(&format!("{link}; cat out; rm out")).ok(), "canary");
    sandbox.sh(&link).ok();
    assert!(sandbox.call("file.read", json!({ "path": "out" })).unwrap_err()["errno"].is_number());
    sandbox.call("file.write", json!({ "path": "out", "data": encode("changed") })).unwrap_err();
    assert_eq!(world.read(secret), "canary");
}

#[test]
fn an_endless_file_a_fifo_and_a_full_disk_hold_nothing_up() {
    crate::support::once(|world| {
        let client = crate::Client::new(world);
        let sandbox = client.create(json!({ "policy": { "limits": { "tmp": "1MiB" } } }));
        let endless =
            json!({ "handle": sandbox.ok("file.read", json!({ "path": "/dev/zero" }))["handle"] });
        client.ok("file.read_more", endless.clone());
        client.ok("release", endless.clone());
        assert_eq!(client.call("file.read_more", endless).unwrap_err()["kind"], "not_found");

        sandbox.sh("mkfifo /tmp/fifo").ok();
        assert_eq!(sandbox.ok("file.read", json!({ "path": "/tmp/fifo" }))["data"], "");
        let write = |path, size| {
            sandbox.call("file.write", json!({ "path": path, "data": encode(vec![1; size]) }))
        };
        assert_eq!(write("/tmp/fifo", 1).unwrap_err()["errno"], libc::ENXIO);
        let full = write("/tmp/large", 1_500_000).unwrap_err();
        assert_eq!(
            (&full["errno"], &full["kind"]),
            (&json!(libc::ENOSPC), &json!("limit_exceeded"))
        );
    });
}

#[test]
fn directories_are_copied_from_and_to_the_host() {
    in_a_sandbox(|sandbox| {
        let world = sandbox.client.world;
        world.write(world.outside.join("data/one"), "1");
        sandbox
            .ok("copy_in", json!({ "source": world.outside.join("data"), "target": "/tmp/data" }));
        sandbox.sh("cd /tmp/data; cp one two; ln -s /etc/passwd away").ok();
        let back = world.outside.join("back");
        let copied = sandbox.ok("copy_out", json!({ "source": "/tmp/data", "target": back }));
        assert_eq!(
            (world.read(back.join("two")), &copied["left_out"]),
            ("1".into(), &json!(["away"]))
        );
    });
}
