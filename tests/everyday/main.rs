//! Ordinary work that other sandboxes have broken.

#[macro_use]
extern crate test_attribute;

mod layouts;
mod maven;
mod packages;
mod projects;
mod publish;
mod registry;
#[path = "../support/mod.rs"]
mod support;
mod tools;
