//! Ordinary work that other sandboxes have broken.

mod layouts;
mod packages;
mod publish;
mod registry;
#[path = "../support/mod.rs"]
mod support;
mod tools;
