//! Turns a directory of an image into one on the host that a workspace can be copied from.

use std::io;
use std::path::Path;

use rustix::fs::FileType;

use super::path::RelPath;
use super::tree::{Dir, Layers};

const MAX_POINTER: u64 = 4096;

impl Layers {
    /// Makes this directory's tree in the empty directory `to`, which must never be written.
    ///
    /// The image's author chose all of it, and git's paths would be read as the host's. So whatever
    /// could lead git out of the tree is left out.
    pub fn make_checkout(&self, to: &Path) -> io::Result<()> {
        self.link_into(&Dir::open(to)?, &RelPath::default(), &|path, dir, kind| match (
            path.name(),
            path.parent().names().any(|name| name == b".git"),
        ) {
            (b".git", _) => kind.is_file() && leads_to_top(path, dir),
            (b"alternates" | b"http-alternates" | b"commondir", true) => false,
            (_, true) => kind.is_file(),
            _ => matches!(kind, FileType::RegularFile | FileType::Symlink),
        })
    }
}

/// Whether the `.git` file at `path` names a directory in the top one's `.git`, as a submodule's does.
fn leads_to_top(path: &RelPath, dir: &Dir) -> bool {
    let text = dir.read(b".git", MAX_POINTER).ok().flatten().unwrap_or_default();
    let up = "../".repeat(path.parent().names().count());
    let rest = text.strip_prefix(format!("gitdir: {up}.git/").as_bytes());
    rest.is_some_and(|rest| !up.is_empty() && RelPath::parse(rest.trim_ascii_end()).is_some())
}
