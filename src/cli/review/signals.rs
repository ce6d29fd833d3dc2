//! Holds back the signals that would end an apply half way, so that it can roll back first.

use std::cell::{Cell, OnceCell};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::base::{ErrorKind, Result};

const ENDING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

#[derive(Default)]
pub struct HeldSignals {
    queue: OnceCell<Option<SignalFd>>,
    caught: Cell<Option<u8>>,
}

impl HeldSignals {
    /// Fails once a signal has come. Signals are held from the first call, so a command that
    /// still waits for a lock ends at once.
    pub fn check(&self) -> Result<()> {
        let arrived =
            self.queue.get_or_init(hold).iter().find_map(|queue| queue.read_signal().ok()?);
        self.caught.set(self.caught.get().or(arrived.map(|signal| signal.ssi_signo as u8)));
        self.caught.get().map_or(Ok(()), |number| {
            Err(ErrorKind::Interrupted
                .error(format!("signal {number} interrupted it, and it was rolled back"))
                .remedy("apply again"))
        })
    }

    /// The status that a shell gives a command which that signal ended.
    pub fn status(&self) -> Option<u8> {
        self.caught.get().map(|number| 128 + number)
    }
}

fn hold() -> Option<SignalFd> {
    // A blocked signal is queued even if it is ignored, as SIGHUP is under `nohup`.
    let ignored = procfs::process::Process::myself().and_then(|me| me.status()).ok()?.sigign;
    let set: SigSet =
        ENDING.into_iter().filter(|signal| ignored >> (*signal as i32 - 1) & 1 == 0).collect();
    let queue = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC).ok()?;
    set.thread_block().ok().map(|()| queue)
}
