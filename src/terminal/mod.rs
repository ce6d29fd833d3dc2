//! The user's side of a private terminal.
