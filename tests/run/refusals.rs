//! What cannot be honoured exits 125 with its cause and remedy, and leaves nothing behind.

use crate::support::{Run, World, everywhere, once};
use crate::{assert_nothing_is_left, real_tool, text};

#[track_caller]
pub fn assert_refused(world: &World, flags: &[&str], words: &[&str]) {
    let before = world.fingerprint();
    let ran = world.sh(flags, "echo ran");
    ran.refused(words);
    assert_eq!(ran.stdout, "");
    assert_nothing_is_left(world);
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn an_unknown_key_is_refused_at_its_line() {
    everywhere(|world| {
        let policy = world.write(world.outside.join("policy.toml"), "[limits]\nmemroy = \"4g\"\n");
        assert_refused(world, &["--policy", text(&policy)], &["memroy", "policy.toml", "line 2"]);
    });
}

#[test]
fn a_policy_in_the_checkout_is_refused_until_it_is_trusted() {
    everywhere(|world| {
        world.write("immure.toml", "[env.set]\nGREETING = \"hello\"\n");
        assert_refused(world, &[], &["immure trust", "GREETING"]);
        world.cli("trust").ok();
        assert_eq!(world.sh(&[], "echo $GREETING").ok(), "hello");
    });
}

#[test]
fn a_policy_with_a_bom_and_crlf_loads_and_sizes_are_understood_in_each_spelling() {
    everywhere(|world| {
        for size in ["4g", "4GB", "4GiB"] {
            let policy =
                format!("\u{feff}[limits]\r\nmode = \"rlimit\"\r\nmemory = \"{size}\"\r\n");
            let policy = world.write(world.outside.join("policy.toml"), policy);
            assert_eq!(world.sh(&["--policy", text(&policy)], "ulimit -d").ok(), "4194304");
        }
    });
}

#[test]
fn a_forbidden_mount_is_refused_also_through_a_link() {
    everywhere(|world| {
        let key = world.write(world.home.join(".ssh/id_ed25519"), "private");
        let link = world.outside.join("innocent");
        std::os::unix::fs::symlink(key.parent().unwrap(), &link).unwrap();
        let cases = [
            ("--read", "~/.ssh", "credentials"),
            ("--read", text(&key), "lies under"),
            ("--read", text(&link), ".ssh"),
            ("--read", "../project/../.ssh", "credentials"),
            ("--scratch", "~", "contains"),
            ("--write", text(&world.state), "immure's own"),
            ("--read", text(crate::support::toolroot()), "immure's own"),
            ("--read", "/", "contains"),
            ("--read", "/proc/self", "/proc"),
            ("--read", "/var/run", "sockets"),
        ];
        for (flag, path, cause) in cases {
            assert_refused(world, &[flag, path], &["forbidden", cause]);
        }
    });
}

#[test]
fn a_credential_store_is_forbidden_where_it_really_is() {
    once(|world| {
        let moved = world.make_dir(world.outside.join("moved"));
        world.sh(&["--rm", "--read", text(&moved)], "true").ok();
        for variable in ["GNUPGHOME", "CARGO_HOME", "XDG_CONFIG_HOME", "SSH_AUTH_SOCK"] {
            let mut worker = world.worker(&["--read", text(&moved)], "true");
            worker.env(variable, moved.join("store")).run().refused(&["forbidden", "store"]);
        }
        std::os::unix::fs::symlink(&moved, world.home.join(".aws")).unwrap();
        assert_refused(world, &["--read", text(&moved)], &["credentials"]);
    });
}

#[test]
fn a_link_that_a_worker_could_have_planted_is_not_mounted_through() {
    everywhere(|world| {
        world.write(world.home.join("documents/notes"), "private");
        world.unconfined("ln -s ~/documents data; ln -s $PWD/data ~/hop; mkdir ~/out; ln -s ../documents ~/out/latest").ok();
        for path in ["data", "data/notes", "~/hop"] {
            assert_refused(world, &["--read", path], &["link", "documents"]);
        }
        assert_refused(
            world,
            &["--write", "~/out", "--read", "~/out/latest"],
            &["link", "documents"],
        );
        assert_eq!(world.sh(&["--read", "~/documents"], "cat ~/documents/notes").ok(), "private");
    });
}

#[test]
fn a_mount_that_cannot_be_what_it_says_is_refused() {
    once(|world| {
        let socket = world.outside.join("socket");
        let _listener = crate::reach::listen(&socket);
        let file = world.write(world.outside.join("file"), "");
        world.make_dir("src");
        assert_refused(world, &["--read", "~/absent"], &["No such file"]);
        assert_refused(world, &["--write", text(&socket)], &["`port` grant"]);
        assert_refused(world, &["--scratch", text(&file)], &["directory"]);
        assert_refused(world, &["--write", "."], &["checkout"]);
        assert_refused(world, &["--write", "src"], &["checkout"]);
        assert_refused(world, &["--env", "NOT_SET"], &["NOT_SET"]);
    });
}

#[test]
fn the_home_and_the_root_are_no_workspace() {
    once(|world| {
        for place in [&world.home, &world.dir, std::path::Path::new("/")] {
            world.worker(&[], "true").current_dir(place).run().refused(&["cannot be a workspace"]);
        }
        assert_nothing_is_left(world);
    });
}

#[test]
fn a_tool_with_one_changed_byte_is_refused() {
    everywhere(|world| {
        let toolroot = world.dir.join("toolroot");
        let with_own =
            |mut command: std::process::Command| command.env("IMMURE_TOOLROOT", &toolroot).run();
        let stand_in = |comment| {
            format!("#!/bin/sh\n# {comment}\nexec '{}' \"$@\"\n", text(&real_tool("crun")))
        };
        let crun = world.write_program(world.dir.join("tools/crun"), stand_in('a'));
        with_own(world.immure(["toolroot", "adopt", "crun", "--path", text(&crun)])).ok();
        for tool in ["podman", "conmon"].iter().filter(|_| world.engine == "podman") {
            with_own(world.immure(["toolroot", "adopt", tool, "--path", text(&real_tool(tool))]))
                .ok();
        }
        assert_eq!(with_own(world.worker(&["--rm"], "echo ran")).ok(), "ran");

        world.write_program(&crun, stand_in('b'));
        let ran = with_own(world.worker(&[], "echo ran"));
        ran.refused(&["pin of crun", "immure toolroot adopt"]);
        assert_eq!(ran.stdout, "");
        assert_nothing_is_left(world);
    });
}

#[test]
fn a_bad_command_line_exits_125() {
    once(|world| {
        world.cli("run").refused(&["nothing to run"]);
        for line in
            ["run --no-such-flag -- true", "run --memory lots -- true", "run --engine none -- true"]
        {
            world.cli(line).exits(125).says("error:");
        }
        for name in ["last", "../up", "two words", "", &"n".repeat(65)] {
            assert_refused(world, &["--name", name], &["cannot name an attempt"]);
        }
        assert_refused(world, &["--detach", "--timeout", "0"], &["timeout"]);
    });
}
