//! One behaviour suite for every engine, and what is particular to each.

#[macro_use]
extern crate test_attribute;

#[path = "../support/mod.rs"]
mod support;

mod behaviour;
mod choice;
mod endings;
mod landlock;

use support::{Who, World, hello_server, server};

const ENGINES: [&str; 6] = ["crun", "podman", "bwrap", "gvisor", "landlock", "direct"];

fn on_every_engine(test: impl Fn(&World)) {
    support::across(&[Who::User, Who::Root], &ENGINES, test);
}
