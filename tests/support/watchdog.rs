//! A time limit for a whole test, which bounds every wait in it.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Ends the test binary unless it is dropped in time. A blocked thread cannot be failed alone.
pub struct Watchdog {
    _running: Sender<()>,
}

impl Watchdog {
    pub fn start(test: &'static str, limit: Duration) -> Self {
        let (running, finished) = mpsc::channel();
        std::thread::spawn(move || {
            if finished.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                // `eprintln!` would be captured by the harness, and lost.
                let _ = writeln!(std::io::stderr(), "TIMED OUT {test}: not done after {limit:?}");
                std::process::exit(101);
            }
        });
        Self { _running: running }
    }
}
