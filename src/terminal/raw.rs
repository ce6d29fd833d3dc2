//! Raw mode, and the way back from it on every ending.
//!
//! No handler runs for SIGKILL, so the way back is held by another process: a keeper that waits
//! for its pipe to close. That covers every other fatal signal as well.

use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::sys::signal::SigSet;
use rustix::termios::{self, OptionalActions, Termios};

use super::ClipboardFilter;
use super::modes::Tracker;
use crate::error::{Context, Result};

/// The hidden command that runs [`keep`].
pub const KEEPER_COMMAND: &str = "keep-terminal";

/// The user's terminal passes every key on while this lives.
pub struct RawMode {
    saved: Termios,
    keeper: Child,
    way_back: Arc<Mutex<WayBack>>,
}

struct WayBack {
    undo: String,
    to_keeper: Option<ChildStdin>,
}

fn lock(way_back: &Mutex<WayBack>) -> MutexGuard<'_, WayBack> {
    way_back.lock().unwrap_or_else(PoisonError::into_inner)
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        const WHAT: &str = "cannot put the terminal in raw mode";
        let saved = termios::tcgetattr(io::stdin()).context(WHAT)?;
        let terminal = rustix::io::fcntl_dupfd_cloexec(io::stdin(), 3).context(WHAT)?;
        // Raw mode changes only these, so the keeper can rebuild the rest from the terminal.
        let changed = [
            saved.input_modes.bits(),
            saved.output_modes.bits(),
            saved.control_modes.bits(),
            saved.local_modes.bits(),
        ];
        let mut keeper = Command::new("/proc/self/exe")
            .arg0("immure")
            .arg(KEEPER_COMMAND)
            .args(changed.map(|bits| bits.to_string()))
            .current_dir("/")
            .stdin(Stdio::piped())
            .stderr(terminal)
            // Out of reach of a signal to the whole job.
            .process_group(0)
            .spawn()
            .context("cannot start the process that restores the terminal")?;
        let way_back = WayBack { undo: String::new(), to_keeper: keeper.stdin.take() };
        let entered = Self { saved, keeper, way_back: Arc::new(Mutex::new(way_back)) };

        let mut raw = entered.saved.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).context(WHAT)?;
        Ok(entered)
    }

    /// The filter for the worker's output, which also notes the modes to undo.
    pub fn filter(&self) -> ClipboardFilter {
        let way_back = Arc::clone(&self.way_back);
        ClipboardFilter::tracking(Tracker::new(move |undo| {
            let mut way_back = lock(&way_back);
            undo.clone_into(&mut way_back.undo);
            if let Some(pipe) = &mut way_back.to_keeper {
                let _ = pipe.write_all(format!("{undo}\n").as_bytes());
            }
        }))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = self.keeper.kill();
        let _ = self.keeper.wait();
        let mut way_back = lock(&self.way_back);
        way_back.to_keeper = None;
        restore(io::stdin(), &self.saved, &way_back.undo);
    }
}

fn restore(terminal: impl std::os::fd::AsFd, saved: &Termios, undo: &str) {
    let _ = io::stdout().write_all(undo.as_bytes()).and_then(|()| io::stdout().flush());
    // Unread input goes: it may hold answers to the worker's queries, which a shell would run.
    let _ = termios::tcsetattr(terminal, OptionalActions::Flush, saved);
}

/// The keeper. Standard input brings the sequences to write, and standard error is the terminal.
pub fn keep([input, output, control, local]: [u32; 4]) -> Result<()> {
    // With SIGTTOU blocked, a process in the background may set the terminal.
    SigSet::all().thread_block().context("cannot block signals")?;
    let undo = io::stdin().lock().lines().map_while(io::Result::ok).last().unwrap_or_default();

    let mut settings = termios::tcgetattr(io::stderr()).context("the terminal is gone")?;
    // A shell that has taken the terminal back has chosen settings of its own, with signals on.
    if !settings.local_modes.contains(termios::LocalModes::ISIG) {
        settings.input_modes = termios::InputModes::from_bits_retain(input);
        settings.output_modes = termios::OutputModes::from_bits_retain(output);
        settings.control_modes = termios::ControlModes::from_bits_retain(control);
        settings.local_modes = termios::LocalModes::from_bits_retain(local);
    }
    restore(io::stderr(), &settings, &undo);
    Ok(())
}
