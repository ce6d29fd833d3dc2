//! `init hold`: stands in for a PID namespace where there is none.
//!
//! Init runs as its child. However init ends, its descendants come here, and this process exits
//! only once it has killed and reaped them all.

use std::io;

use crate::sys::process;
use crate::wire::CONTROL_FD;
use crate::{keep, pid1, sys};

pub fn run(startup: process::Startup) -> io::Result<()> {
    process::become_subreaper()?;
    let Some(init) = process::fork(0)? else {
        process::become_subreaper()?;
        return pid1::run(startup, None);
    };
    drop(startup.inherited(CONTROL_FD)?);
    let signals = sys::event::Signals::catch([sys::SIGCHLD, sys::SIGTERM].into_iter())?;
    while process::wait(init, sys::WNOHANG)?.is_none() && signals.next()? == sys::SIGCHLD {}
    keep::kill_descendants();
    Ok(())
}
