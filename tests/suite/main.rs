//! The test suite's own safeguards, each shown able to fail.

#[macro_use]
extern crate test_attribute;

mod attribute;
mod layers;
mod leftovers;
#[path = "../support/mod.rs"]
mod support;
