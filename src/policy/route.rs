//! Whether the checkout has a say in where a path leads.
//!
//! The checkout is hostile. It controls a file that lies in it, and also one that is reached
//! through a link that lies in it, wherever that link points. Directories are compared by device
//! and inode, so a bind mount or another spelling of the checkout is still the checkout.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// As in the kernel.
const MAX_LINKS: usize = 40;

/// An absolute path, followed to its end.
pub struct Route {
    pub resolved: PathBuf,
    /// The end lies in the checkout, or a link on the way does.
    pub inside: bool,
    /// A link on the way lies in the checkout.
    pub redirected: bool,
}

impl Route {
    pub fn follow(path: &Path, checkout: &Path) -> io::Result<Self> {
        let identity = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino()));
        let checkout = match identity(checkout) {
            // On a remote host the checkout is absent, and so controls nothing.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let within = |dir: &Path| {
            dir.ancestors().any(|dir| identity(dir).is_ok_and(|dir| Some(dir) == checkout))
        };
        let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();

        let (mut pending, mut resolved) = (steps(path), PathBuf::new());
        let (mut links, mut redirected) = (0, false);
        while let Some(step) = pending.pop() {
            if step == ".." {
                resolved.pop();
            } else if step != "." {
                let next = resolved.join(step);
                if !fs::symlink_metadata(&next)?.is_symlink() {
                    resolved = next;
                    continue;
                }
                links += 1;
                if links > MAX_LINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                redirected |= within(&resolved);
                pending.extend(steps(&fs::read_link(&next)?));
            }
        }
        Ok(Self { inside: redirected || within(&resolved), resolved, redirected })
    }
}
