//! Reading, copying and removing trees that a worker may have shaped.
//!
//! A tree is reached only through a handle on its root, one name at a time, and no call follows
//! a link. Only regular files are read, and they are opened without blocking, so a FIFO that
//! takes a file's place stalls nothing. Holes in a file are skipped rather than read.

mod content;
mod dir;
mod layers;
mod mirror;
mod node;
mod parallel;
mod search;
mod stream;
mod sweep;

pub use self::content::{Content, Pack};
pub use self::dir::{Dir, Listed, numbered};
pub use self::layers::Layers;
pub use self::mirror::{Listing, Mirror, WriteGuard};
pub use self::node::{Node, Stamp};
pub use self::parallel::{drop_aside, in_parallel, side_by_side};
pub use self::search::{find_repositories, scan_home};
pub use self::stream::{receive_tree, send_tree};
pub use self::sweep::{disk_usage, disk_usage_since, remove_in, remove_tree};

/// Directories nested deeper than this are not copied, compared or applied.
pub const MAX_DEPTH: usize = 128;
/// Paths longer than this are not copied, compared or applied. Most programs cannot open them.
pub const MAX_PATH: usize = 3800;
