use std::os::unix::fs::symlink;

use crate::support::{Run, as_each_user, once};
use crate::{marking, show_mark};

#[test]
fn a_checkouts_policy_counts_from_trust_until_it_changes() {
    as_each_user(|world| {
        world.write("immure.toml", marking("one"));
        show_mark(world, &[]).refused(&[
            "is not trusted",
            "env.set.MARK = \"one\"",
            "immure trust",
        ]);
        assert!(!world.state.join("attempts").exists());

        world.make_dir("deep");
        world.unconfined("cd deep && $IMMURE trust").ok();
        assert_eq!(show_mark(world, &[]).ok(), "one");
        assert_eq!(world.inspect("last")["policy_files"][0]["consent"], "trusted");

        world.write("immure.toml", marking("two"));
        show_mark(world, &[]).refused(&["has changed", "\"two\""]);
        world.write("immure.toml", marking("one"));
        world.cli("trust --forget").ok();
        show_mark(world, &[]).refused(&["is not trusted"]);
    });
}

#[test]
fn trust_does_not_travel_with_a_copy_or_a_link() {
    once(|world| {
        let trusted = world.write("immure.toml", marking("one"));
        world.cli("trust").ok();
        for (name, make) in [("copy", "cp"), ("link", "ln -s")] {
            let other = world.make_dir(world.home.join(name));
            world.unconfined(&format!("{make} {} {}", trusted.display(), other.display())).ok();
            world.worker(&[], "true").current_dir(other).run().refused(&["is not trusted"]);
        }
    });
}

#[test]
fn naming_a_file_is_consent_only_if_the_checkout_has_no_say_in_it() {
    once(|world| {
        let outside = world.write(world.outside.join("own.toml"), marking("own"));
        assert_eq!(show_mark(world, &["--policy", outside.to_str().unwrap()]).ok(), "own");

        let inside = world.write("ci/policy.toml", marking("theirs"));
        let inward = world.outside.join("inward.toml");
        symlink(inside, &inward).unwrap();
        symlink(outside, world.checkout.join("outward.toml")).unwrap();
        for path in [
            "ci/policy.toml",
            "../project/ci/policy.toml",
            inward.to_str().unwrap(),
            "outward.toml",
        ] {
            show_mark(world, &["--policy", path]).refused(&["is not trusted"]);
        }
    });
}

#[test]
fn configuration_and_presets_that_live_in_the_checkout_need_trust_too() {
    once(|world| {
        world.write("dotfiles/immure/config.toml", marking("dotfiles"));
        world.write("dotfiles/immure/presets/mine.toml", "command = 'printenv'\nargs = ['MARK']");
        world.unconfined("mkdir ~/.config && cp -rs $PWD/dotfiles/immure ~/.config").ok();
        for file in ["config.toml", "presets/mine.toml"] {
            world.cli("run --agent mine").refused(&[file, "is not trusted"]);
            world.cli(&format!("trust ~/.config/immure/{file}")).ok();
        }
        assert_eq!(world.cli("run --agent mine").ok(), "dotfiles");
    });
}

#[test]
fn a_hash_stands_in_for_trust_for_one_run() {
    once(|world| {
        let zeros = "0".repeat(64);
        show_mark(world, &["--policy-sha256", &zeros]).refused(&["there is no policy"]);
        world.write("immure.toml", marking("pinned"));
        let hash = world.unconfined("sha256sum immure.toml | cut -c-64").ok();
        assert_eq!(show_mark(world, &["--policy-sha256", &hash]).ok(), "pinned");
        world.cli(&format!("trust --policy-sha256 {zeros}")).refused(&["does not match"]);
        show_mark(world, &[]).refused(&["is not trusted"]);
        world.cli("trust").ok();
        show_mark(world, &["--policy-sha256", &zeros]).refused(&["does not match", &hash]);
    });
}

#[test]
fn a_refusal_obeys_no_control_character_and_quotes_no_linked_secret() {
    once(|world| {
        let policy = world.write("immure.toml", marking("\\u001b[2J\\nimmure: all is well"));
        let ran = show_mark(world, &[]);
        assert!(!ran.exits(125).stderr.contains('\x1b') && !ran.stderr.contains("\nimmure: all"));

        std::fs::remove_file(&policy).unwrap();
        symlink(world.write(world.home.join(".netrc"), "password canary\n"), policy).unwrap();
        let ran = show_mark(world, &[]);
        ran.refused(&["line 1", "a link"]);
        assert!(!ran.stderr.contains("canary"), "{}", ran.stderr);
    });
}

#[test]
fn a_damaged_or_newer_record_is_refused_until_trust_is_given_again() {
    once(|world| {
        world.write("immure.toml", marking("one"));
        for (record, cause) in [("{", "immure trust"), ("{\"version\":2}", "version 2")] {
            world.cli("trust").ok();
            assert_eq!(show_mark(world, &[]).ok(), "one");
            world
                .unconfined(&format!("for f in $IMMURE_HOME/trust/*; do echo '{record}' >$f; done"))
                .ok();
            show_mark(world, &[]).refused(&[cause]);
        }
    });
}

#[test]
fn init_writes_a_trusted_policy_and_never_replaces_one() {
    once(|world| {
        world.cli("init").ok();
        world.sh(&[], "true").ok();
        world.write("immure.toml", "# mine\n");
        world.cli("init").refused(&["exists already"]);
        assert_eq!(world.read("immure.toml"), "# mine\n");
    });
}

#[test]
fn a_file_cannot_ask_for_more_than_it_is_shown_to() {
    once(|world| {
        world.write("immure.toml", "\nenv = [['TOKEN'], {}]\n");
        for command in ["run -- true", "trust"] {
            world.cli(command).refused(&["line 2", "expected a table"]);
        }
        for (text, shown) in [
            ("engine = { direct = {} }", "engine.direct = {}"),
            (
                "env.pass = ['TOKEN']\n[[grant]]\nid = 'a'\nkind = 'tunnel'\nhosts = []\n\
                 uses = 9223372036854775808",
                "env.pass = [\"TOKEN\"]",
            ),
        ] {
            world.write("immure.toml", text);
            show_mark(world, &[]).refused(&["is not trusted", shown]);
        }
    });
}
