//! Reading, copying and removing trees that a worker may have shaped.
//!
//! A tree is reached only through a handle on its root, one name at a time, and no call follows
//! a link. Only regular files are read, and they are opened without blocking, so a FIFO that
//! takes a file's place stalls nothing. Holes in a file are skipped rather than read.

mod content;
mod dir;
mod node;
mod search;
mod stream;
mod sweep;

pub use content::{Content, Pack};
pub use dir::{Dir, Listed};
pub use node::{Node, Stamp, mtime_of};
pub use search::{find_repositories, survey_home};
pub use stream::{receive_tree, send_tree};
pub use sweep::{disk_usage, disk_usage_since, remove_in, remove_tree};

/// Directories nested deeper than this are not copied, compared or applied.
pub const MAX_DEPTH: usize = 128;
/// Nor are longer paths, which most programs cannot open.
pub const MAX_PATH: usize = 3800;
