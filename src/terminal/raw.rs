//! Holding the user's terminal: in raw mode for a private terminal, or only to show output.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::termios::{self, OptionalActions, Termios};

use super::ClipboardFilter;
use super::keeper::Tracker;
use crate::error::{Context, Result};

/// The user's terminal passes every key on while this lives.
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
        set(io::stdin(), &self.saved);
    }
}

/// A terminal whose keys do not reach the worker's. Dropping this undoes the worker's modes.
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

fn set(terminal: impl AsFd, settings: &Termios) {
    // Unread input goes: it may hold answers to the worker's queries, which a shell would run.
    let _ = termios::tcsetattr(terminal, OptionalActions::Flush, settings);
}

/// The keeper's way out of raw mode, on its standard error.
pub(super) fn put_back([input, output, control, local]: [u32; 4]) -> Result<()> {
    let mut settings = termios::tcgetattr(io::stderr()).context("the terminal is gone")?;
    // A shell that has taken the terminal back has chosen settings of its own, with signals on.
    if !settings.local_modes.contains(termios::LocalModes::ISIG) {
        settings.input_modes = termios::InputModes::from_bits_retain(input);
        settings.output_modes = termios::OutputModes::from_bits_retain(output);
        settings.control_modes = termios::ControlModes::from_bits_retain(control);
        settings.local_modes = termios::LocalModes::from_bits_retain(local);
    }
    set(io::stderr(), &settings);
    Ok(())
}
