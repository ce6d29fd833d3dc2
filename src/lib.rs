#![doc = include_str!("api/manual.md")]
// Much of the core is reached only from the command line.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod api;
mod base;
#[cfg(feature = "cli")]
mod bundle;
#[cfg(feature = "cli")]
mod cli;
mod engine;
mod host;
mod image;
mod init;
mod plan;
mod policy;
#[cfg(feature = "cli")]
mod proof;
mod record;
mod relay;
mod remote;
#[cfg(feature = "cli")]
mod rpc;
mod sandbox;
mod seccomp;
mod service;
mod store;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod toolroot;
mod workspace;

pub use api::*;
pub use base::error::{Error, ErrorKind, Result};

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as cli_main;

/// Runs one of the targets of `make fuzz`.
#[cfg(fuzzing)]
pub fn fuzz(target: &str, bytes: &[u8]) {
    match target {
        "terminal" => cli::fuzz_terminal(bytes),
        _ => assert!(relay::fuzz::run(target, bytes), "there is no target {target}"),
    }
}
