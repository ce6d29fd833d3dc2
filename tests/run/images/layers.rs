//! The store of images: shared layers, the list, and interruptions.

use std::time::Duration;

use serde_json::json;

use super::build::Image;
use crate::support::{World, as_each_user, eventually, once, processes_with};
use crate::text;

fn kib(world: &World) -> u64 {
    world.unconfined("du -sk $IMMURE_HOME/images | cut -f1").ok().parse().unwrap()
}

#[test]
fn an_image_that_adds_a_file_costs_that_layer_and_gc_keeps_what_an_attempt_lies_on() {
    as_each_user(|world| {
        Image::busybox("").load(world, "base");
        let before = kib(world);
        Image::busybox("").layer().file("added", &[1; 100_000]).load(world, "more");
        assert!(before > 1000 && kib(world) - before < 250, "{before} {}", kib(world));
        let listed = world.cli("images --json").json();
        assert_eq!((&listed[0]["layers"], &listed[1]["own_bytes"]), (&json!(2), &json!(0)));
        assert!((100_000..200_000).contains(&listed[0]["own_bytes"].as_u64().unwrap()), "{listed}");
        assert!(world.cli("images").ok().contains("localhost/more:latest"));

        world.sh(&["--image=base", "--writable-root"], "touch /made").ok();
        world.cli("gc --images").ok();
        world.sh(&["--image=localhost/more"], "true").refused(&["no archive"]);
        assert!(kib(world) < before + 90);
        world.cli("resume -- ls /made /edition").ok();
        world.cli("gc --images --force").ok();
        assert_eq!(world.cli("images --json").json(), json!([]));
        assert!(kib(world) < 50);
    });
}

#[test]
fn an_unpacking_or_a_gc_that_is_killed_leaves_no_partial_image() {
    once(|world| {
        let image =
            (0..3000).fold(Image::busybox(""), |image, at| image.file(&format!("many/{at}"), b"x"));
        let archive = image.save(world, &[]);
        let count = || world.sh(&["--rm", "--image", text(&archive)], "ls /many | grep -c .").ok();
        let layer_is_begun =
            || world.unconfined("ls -d $IMMURE_HOME/images/store/overlay/*/diff/many").status == 0;

        // In a PID namespace of its own, so that podman dies with it.
        let mut unpack = world.command("unshare");
        unpack
            .args(["-c", "--pid", "--mount-proc", "--kill-child"])
            .arg(crate::support::executable());
        let mut child = unpack.args(["build", "-q", "--image", text(&archive)]).spawn().unwrap();
        eventually("the layer is begun", layer_is_begun);
        child.kill().and_then(|()| child.wait()).unwrap();
        eventually("it is gone", || processes_with(text(&archive)).is_empty());
        assert_eq!(count(), "3000");

        let mut child = world.immure(["gc", "--images"]).spawn().unwrap();
        while world.state.join("images/store").exists() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(count(), "3000");
        world.cli("gc --images").ok();
        assert!(kib(world) < 50);
    });
}

#[test]
fn an_image_of_the_first_format_still_runs_by_its_name() {
    once(|world| {
        let name = world.unconfined("printf localhost/old | sha256sum | cut -c1-64").ok();
        let record = json!({ "version": 1, "id": "ab".repeat(32), "env": ["PATH=/bin", "FROM=old"], "layers": "cd" });
        world.write(world.state.join("images/names").join(name), record.to_string());
        world.unconfined("cd $IMMURE_HOME/images; install -D $(command -v busybox) cd/bin/sh").ok();
        assert_eq!(world.sh(&["--image=old"], "echo $FROM").ok(), "old");
        assert!(world.cli("images --json").json()[0]["bytes"].as_u64() > Some(500_000));
    });
}
