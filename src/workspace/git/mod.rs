//! Git, without running it on the host.
//!
//! The checkout's repository is read in-process. Where git itself is needed it runs confined, on
//! a scratch repository whose configuration is ours, so it obeys neither the checkout nor the
//! worker. Only `sign` runs the user's git, on commits that were checked.

mod branch;
mod check;
mod config;
mod exec_paths;
mod fetch;
mod filters;
mod flatten;
mod history;
mod install;
mod inventory;
mod location;
mod mirror;
mod objects;
mod private;
mod refs;
mod repo;
mod scratch;
mod sign;
mod taken;

pub use self::branch::{BranchRequest, Branched};
pub use self::config::{Config, MAX_TEXT, read_file};
pub use self::exec_paths::GitExecPaths;
pub use self::fetch::Fetched;
pub use self::inventory::{missing_from_checkout, own_objects};
pub use self::mirror::WorkerRepository;
pub use self::objects::Objects;
pub use self::private::{Copied, PendingIndex, point_at_stores};
pub use self::refs::Refs;
pub use self::repo::Repo;
pub use self::taken::Taken;
