//! The copy of the checkout, and taking the work back, through the real binary.

#[macro_use]
extern crate test_attribute;

mod apply;
mod branch;
mod checkpoints;
mod copy;
mod damaged;
mod diff;
mod fetch;
mod git;
mod held;
mod hostile;
mod interrupted;
mod kept;
mod layouts;
mod lifecycle;
mod pool;
mod scene;
mod snapshot;
#[path = "../support/mod.rs"]
mod support;
