//! The copy of the checkout, and taking its changes back.
//!
//! A workspace is a directory, of which the worker sees only `tree`:
//!
//! | name | holds |
//! |---|---|
//! | `tree/` | the copy, with its private git directories |
//! | `overlays/` | what the worker wrote to caches |
//! | `manifest.json` | every path of the copy as it was at the start |
//! | `manifest.backup.json` | a copy of it, made at settlement |
//! | `kept` | the starting bytes of changed files, and of those that git could not give back |
//! | `originals.json` | where in `kept` the bytes are that were added at settlement |
//! | `applies/` | a journal for each apply |
//! | `branched.json` | the work that has left on a branch |
//!
//! None of these records the directory's own path, so it can be moved.

pub mod apply;
mod confined;
mod git;
pub mod hidden;
mod manifest;
pub mod mounts;
mod open;
mod path;
mod review;
mod rules;
pub mod snapshot;
#[cfg(test)]
mod tests;
mod tree;
mod untaken;

pub use self::apply::{
    Applied, ApplyRequest, Effect, Undone, has_open_journal, has_staging_directory,
};
pub use self::confined::{Confined, Job, Output, Settlement};
pub use self::git::Branched;
pub use self::mounts::{Mounts, Placement};
pub use self::open::Workspace;
pub use self::path::RelPath;
pub use self::review::{Change, ChangeSet, FilePatch, HeldBack, Omission};
pub use self::snapshot::{CheckoutScan, Options};
pub use self::tree::{
    disk_usage, disk_usage_since, receive_tree, remove_tree, scan_home, send_tree,
};
pub use self::untaken::Untaken;
