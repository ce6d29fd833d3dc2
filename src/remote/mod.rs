//! `--remote`: the sandbox on another host, with the relay, the record and the logs on this one.
//!
//! The client runs `immure serve` there through the user's `ssh`. The server gets a copy of the
//! workspace, but no path of the checkout, no credential and no grant. The client trusts nothing
//! that it sends: sizes are bounded, and trees go through the workspace's receiver.

pub mod backend;
mod client;
mod hosting;
mod link;
mod protocol;
mod server;
mod ssh;
mod transfer;

pub use self::server::serve;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "serve";
