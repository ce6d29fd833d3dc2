//! Errors as programs read them, and the manual that messages point to.

use serde_json::Value;

use crate::support::{Run, once};

#[test]
fn with_json_an_error_ends_standard_error_with_its_kind() {
    once(|world| {
        let fails = |args: &str, kind: &str| {
            let ran = world.cli(args);
            let last = ran.exits(125).stderr.lines().last().unwrap();
            let line: Value =
                serde_json::from_str(last).unwrap_or_else(|_| panic!("{args}: {last}"));
            assert_eq!(line["error"]["kind"], kind, "{args}: {line}");
            assert!(line["error"]["what"].is_string(), "{line}");
        };
        fails("inspect --json nobody", "not_found");
        fails("ps --json --nonsense", "invalid_input");
        fails("run --json --name=- -- true", "invalid_input");
        fails("run --json --read=/proc -- true", "denied");
        fails("run --json --engine=direct -- true", "unsupported");
        world.sh(&["--name=w"], "echo theirs >README.md").ok();
        fails("rm --json w", "unapplied_work");
        fails("revoke --json w --all", "wrong_state");
        world.cli("lockdown on").ok();
        fails("run --json -- true", "denied");
        assert!(!world.cli("run -- true --json").exits(125).stderr.contains("\"kind\""));
    });
}

#[test]
fn every_topic_that_help_lists_or_a_message_names_can_be_read() {
    once(|world| {
        let help = world.cli("--help").ok();
        let (_, listed) = help.split_once("TOPIC`:").unwrap();
        let topics: Vec<_> =
            listed.split([',', '.']).map(str::trim).filter(|t| !t.is_empty()).collect();
        for topic in &topics {
            assert!(world.cli(&format!("help {topic}")).ok().starts_with("# "), "{topic}");
        }
        assert!(world.cli("help run").ok().contains("Usage: immure run"));

        let grep = |pattern: &str| {
            let mut grep = std::process::Command::new("grep");
            grep.args(["-rhoP", pattern, "src", "presets"]).current_dir(env!("CARGO_MANIFEST_DIR"));
            grep.run().stdout
        };
        let named = grep(r"immure help \K[a-z]+");
        assert!(
            named.lines().count() > 1 && named.lines().all(|one| topics.contains(&one)),
            "{named}"
        );
        assert_eq!(grep(r#"^(?!\s*//)(?!.*include_str).*\bdocs/\w+\.md.*"#), "");
    });
}
