//! The user's side of a private terminal.
//!
//! The worker has a terminal of its own, and only bytes cross: keys go in, and what it draws comes
//! out through a [`ClipboardFilter`].
#![forbid(unsafe_code)]

mod detach;
mod filter;
mod keeper;
mod modes;
mod queries;
mod raw;

use std::io::{self, IsTerminal};

use rustix::termios;

pub use self::detach::{DetachKeys, Typed};
pub use self::filter::ClipboardFilter;
pub use self::keeper::{KEEPER_COMMAND, keep};
pub use self::raw::{OneWay, RawMode};
use crate::sandbox::WindowSize;

/// Whether a person can type to this process and see what it draws.
pub fn interactive() -> bool {
    // Changing the modes from the background would stop the process, supervisor and all.
    let in_background =
        termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
    io::stdin().is_terminal() && io::stdout().is_terminal() && !in_background
}

/// The size of the user's terminal, if there is one and it knows.
pub fn size() -> Option<WindowSize> {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin()));
    size.ok().filter(|size| size.ws_row > 0 && size.ws_col > 0).map(|size| WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
        width: size.ws_xpixel,
        height: size.ws_ypixel,
    })
}

/// The target of `make fuzz` for a worker's output: no sequence for the clipboard gets through.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    let (mut filter, mut shown) = (ClipboardFilter::default(), Vec::new());
    let size = usize::from(bytes.last().unwrap_or(&0) % 16 + 1);
    bytes.chunks(size).for_each(|chunk| filter.filter(chunk, &mut shown));
    for start in [&b"\x1b]52;"[..], b"\xc2\x9d52;", b"\x1b]5522;", b"\x1b]1337;Copy", b"\x1bPtmux;"]
    {
        assert!(memchr::memmem::find(&shown, start).is_none());
    }
}
