//! The private terminal and the live view, under tmux.

#[macro_use]
extern crate test_attribute;

mod attach;
mod clipboard;
mod pipes;
mod restore;
mod shell;
#[path = "../support/mod.rs"]
mod support;
mod tmux;
mod watch;

/// An interactive shell with job control, whose prompt is `inside>`.
const SHELL: &str = "env 'PS1=inside> ' bash --norc --noprofile";
