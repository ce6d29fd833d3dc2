//! What other programs build on: the Rust API, `run --events`, the schemas and generated files.

#[macro_use]
extern crate test_attribute;

mod authority;
mod events;
mod generated;
mod harness;
mod life;
mod review;
mod sandboxes;
mod schemas;
#[path = "../support/mod.rs"]
mod support;
