//! What `--read`, `--write`, `--scratch` and `--env` let in, and no more.

use std::os::unix::fs::MetadataExt;

use crate::reach::{assert_denied, connect, listen};
use crate::support::{Run, Who, everywhere, on_each_engine, once};
use crate::text;

#[test]
fn read_shows_files_but_passes_no_write_socket_or_fifo() {
    everywhere(|world| {
        let data = text(&world.outside);
        world.write(world.outside.join("file"), "given");
        world.unconfined(&format!("chmod 600 {data}/file; mkfifo {data}/fifo")).ok();
        assert_eq!(world.sh(&["--read", data], &format!("cat {data}/file")).ok(), "given");

        let _listener = listen(&world.outside.join("socket"));
        let _reader = std::fs::File::options()
            .read(true)
            .write(true)
            .open(world.outside.join("fifo"))
            .unwrap();
        let probes = [
            format!("echo more >> {data}/file"),
            format!("touch {data}/new"),
            connect("AF_UNIX", &format!("'{data}/socket'")),
            // Opening without blocking succeeds only where the host's reader is at the other end.
            format!("dd if=/dev/null of={data}/fifo oflag=nonblock conv=notrunc"),
        ];
        assert_denied(world, &["--read", data], &probes);
    });
}

#[test]
fn a_single_file_comes_without_its_neighbours() {
    everywhere(|world| {
        for name in ["shown", "changed", "private"] {
            world.write(world.home.join("data").join(name), "old\n");
        }
        let flags = ["--read", "~/data/shown", "--write", "~/data/changed"];
        let script = "cd ~/data; ls; cat shown; echo new > changed; ! echo new > shown";
        assert_eq!(world.sh(&flags, script).ok(), "changed\nshown\nold");
        assert_eq!(world.unconfined("cat ~/data/changed ~/data/shown").ok(), "new\nold");
    });
}

#[test]
fn write_reaches_the_host_as_the_user_and_the_evidence_says_so() {
    everywhere(|world| {
        let out = text(&world.outside);
        let script = format!("cd {out}; echo made > file; chmod u+s file; true");
        world.sh(&["--write", out], &script).ok();
        let file = world.outside.join("file").metadata().unwrap();
        assert_eq!(world.read(world.outside.join("file")), "made\n");
        assert_eq!(file.uid(), world.outside.metadata().unwrap().uid());
        assert!(world.who != Who::Root || file.mode() & 0o4000 == 0, "a setuid file of root's");
        assert!(world.inspect("last")["gaps"].to_string().contains(out));
    });
}

#[test]
fn scratch_takes_changes_and_throws_them_away() {
    everywhere(|world| {
        for name in ["edited", "removed"] {
            world.write(world.home.join("cache").join(name), "old\n");
        }
        let script = "cd ~/cache; echo new >> edited; rm removed; touch added; ls; cat edited";
        assert_eq!(world.sh(&["--scratch", "~/cache"], script).ok(), "added\nedited\nold\nnew");
        assert_eq!(world.unconfined("cd ~/cache; ls; cat edited").ok(), "edited\nremoved\nold");
        let dir = world.attempt_dir(world.inspect("last")["id"].as_str().unwrap());
        assert!(!dir.join("scratch").exists());
    });
}

#[test]
fn mounts_nest_in_either_order() {
    on_each_engine(|world| {
        world.make_dir(world.home.join("data/out/fixed"));
        let flags = ["--read", "~/data/out/fixed", "--write", "~/data/out", "--read", "~/data"];
        world.sh(&flags, "cd ~/data; touch new out/new out/fixed/new").exits(1);
        assert_eq!(world.unconfined("cd ~/data; find . -name new").ok(), "./out/new");
    });
}

#[test]
fn reading_around_the_checkout_shows_the_workspace_in_its_place() {
    on_each_engine(|world| {
        let checkout = world.make_dir(world.outside.join("project"));
        world.write(checkout.join(".env"), "private");
        world.write(world.outside.join("neighbour"), "given");
        std::os::unix::fs::symlink(&world.outside, world.dir.join("link")).unwrap();
        for path in [&world.outside, &world.dir.join("link")] {
            let script = format!("cat ../neighbour .env {}/project/.env; touch new", text(path));
            assert_eq!(
                world.worker(&["--read", text(path)], &script).current_dir(&checkout).run().ok(),
                "given"
            );
        }
        assert!(!checkout.join("new").exists());
    });
}

#[test]
fn a_path_through_the_users_own_link_works_as_written() {
    once(|world| {
        world.write(world.outside.join("file"), "given");
        std::os::unix::fs::symlink(&world.outside, world.home.join("data")).unwrap();
        assert_eq!(world.sh(&["--read", "~/data"], "cat ~/data/file").ok(), "given");
    });
}

#[test]
fn an_ignored_directory_of_the_checkout_can_be_read_in_place() {
    on_each_engine(|world| {
        world.write(".gitignore", "/datasets\n");
        world.write("datasets/small/file", "given");
        let ran = world.sh(&["--read", "datasets"], "cat datasets/small/file");
        assert_eq!(ran.says("0 files changed").ok(), "given");
    });
}

#[test]
fn env_sets_and_passes_values_that_no_report_or_command_line_repeats() {
    everywhere(|world| {
        let flags =
            ["--detach", "--env", "PASSED", "--env", "SET=a=b, \"c\"\nd", "--env", "EMPTY="];
        let id = world.worker(&flags, crate::IDLE).env("PASSED", text(&world.outside)).run().ok();
        let seen = world.exec(&id, "echo \"$PASSED|$SET|${EMPTY-unset}\"").ok();
        assert_eq!(seen, format!("{}|a=b, \"c\"\nd|", text(&world.outside)));
        assert_eq!(crate::support::processes_with(text(&world.outside)), [0; 0]);
        for record in ["evidence.json", "plan.json", "spec.json"] {
            let record = world.read(world.attempt_dir(&id).join(record));
            assert!(!record.contains(text(&world.outside)) && !record.contains("a=b"), "{record}");
        }
    });
}

#[test]
fn path_brings_in_a_version_manager_but_not_its_namesake_or_what_the_checkout_links_to() {
    once(|world| {
        let notes = [".local/share/mise/installs/note", "src/mise/note", "documents/note"];
        notes.iter().for_each(|note| drop(world.write(world.home.join(note), format!("{note}\n"))));
        let entries = [".local/share/mise/shims", "src/mise/target/debug"];
        let [manager, namesake] = entries.map(|entry| world.make_dir(world.home.join(entry)));
        world.unconfined("ln -s project ~/link; ln -s ~/documents bin").ok();
        let linked = world.home.join("link/bin");
        let path = [&manager, &namesake, &linked].map(|entry| text(entry)).join(":") + ":/usr/bin";
        let script = format!("cd; cat {} {} link/bin/note; true", notes[0], notes[1]);
        assert_eq!(world.unconfined(&script).ok(), notes.join("\n"));
        assert_eq!(world.worker(&[], &script).env("PATH", path).run().ok(), notes[0]);
    });
}
