//! `--remote` and `batch`, against a real sshd on loopback. `tests/cluster` has the clusters.

#[macro_use]
extern crate test_attribute;

#[path = "../support/mod.rs"]
mod support;

mod batch;
mod breaks;
mod ssh;
