//! Starts the podman of a build as uid 0 of namespaces of its own. Every other worker's filter
//! refuses the first step.

use std::ffi::OsString;
use std::io;

use crate::wire::Ids;
use crate::{sys, users};

pub fn run(argv: &[OsString]) -> io::Result<()> {
    users::enter_new(&Ids { uid: 0, gid: 0 })?;
    sys::process::unshare(sys::CLONE_NEWNS)?;
    sys::mount::stop_propagation()?;
    for path in ["/sys/fs/cgroup", "/run"] {
        sys::mount::mount("tmpfs", path.as_ref(), "mode=755".as_ref())?;
    }
    let env =
        Vec::from_iter(std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref())));
    Err(sys::process::exec(argv.first().ok_or(io::ErrorKind::NotFound)?, argv, &env))
}
