//! Writable roots, users, and the other ways to be in an image.

use serde_json::json;

use super::build::Image;
use super::on_all;
use crate::IDLE;
use crate::refusals::assert_refused;
use crate::support::{Run, World, once, with_far_host};

const ROOT: [&str; 3] = ["--image=tools", "--user=root", "--writable-root"];

fn again(world: &World, verb: &str, script: &str) -> String {
    world.immure(verb.split(' ').chain(["--", "sh", "-c", script])).run().ok()
}

#[test]
fn a_writable_root_lasts_through_checkpoints_forks_and_resume_and_reaches_no_other_attempt() {
    on_all(|world| {
        Image::busybox("image")
            .file("dir/old", b"")
            .file("gone", b"")
            .file("tmp/given", b"")
            .load(world, "tools");
        let show = "cat /edition; ls /dir /gone 2>/dev/null; true";
        let change =
            format!("echo -n one >/edition; rm -r /gone /dir; mkdir /dir; touch /dir/new; {IDLE}");
        let id = world.detach(&ROOT, &change);
        world.await_output(&id, "ready");
        world.cli(&format!("checkpoint {id}")).ok();
        world.exec(&id, "echo -n two >/edition").ok();
        world.cli(&format!("stop {id}")).ok();
        let evidence = world.inspect(&id);
        assert_eq!(
            (&evidence["writable_root"], &evidence["user"]),
            (&json!(true), &json!({ "name": "root", "uid": 0, "gid": 0, "home": "/root" }))
        );

        assert_eq!(again(world, &format!("fork {id}@1"), show), "one/dir:\nnew");
        assert_eq!(
            again(world, &format!("fork {id}"), &format!("{show}; echo fork >/edition")),
            "two/dir:\nnew"
        );
        assert_eq!(again(world, &format!("resume {id}"), show), "two/dir:\nnew");
        assert_eq!(world.sh(&ROOT, show).ok(), "image/gone\n\n/dir:\nold");
        assert_eq!(world.sh(&ROOT, "cd /tmp; touch new; ls given new").ok(), "given\nnew");
        world.sh(&ROOT[..2], "touch /new").exits(1).says("--writable-root");
    });
}

#[test]
fn root_inside_has_no_capability_and_is_not_the_hosts() {
    on_all(|world| {
        Image::busybox("").with_users().load(world, "tools");
        let id = world.detach(&ROOT, IDLE);
        let script = "id; chown dev /edition; sudo -u dev id; sudo -u dev sudo id -u; grep -E '^Cap(Eff|Prm|Bnd)' /proc/self/status | grep -vc '0000000000000000'; ! unshare -U id";
        assert_eq!(
            world
                .exec(&id, script)
                .ok()
                .replace(" groups=0(root)", "")
                .replace(" groups=1600(tools)", ""),
            "uid=0(root) gid=0(root)\nuid=1500(dev) gid=1600(tools)\n0\n0"
        );
        // busybox's shell would prefer its own su.
        let others = "su=/immure/bin/su; $su dev -c 'id -u'; $su - dev -s /bin/sh -c pwd; runuser -u dev id -g; ! $su absent -c id";
        assert_eq!(world.exec(&id, others).says("unknown user").ok(), "1500\n/home/dev\n1600");
        world.unconfined("unshare -U id").ok();
        let as_dev = world
            .immure(["exec", &id, "--user", "dev", "--", "sh", "-c", "id -u; echo $HOME"])
            .run();
        assert_eq!(as_dev.ok(), "1500\n/home/dev");
        world.cli(&format!("exec {id} --user absent -- id")).refused(&["absent"]);
        let pid = &world.inspect(&id)["observed"]["pid"];
        let status = world.read(format!("/proc/{pid}/status"));
        assert!(status.contains("\nUid:") && !status.contains("\nUid:\t0\t"), "{status}");
    });
}

#[test]
fn an_images_users_home_and_directory_are_as_its_author_made_them() {
    on_all(|world| {
        let mut image = Image::busybox("").with_users().file("app/file", b"");
        (image.settings["User"], image.settings["WorkingDir"]) = (json!("dev"), json!("/app"));
        image.load(world, "tools");
        let script = "id -un; id -gn; pwd; ls; cat ~/.profile; touch ~/new /var/tmp/new";
        let ran = world.sh(
            &["--image=tools", "--user=@image", "--no-checkout"],
            &format!("{script}; ! ls {}", world.checkout.display()),
        );
        assert_eq!(ran.ok(), "dev\ntools\n/app\nfile\nof the image");
        world.cli("cp last:/home/dev/new ../copied").ok();
        assert_eq!(again(world, "resume", "pwd; ls ~"), "/app\nnew");
        let ran = world.sh(&["--image=tools", "--workdir=/bin"], "id -u; pwd; id -u dev");
        assert_eq!(ran.ok(), "1000\n/bin\n1500");
    });
}

#[test]
fn a_run_without_a_checkout_works_from_the_home_and_on_the_hosts_root() {
    once(|world| {
        world.write(world.home.join("private"), "");
        let ran =
            world.worker(&["--no-checkout"], "pwd; ls; touch made").current_dir(&world.home).run();
        assert_eq!(ran.ok(), crate::text(&world.home));
        assert_eq!(
            world.immure(["resume", "--", "ls"]).current_dir(&world.home).run().ok(),
            "made"
        );
    });
}

#[test]
fn a_directory_of_the_image_is_a_workspace_of_real_directories_with_a_patch() {
    on_all(|world| {
        let image = Image::busybox("").file("testbed/src/a.py", b"old\n").file("testbed/gone", b"");
        image
            .layer()
            .file("testbed/.wh.gone", b"")
            .link("testbed/out", "/edition")
            .load(world, "tools");
        let flags = ["--image=tools", "--workspace-from=/testbed"];
        let ran = world.sh(&flags, "pwd; ls; ls -id src >/tmp/was; busybox mv src lib; busybox mv lib src; ls -id src | busybox cmp /tmp/was; echo new >src/a.py");
        assert_eq!(ran.ok(), "/testbed\nout\nsrc");
        let patch = world.cli("diff").ok();
        assert!(patch.contains("--- a/src/a.py") && patch.ends_with("-old\n+new"), "{patch}");
        world.cli("export -o ../bundle").ok();
        world.cli("cp last:/testbed/src/a.py ../copied").ok();
        assert_eq!(world.read("../copied"), "new\n");
        world.cli("apply").refused(&["no checkout", "immure diff"]);
        assert!(world.cli("gc --images").ok().contains("the images"));
        assert_eq!(again(world, "resume", "cat src/a.py"), "new");
        assert_eq!(world.sh(&flags, "cat src/a.py").ok(), "old");
        world
            .sh(&["--image=tools", "--workspace-from=/absent"], "true")
            .refused(&["no directory /absent"]);
    });
}

#[test]
fn an_images_git_directory_leads_to_no_file_of_the_host() {
    once(|world| {
        let secret = world.write(world.outside.join("secret"), "[a]\nb = canary\n");
        let (secret, objects) = (secret.display(), world.checkout.join(".git/objects"));
        let config = format!(
            "[include]\npath = {secret}\n[core]\nexcludesFile = {secret}\nattributesFile = {secret}\n"
        );
        let image = Image::busybox("")
            .file("t/.git/HEAD", b"ref: refs/heads/main\n")
            .file("t/.git/refs/heads/.keep", b"");
        let image = image
            .file("t/.git/config", config.as_bytes())
            .link("t/.git/info/exclude", &secret.to_string());
        image
            .file("t/.git/objects/info/alternates", crate::text(&objects).as_bytes())
            .load(world, "tools");
        let ran = world.sh(
            &["--image=tools", "--workspace-from=/t"],
            &format!(
                "ls .git/HEAD; ! grep -rs canary .git /immure/git && ! ls {}",
                objects.display()
            ),
        );
        assert_eq!(ran.ok(), ".git/HEAD");
    });
}

#[test]
fn the_root_counts_towards_the_disk_limit() {
    once(|world| {
        Image::busybox("").load(world, "tools");
        let flags = [&ROOT[..], &["--disk=4m"]].concat();
        world.sh(&flags, "dd if=/dev/zero of=/small bs=1M count=1").ok();
        world
            .sh(&flags, "dd if=/dev/zero of=/big bs=1M count=20; sleep 60")
            .exits(125)
            .says("--disk");
    });
}

#[test]
fn what_needs_an_image_or_its_own_image_is_refused_with_the_remedy() {
    once(|world| {
        for flag in ["--user=root", "--writable-root", "--workspace-from=/app"] {
            assert_refused(world, &[flag], &["needs an image", "--image"]);
        }
        Image::busybox("other").load(world, "other");
        Image::busybox("first").load(world, "tools");
        assert_refused(world, &["--image=tools", "--user=absent"], &["no user absent"]);
        world.sh(&ROOT, "touch /made").ok();
        world.cli("resume --image other -- true").refused(&["another image"]);
        Image::busybox("second").load(world, "tools");
        assert_eq!(again(world, "resume", "cat /edition /made"), "first");
    });
}

#[test]
fn root_and_its_layer_work_on_another_host_and_last_through_resume() {
    with_far_host(&["crun"], |world, far| {
        let archive = Image::busybox("image").file("gone", b"").save(world, &[]);
        let flags = ["--image", crate::text(&archive), "--user=root", "--writable-root"];
        far.worker(&flags, "id -u >/edition; rm /gone; echo ls /gone >look").run().ok();
        assert_eq!(world.inspect("last")["writable_root"], true);
        assert_eq!(far.cli("resume -- cat /edition").ok(), "0");
        far.cli("resume -- sh look").exits(1).says("No such file");
        far.assert_keeps_nothing();
    });
}
