//! What `#[test]` adds to each test.

use std::process::Command;
use std::time::Duration;

use crate::support::{Ran, Run, Watchdog};

const INNER: &str = "IMMURE_TEST_INNER";

/// Runs the calling test again in a new process, under `env OPTIONS`. `None` in that process.
fn again(options: &[&str]) -> Option<Ran> {
    let name = std::thread::current().name().unwrap().to_owned();
    let mut test = Command::new("env");
    test.args(options).arg(std::env::current_exe().unwrap());
    test.args(["--exact", &name, "--nocapture"]).env(INNER, "1");
    std::env::var_os(INNER).is_none().then(|| test.run())
}

#[test(anywhere)]
fn a_test_passes_on_no_signal_that_its_caller_ignored_or_blocked() {
    let (hostile, list) =
        (["--ignore-signal=HUP,INT", "--block-signal=TERM"], "--list-signal-handling");
    let Some(inner) = again(&hostile) else {
        return assert_eq!(Command::new("env").args([list, "true"]).run().stderr, "");
    };
    assert!(inner.ok().contains("1 passed"));
    let control = Command::new("env").args(hostile).args(["env", list, "true"]).run();
    control.says("HUP").says("INT").says("TERM");
}

#[test(anywhere)]
fn a_test_that_hangs_is_named_and_fails() {
    let Some(inner) = again(&[]) else {
        drop(Watchdog::start("finished", Duration::from_secs(1)));
        let _watchdog = Watchdog::start("hanging", Duration::from_millis(1500));
        return std::thread::sleep(Duration::from_secs(60));
    };
    inner.exits(101).says("TIMED OUT hanging");
}

#[test(anywhere)]
fn every_test_binary_uses_the_attribute() {
    let tests = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests")).unwrap();
    let roots = tests.map(|entry| entry.unwrap().path().join("main.rs"));
    let line = "#[macro_use]\nextern crate test_attribute;";
    let lacking: Vec<_> = (roots.filter(|root| root.exists()))
        .filter(|root| !std::fs::read_to_string(root).unwrap().contains(line))
        .collect();
    assert!(lacking.is_empty(), "add these lines to {lacking:?}:\n{line}");
}
