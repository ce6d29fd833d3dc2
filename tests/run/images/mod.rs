//! `--image`, with images that the tests build.

mod build;
mod debian;
mod devcontainer;
mod dockerfile;
mod inside;
mod layers;

use serde_json::json;

use crate::refusals::assert_refused;
use crate::support::{Run, Who, World, across, as_each_user, once};
use crate::{IDLE, text};
use build::Image;

/// The engines that run images.
const ENGINES: [&str; 4] = ["crun", "bwrap", "gvisor", "podman"];

/// On every engine as an ordinary user, and on crun as root.
fn on_all(test: impl Fn(&World)) {
    across(&[Who::User], &ENGINES, &test);
    across(&[Who::Root], &["crun"], test);
}

#[test]
fn an_image_without_glibc_runs_from_its_archive_and_then_by_its_name() {
    as_each_user(|world| {
        // With no registry to search, a short name cannot lead off this machine.
        world.write(world.home.join(".config/containers/registries.conf"), "");
        let archive = Image::busybox("first").save(world, &["localhost/tools:latest"]);
        let script = "cat /edition README.md; id -u; touch new; ! touch /bin/new && ! ls /usr /lib";
        let mut by_default = world.worker(&["--image", text(&archive)], script);
        let ran = by_default.env_remove("IMMURE_ENGINE").run();
        assert_eq!(ran.says("unpacking").says("1 file changed").ok(), "firstA project.\n1000");
        let evidence = world.inspect("last");
        assert_eq!(
            (&evidence["engine"], &evidence["axes"]["filesystem"]),
            (&json!("crun"), &json!("observed"))
        );

        for image in [text(&archive), "tools", "localhost/tools:latest"] {
            let ran = world.sh(&["--image", image], "cat /edition");
            assert!(ran.ok() == "first" && !ran.stderr.contains("unpacking"), "{ran:?}");
            assert_eq!(world.inspect("last")["image"], evidence["image"]);
        }
        Image::busybox("second").save(world, &[]);
        assert_eq!(world.sh(&["--image", text(&archive)], "cat /edition").ok(), "second");
    });
}

#[test]
fn of_an_images_settings_only_its_variables_count_and_only_for_the_worker() {
    crate::support::everywhere(|world| {
        let mut image = Image::busybox("").file("etc/ld.so.preload", b"/edition\n");
        image.settings = json!({
            "Env": ["PATH=/bin", "FROM_IMAGE=image", "REPLACED=image", "HOME=/root", "LD_PRELOAD=/edition"],
            "Entrypoint": ["/bin/sh", "-c", "echo entrypoint"],
            "Cmd": ["echo", "cmd"],
            "Volumes": { "/data": {} },
            "User": "0",
            "WorkingDir": "/bin",
        });
        let archive = image.save(world, &[]);
        let script = format!(
            "echo $FROM_IMAGE $REPLACED $HOME $PWD $(id -u); ls /data 2>/dev/null || {IDLE}"
        );
        let id = world.detach(&["--image", text(&archive), "--env", "REPLACED=user"], &script);
        world.await_output(&id, "ready");
        let logs = world.cli("logs");
        let expected =
            format!("image user {} {} 1000\nready", text(&world.home), text(&world.checkout));
        assert_eq!((logs.ok(), logs.stderr), (expected, String::new()));

        let init = format!("/proc/{}", world.inspect(&id)["observed"]["init_pid"]);
        assert_eq!(world.read(format!("{init}/cmdline")), "/immure/bin/immure\0pid1\0");
        // Init is not dumpable, so only root can read these.
        if crate::support::is_root() {
            assert!(!world.read(format!("{init}/environ")).contains("image"));
            assert!(!world.read(format!("{init}/maps")).contains(".so"));
        }
    });
}

#[test]
fn links_in_an_image_lead_no_mount_or_generated_file_astray() {
    on_all(|world| {
        let outside = text(&world.outside);
        let image = (["etc", "immure", "tmp", "proc", "sys", "run"].iter())
            .fold(Image::busybox(""), |image, path| image.link(path, outside));
        let archive = image.save(world, &[]);
        for more in [&[][..], &["--writable-root", "--user=root"]] {
            let ran = world.sh(
                &[&["--image", text(&archive)], more].concat(),
                "grep immure /etc/hostname; cat README.md",
            );
            assert_eq!(ran.ok(), "immure\nA project.");
        }
        assert_eq!(std::fs::read_dir(outside).unwrap().count(), 1);
    });
}

#[test]
fn an_image_whose_dev_is_a_link_is_refused_every_time() {
    as_each_user(|world| {
        let archive = Image::busybox("").link("dev", text(&world.outside)).save(world, &[]);
        for _ in 0..2 {
            assert_refused(
                world,
                &["--image", text(&archive)],
                &["/dev is a link", "CVE-2026-47766"],
            );
        }
    });
}

#[test]
fn what_is_no_image_is_refused() {
    once(|world| {
        world.write("damaged.tar", "not an archive");
        world.unconfined("mkfifo ~/fifo.tar").ok();
        assert_refused(world, &["--image", "damaged.tar"], &["damaged.tar", "podman save"]);
        assert_refused(world, &["--image", "absent.tar"], &["No such file"]);
        assert_refused(world, &["--image", "~/fifo.tar"], &["not a file"]);
        assert_refused(world, &["--image", "localhost/absent"], &["archive"]);
    });
    across(&[Who::User], &["landlock"], |world| {
        assert_refused(world, &["--image", "localhost/tools"], &["--engine crun"])
    });
}

#[test]
fn an_image_is_pulled_once_and_no_archive_can_take_its_name() {
    as_each_user(|world| {
        let server = Image::busybox("pulled").serve(world);
        let registry = &server.address;
        server.configure(world);
        let name = format!("{registry}/tools");
        let archive = Image::busybox("impostor").save(world, &[&format!("{name}:latest")]);
        let id = world.immure(["build", "--image", text(&archive)]).run().ok();
        for local in ["tools", &id[..12]] {
            assert_eq!(world.sh(&["--image", local], "cat /edition").ok(), "impostor");
        }

        assert_eq!(world.sh(&["--image", &name], "cat /edition").says("unpacking").ok(), "pulled");
        let again = world.sh(&["--image", &format!("{name}:latest")], "cat /edition");
        assert!(again.ok() == "pulled" && !again.stderr.contains("unpacking"));
        world.sh(&["--image", &format!("{registry}/absent")], "true").refused(&["pull failed"]);
    });
}

#[test]
fn the_drop_ins_of_the_system_and_the_user_are_obeyed_and_no_other_registry_is_searched() {
    once(|world| {
        let entry = |path: &str, more: &str| {
            format!("[[registry]]\nlocation = '127.0.0.1:5000{path}'\ninsecure = true\n{more}\n")
        };
        let system = world.outside.join("etc/containers/registries.conf.d");
        world.write(
            system.join("site.conf"),
            entry("", "")
                + &entry("/bad", "blocked = true")
                + "[aliases]\ntools = '127.0.0.1:5000/aliased'",
        );
        world.write(system.join("old.conf.bak"), entry("/aliased", "blocked = true"));
        world.write(world.outside.join("etc/containers/registries.conf"), "");
        world.write(
            world.home.join(".config/containers/registries.conf.d/own.conf"),
            entry("/worse", "blocked = true"),
        );
        world.make_dir(world.outside.join("www/v2"));
        let script = "python3 -m http.server -d ../../outside/www -b 127.0.0.1 5000 >/dev/null 2>../hits & trap \"kill $!\" EXIT
            until curl -so /dev/null 127.0.0.1:5000; do sleep 0.1; done
            for image in tools unknown 127.0.0.1:5000/bad 127.0.0.1:5000/worse; do $IMMURE run --image $image -- true; done
            grep -ao 'GET /v2/[a-z][a-z]*' ../hits | sort -u";
        let ran = world.on_private_host(
            &format!("mount -t overlay none -o lowerdir={}/etc:/etc /etc", world.outside.display()),
            script,
        );
        assert_eq!(
            ran.says("is blocked").says("did not resolve to an alias").ok(),
            "GET /v2/aliased"
        );
    });
}

#[test]
fn the_users_signature_policy_is_obeyed() {
    once(|world| {
        let registry = Image::busybox("").serve(world);
        registry.configure(world);
        world.write(
            world.home.join(".config/containers/policy.json"),
            r#"{"default": [{"type": "reject"}]}"#,
        );
        let ran = world.sh(&["--image", &format!("{}/tools", registry.address)], "true");
        ran.refused(&["rejected by policy"]);
    });
}

#[test]
fn gc_removes_images_when_asked_and_none_is_in_use() {
    once(|world| {
        let archive = Image::busybox("kept").save(world, &[]);
        let id = world.detach(&["--image", text(&archive)], IDLE);
        assert!(world.cli("gc --images").ok().contains("kept the images"));
        assert_eq!(world.exec(&id, "cat /edition").ok(), "kept");
        world.cli("stop").ok();
        let size = || {
            world.unconfined("du -sk $IMMURE_HOME/images | cut -f1").ok().parse::<u32>().unwrap()
        };
        for line in ["gc", "gc --images --dry-run"] {
            world.cli(line).ok();
            assert!(size() > 500);
        }
        assert!(world.cli("gc --images --json").json()["bytes"].as_u64() > Some(500_000));
        assert!(size() < 50);
    });
}
