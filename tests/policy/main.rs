//! Where a run's policy comes from, and when it counts.

#[macro_use]
extern crate test_attribute;

mod sources;
#[path = "../support/mod.rs"]
mod support;
mod trust;

use support::{Ran, World};

/// A policy whose effect a worker can show.
fn marking(mark: &str) -> String {
    format!("[env.set]\nMARK = \"{mark}\"\n")
}

fn show_mark(world: &World, flags: &[&str]) -> Ran {
    world.sh(flags, "echo \"$MARK\"")
}
