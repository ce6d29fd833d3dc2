//! The tests' only `unsafe`.

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

/// Gives each ignored signal its default action, and unblocks all signals in the calling thread.
///
/// Both states survive `exec`, so under `nohup` or in a shell's background job they would reach the
/// programs that a test signals. SIGPIPE stays ignored: Rust resets it in each child.
pub fn reset_inherited_signals() {
    let ignored = procfs::process::Process::myself().unwrap().status().unwrap().sigign;
    let is_ignored = |number: &Signal| ignored >> (*number as i32 - 1) & 1 == 1;
    for number in Signal::iterator().filter(is_ignored).filter(|found| *found != Signal::SIGPIPE) {
        // SAFETY: the new action installs no code, and the old one, SIG_IGN, is not a pointer.
        unsafe { signal(number, SigHandler::SigDfl) }.unwrap();
    }
    SigSet::empty().thread_set_mask().unwrap();
}
