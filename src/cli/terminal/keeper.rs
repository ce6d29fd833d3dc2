//! Restores the user's terminal however immure ends.
//!
//! No handler runs for SIGKILL, so a separate process, the keeper, does it when its pipe closes.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use nix::sys::signal::SigSet;
use rustix::termios::{self, OptionalActions, Termios};

use super::modes::Modes;
use crate::base::{Result, ResultExt, sync};

/// The hidden command that runs [`keep`].
pub const KEEPER_COMMAND: &str = "keep-terminal";

/// Follows the modes of one terminal, for every filter that writes to it.
#[derive(Clone)]
pub(super) struct Tracker(Arc<Mutex<WayBack>>);

struct WayBack {
    terminal: BorrowedFd<'static>,
    modes: Modes,
    /// The undo sequences that the keeper has now.
    told: String,
    keeper: Keeper,
}

enum Keeper {
    /// No keeper has started. Most output changes no mode, and needs none.
    NotYet,
    Waiting(Child),
    Gone,
}

impl Tracker {
    pub fn new(terminal: BorrowedFd<'static>) -> Self {
        let (modes, told) = Default::default();
        Self(Arc::new(Mutex::new(WayBack { terminal, modes, told, keeper: Keeper::NotYet })))
    }

    fn lock(&self) -> MutexGuard<'_, WayBack> {
        sync::lock(&self.0)
    }

    /// Starts the keeper now, to put back the line `settings` of standard input as well.
    pub fn keep_settings(&self, settings: [u32; 4]) -> io::Result<()> {
        let mut way_back = self.lock();
        way_back.keeper = start(way_back.terminal, rustix::stdio::stdin(), &settings)?;
        Ok(())
    }

    pub fn see(&self, sequence: &[u8]) {
        self.lock().modes.see(sequence);
    }

    /// Sends the current undo sequences to the keeper.
    pub fn publish(&self) {
        let WayBack { terminal, modes, told, keeper } = &mut *self.lock();
        let undo = modes.undo();
        if undo == *told {
            return;
        }
        if let Keeper::NotYet = keeper {
            // Without one, only an ordinary ending restores the terminal.
            *keeper = start(*terminal, *terminal, &[]).unwrap_or(Keeper::Gone);
        }
        if let Keeper::Waiting(Child { stdin: Some(pipe), .. }) = keeper {
            let _ = pipe.write_all(format!("{undo}\n").as_bytes());
        }
        *told = undo;
    }

    /// Undoes the modes here, and dismisses the keeper.
    pub fn restore(&self) {
        let WayBack { terminal, modes, keeper, .. } = &mut *self.lock();
        if let Keeper::Waiting(mut child) = std::mem::replace(keeper, Keeper::Gone) {
            let _ = child.kill();
            let _ = child.wait();
        }
        let undo = |fd| File::from(fd).write_all(modes.undo().as_bytes());
        let _ = terminal.try_clone_to_owned().and_then(undo);
    }
}

fn start(screen: BorrowedFd, keyboard: BorrowedFd, settings: &[u32]) -> io::Result<Keeper> {
    Command::new("/proc/self/exe")
        .arg0("immure")
        .arg(KEEPER_COMMAND)
        .args(settings.iter().map(u32::to_string))
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(screen.try_clone_to_owned()?)
        .stderr(keyboard.try_clone_to_owned()?)
        // Out of reach of a signal to the whole job.
        .process_group(0)
        .spawn()
        .map(Keeper::Waiting)
}

/// Runs the keeper. It reads undo sequences from standard input, and writes the last to standard
/// error, which is the terminal. `settings` are given only if that is in raw mode.
pub fn keep(settings: &[u32]) -> Result<()> {
    // With SIGTTOU blocked, a process in the background may set the terminal.
    SigSet::all().thread_block().context("cannot block signals")?;
    let undo = io::stdin().lock().lines().map_while(io::Result::ok).last().unwrap_or_default();
    let _ = io::stdout().write_all(undo.as_bytes()).and_then(|()| io::stdout().flush());
    settings.try_into().map_or(Ok(()), put_back)
}

pub fn set_attributes(terminal: impl AsFd, settings: &Termios) {
    // Unread input goes: it may hold answers to the worker's queries, which a shell would run.
    let _ = termios::tcsetattr(terminal, OptionalActions::Flush, settings);
}

/// Takes the terminal on standard error out of raw mode.
pub(super) fn put_back([input, output, control, local]: [u32; 4]) -> Result<()> {
    let mut settings = termios::tcgetattr(io::stderr()).context("the terminal is gone")?;
    // A shell that has taken the terminal back has chosen settings of its own, with signals on.
    if !settings.local_modes.contains(termios::LocalModes::ISIG) {
        settings.input_modes = termios::InputModes::from_bits_retain(input);
        settings.output_modes = termios::OutputModes::from_bits_retain(output);
        settings.control_modes = termios::ControlModes::from_bits_retain(control);
        settings.local_modes = termios::LocalModes::from_bits_retain(local);
    }
    set_attributes(io::stderr(), &settings);
    Ok(())
}
