//! Confine a whole coding agent on Linux, without root.
#![allow(dead_code)]

mod cli;
mod dirs;
mod error;
mod policy;
mod proof;
mod relay;
mod seccomp;
mod terminal;
mod text;
mod toolroot;
mod units;
mod workspace;

pub use error::{Error, Result};

#[doc(hidden)]
pub use cli::main as cli_main;
