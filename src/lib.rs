#![doc = include_str!("api/manual.md")]

mod api;
mod attempt;
mod bundle;
mod cli;
mod dirs;
mod engine;
mod error;
mod frames;
mod host;
mod init;
mod limits;
mod plan;
mod policy;
mod proof;
mod relay;
mod runtime;
mod seccomp;
mod settings;
mod sync;
#[allow(unsafe_code)]
mod sys;
mod terminal;
mod text;
mod toolroot;
mod units;
mod workspace;

pub use api::*;
pub use error::{Error, ErrorKind, Result};

#[doc(hidden)]
pub use cli::main as cli_main;
