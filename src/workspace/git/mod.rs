//! Git, without running it on the host.
//!
//! The checkout's repository is read in-process. Where git itself is needed it runs confined, on
//! a scratch repository whose configuration is ours, so it obeys neither the checkout nor the
//! worker.

mod branch;
mod config;
mod filters;
mod flatten;
mod history;
mod install;
mod inventory;
mod obeyed;
mod objects;
mod private;
mod refs;
mod repo;
mod scratch;

pub use branch::{Branched, Taken};
pub use config::{Config, read_file};
pub use inventory::{missing_from_checkout, own_objects};
pub use obeyed::Obeyed;
pub use objects::Objects;
pub use private::{Copied, point_at_stores};
pub use refs::Refs;
pub use repo::Repo;

/// The most that is read of a configuration, ignore or attributes file.
pub const MAX_TEXT: u64 = 8 << 20;
