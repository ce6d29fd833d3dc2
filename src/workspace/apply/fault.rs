//! Lets a test end an apply at each of its steps. Only the `test-hooks` feature builds it in.

use std::io;

/// `IMMURE_TEST_FAULT=kill:N` kills the process at the Nth call, and `full:N` fails that call as a
/// full disk would.
#[cfg(test_hooks)]
pub fn point() -> io::Result<()> {
    use std::sync::atomic::{AtomicU64, Ordering};

    use rustix::process::{Signal, getpid, kill_process};

    static CALLS: AtomicU64 = AtomicU64::new(1);
    let Ok(wanted) = std::env::var("IMMURE_TEST_FAULT") else { return Ok(()) };
    match wanted.strip_suffix(&format!(":{}", CALLS.fetch_add(1, Ordering::Relaxed))) {
        Some("kill") => Ok(kill_process(getpid(), Signal::KILL)?),
        Some("full") => Err(rustix::io::Errno::NOSPC.into()),
        _ => Ok(()),
    }
}

#[cfg(not(test_hooks))]
pub fn point() -> io::Result<()> {
    Ok(())
}
