//! Completions and man pages.

use std::process::Command;

use crate::support::{Run, executable};

fn immure(line: &str) -> Command {
    let mut command = Command::new(executable());
    command.args(line.split(' '));
    command
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, immure("completions bash").run().ok()).unwrap();
    let complete = |line: &str| {
        let ask = r#". "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _immure immure "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}""#;
        Command::new("bash").args(["-c", ask]).arg(script.path()).args(line.split(' ')).run().ok()
    };
    assert_eq!(complete("immure revo"), "revoke");
    assert_eq!(complete("immure run --all"), "--allow");
    assert_eq!(complete("immure run --engine pod"), "podman");
}

#[test]
fn other_shells_have_completions_too() {
    for shell in ["zsh", "fish"] {
        assert!(immure(&format!("completions {shell}")).run().ok().contains("policy-sha256"));
    }
}

#[test]
fn each_command_has_a_man_page() {
    let dir = tempfile::tempdir().unwrap();
    immure("man --dir").arg(dir.path().join("man1")).run().ok();
    let page = |name| std::fs::read_to_string(dir.path().join(format!("man1/{name}.1"))).unwrap();
    assert!(page("immure").contains(r"immure\-run(1)"));
    assert!(page("immure-run").contains(r"\-\-allow"));
    assert_eq!(
        immure("man toolroot install").run().ok(),
        page("immure-toolroot-install").trim_end()
    );
    immure("man walk").run().refused(&["no command walk"]);
}
