//! Finds out whether an untrusted directory controls where a path leads.
//!
//! A directory controls the files in it, and also a file that is reached through a symlink in it,
//! wherever that link points. Directories are compared by device and inode, so a bind mount or
//! another spelling of one is still the same directory.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// As in the kernel.
const MAX_LINKS: usize = 40;

/// An absolute path, followed to its end.
pub struct SymlinkRoute {
    pub resolved: PathBuf,
    /// The end lies in the untrusted directory, or a symlink on the way does.
    pub inside: bool,
    /// The first symlink on the way that lies in the untrusted directory.
    pub planted_link: Option<PathBuf>,
    /// Some directory on the way lies in it, though `..` may lead out again.
    entered: bool,
    /// The error at the first name that could not be read. The rest was taken as written.
    broken: Option<io::Error>,
}

impl SymlinkRoute {
    /// Fails if `path` does not exist.
    pub fn follow(path: &Path, untrusted: &Path) -> io::Result<Self> {
        let mut route = Self::trace(path, untrusted)?;
        route.broken.take().map_or(Ok(route), Err)
    }

    fn trace(path: &Path, untrusted: &Path) -> io::Result<Self> {
        let identity = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino()));
        let untrusted_id = identity(untrusted).ok();
        let is_untrusted = |dir: &Path| {
            dir == untrusted || untrusted_id.is_some() && identity(dir).ok() == untrusted_id
        };
        let within = |path: &Path| path.ancestors().any(is_untrusted);
        let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut pending, mut resolved) = (steps(path), PathBuf::new());
        let (mut links, mut planted_link, mut entered, mut broken) = (0, None, false, None);
        while let Some(step) = pending.pop() {
            if step == ".." {
                resolved.pop();
            } else if step != "." {
                let next = resolved.join(step);
                let found =
                    fs::symlink_metadata(&next).map_err(|error| broken.get_or_insert(error));
                if !found.is_ok_and(|found| found.is_symlink()) {
                    entered |= is_untrusted(&next);
                    resolved = next;
                    continue;
                }
                links += 1;
                if links > MAX_LINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                pending.extend(steps(&fs::read_link(&next)?));
                planted_link = planted_link.or(within(&resolved).then_some(next));
            }
        }
        let inside = planted_link.is_some() || within(&resolved);
        Ok(Self { resolved, inside, planted_link, entered, broken })
    }
}

/// Whether `path`, which need not exist, leads into or through `dir`. A loop of symlinks counts.
pub fn passes_through(path: &Path, dir: &Path) -> bool {
    SymlinkRoute::trace(path, dir).ok().is_none_or(|route| route.entered)
}
