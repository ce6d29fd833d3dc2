//! The copy of the checkout, and taking its changes back.
//!
//! A workspace is a directory, of which the worker sees only `tree`:
//!
//! | name | holds |
//! |---|---|
//! | `tree/` | the copy, with its private git directories; only what changed, once the pool has the rest |
//! | `overlays/` | what the worker wrote to caches that are overlays |
//! | `manifest.json` | the repositories, the rules and the symlinks as they were at the start |
//! | `index` | every file and directory as it was at the start, and whether it has left the tree |
//! | `manifest.backup.json`, `index.backup` | copies of those two, made at settlement |
//! | `contents/` | the bytes of files that have left the tree, or that git could not give back |
//! | `checkpoints/` | for each, a `tree/` of what had changed, an `index`, a `home/` and any `root/` |
//! | `kept` | the starting bytes of changed files |
//! | `originals.json` | where in `kept` the bytes are that were added at settlement |
//! | `applies/` | a journal for each apply |
//! | `branched.json` | the work that has left on a branch |
//!
//! None of these records the directory's own path, so it can be moved.

pub mod additions;
pub mod apply;
mod checkpoint;
mod confined;
mod contents;
mod fork;
mod from_image;
mod git;
pub mod hidden;
mod index;
mod manifest;
pub mod mounts;
mod open;
mod path;
mod pool;
mod recycle;
mod review;
mod rules;
pub mod snapshot;
#[cfg(test)]
mod tests;
mod transfer;
mod tree;
mod unchanged;
mod untaken;
mod uv;

pub use self::apply::{
    Applied, ApplyRequest, Effect, Undone, has_open_journal, has_staging_directory,
};
pub use self::checkpoint::{Checkpoint, Checkpointer};
pub use self::confined::{Confined, FrozenTree, Job, Output};
pub use self::contents::own_disk_usage;
pub use self::git::{BranchRequest, Branched, Fetched, WorkerRepository};
pub use self::mounts::{Mounts, Placement};
pub use self::open::Workspace;
pub use self::path::RelPath;
pub use self::pool::{POOL, Pool};
pub use self::review::{Change, ChangeSet, FilePatch, HeldBack, Omission};
pub use self::snapshot::{CheckoutScan, Options, Progress};
pub use self::transfer::Download;
pub use self::tree::{
    Layers, disk_usage, disk_usage_since, receive_tree, remove_tree, scan_home, send_tree,
};
pub use self::untaken::Untaken;
