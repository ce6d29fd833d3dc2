//! Holding the user's terminal: in raw mode for a private terminal, or only to show output.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::termios::{self, OptionalActions, Termios};

use super::filter::ClipboardFilter;
use super::keeper::{Tracker, set_attributes};
use crate::base::{Result, ResultExt};

/// Keeps the user's terminal in raw mode until it is dropped.
pub struct RawMode {
    saved: Termios,
    tracker: Tracker,
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        const WHAT: &str = "cannot put the terminal in raw mode";
        let saved = termios::tcgetattr(io::stdin()).context(WHAT)?;
        // Raw mode changes only these, so the keeper can rebuild the rest from the terminal.
        let changed = [
            saved.input_modes.bits(),
            saved.output_modes.bits(),
            saved.control_modes.bits(),
            saved.local_modes.bits(),
        ];
        let tracker = Tracker::new(rustix::stdio::stdout());
        (tracker.keep_settings(changed))
            .context("cannot start the process that restores the terminal")?;
        let entered = Self { saved, tracker };

        let mut raw = entered.saved.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).context(WHAT)?;
        Ok(entered)
    }

    /// The filter for the worker's output, which also notes the modes to undo.
    pub fn filter(&self) -> ClipboardFilter {
        ClipboardFilter::tracking(self.tracker.clone())
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        self.tracker.restore();
        set_attributes(io::stdin(), &self.saved);
    }
}

/// A terminal that only shows the worker's output. Dropping this undoes the worker's modes.
pub struct OneWay(Tracker);

impl OneWay {
    pub fn new(terminal: BorrowedFd<'static>) -> Self {
        Self(Tracker::new(terminal))
    }

    /// As [`RawMode::filter`], but it also drops what the terminal would reply to.
    pub fn filter(&self) -> ClipboardFilter {
        ClipboardFilter::tracking(self.0.clone()).without_queries()
    }
}

impl Drop for OneWay {
    fn drop(&mut self) {
        self.0.restore();
    }
}
