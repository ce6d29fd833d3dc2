//! What the relay needs of the worker's git repository, and the workspace provides.
//!
//! A mirror is a bare repository on the host, which the user's git fills from a remote.

use std::path::Path;

use crate::base::Result;

/// The file in a quarantine that holds the pack which the worker sent.
pub const INCOMING_PACK: &str = "incoming.pack";

/// Each method blocks, and runs git only confined.
pub trait Repository: Send + Sync {
    /// Makes an empty mirror in `dir`, which borrows the checkout's objects.
    fn make_mirror(&self, dir: &Path) -> Result<()>;

    /// The refs of the mirror that a worker who pushes may know of.
    fn advertise(&self, mirror: &Path) -> Result<Advertisement>;

    /// Answers one request of git's fetch protocol, or with `None` lists the refs.
    fn upload_pack(&self, mirror: &Path, request: Option<&[u8]>) -> Result<Vec<u8>>;

    /// Checks the pack in `quarantine`, and leaves what `updates` need there as an object store.
    fn check_push(
        &self,
        mirror: &Path,
        quarantine: &Path,
        updates: &[RefUpdate],
    ) -> Result<Vec<CheckedUpdate>>;
}

pub struct Advertisement {
    /// `sha1` or `sha256`.
    pub object_format: &'static str,
    /// Each name with its id.
    pub refs: Vec<(String, String)>,
}

/// One ref of a push. An id is `None` where the ref does not exist.
#[derive(Debug, Clone, PartialEq)]
pub struct RefUpdate {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub struct CheckedUpdate {
    /// With the ids as they are and will be at the remote.
    pub update: RefUpdate,
    /// Whether it drops commits or moves a tag.
    pub is_forced: bool,
    /// The held-back paths that its new commits touch, each with the reason.
    pub held: Vec<(String, String)>,
    /// Why no grant can allow it, if that is so.
    pub fault: Option<String>,
}
