//! Resolves symlinks in host paths, and finds programs on the host.

use std::ffi::OsStr;
use std::path::Component;
use std::path::{Path, PathBuf};

use super::route;
use crate::base::Context;

/// Resolves the symlinks in the part of `path` that exists.
pub fn resolve(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(resolved), ..) => resolved,
        (Err(_), Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    }
}

/// Takes each `..` out of an absolute path, as if it had no symlink.
pub fn normalised(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
        plain
    })
}

/// Finds a program in the system's directories. `PATH` is not used, as it can lead into a checkout.
pub fn system_program(name: &str) -> Option<PathBuf> {
    (["/usr/bin", "/bin", "/run/current-system/sw/bin"].iter())
        .map(|directory| Path::new(directory).join(name))
        .find(|path| path.exists())
}

/// Lists the executables called `name` in the directories of `search`, which is a `PATH`.
/// Relative directories are skipped, since they lead into the checkout.
pub fn search_path(search: &OsStr, name: &Path) -> impl Iterator<Item = PathBuf> {
    let directories = std::env::split_paths(search).filter(|directory| directory.is_absolute());
    directories.map(move |directory| directory.join(name)).filter(|path| is_executable(path))
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Finds the first `name` on `PATH` that the untrusted `checkout` does not control.
pub fn program_outside(context: &Context, checkout: Option<&Path>, name: &str) -> Option<PathBuf> {
    search_path(context.variable("PATH")?, name.as_ref())
        .find(|path| checkout.is_none_or(|root| !route::passes_through(path, root)))
}
