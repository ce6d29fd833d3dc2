//! Signal dispositions that involve no handler.

use std::ffi::c_int;

/// Sets whether `signal` is ignored or has its default action, and says whether it was ignored.
pub fn set_ignored(signal: c_int, ignored: bool) -> bool {
    let disposition = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither disposition is a function, so no code runs in signal context.
    unsafe { libc::signal(signal, disposition) == libc::SIG_IGN }
}
