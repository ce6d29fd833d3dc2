//! `immure proof`, `export` and `verify`.

#[macro_use]
extern crate test_attribute;

mod bundle;
mod command;
mod engines;
#[path = "../support/mod.rs"]
mod support;
#[cfg(test_hooks)]
mod weakened;

use serde_json::Value;
use support::{Ran, Run, World};

/// The result of `immure proof --json`.
struct Proof {
    ran: Ran,
    checks: Vec<Value>,
}

impl Proof {
    #[track_caller]
    fn of(world: &World, args: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = world.immure([&["proof", "--json"], args].concat());
        let ran = command.env("TMPDIR", &world.outside).envs(variables.iter().copied()).run();
        let report: Value =
            serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr));
        assert_eq!(report["engine"], *world.engine);
        assert_left_nothing(world);
        Self { ran, checks: report["checks"].as_array().unwrap().clone() }
    }

    fn ids_where(&self, wanted: impl Fn(&Value) -> bool) -> Vec<&str> {
        self.checks
            .iter()
            .filter(|check| wanted(check))
            .map(|check| check["id"].as_str().unwrap())
            .collect()
    }
}

#[track_caller]
fn assert_left_nothing(world: &World) {
    assert_eq!(std::fs::read_dir(&world.outside).unwrap().count(), 0, "the proof left files");
    let scratch = world.outside.to_str().unwrap();
    support::eventually("the proof's processes are gone", || {
        support::processes_with(scratch).is_empty()
    });
}
