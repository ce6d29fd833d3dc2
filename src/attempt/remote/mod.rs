//! `--remote`: the confinement on another host, and the relay, the record and the logs here.
//!
//! The user's `ssh` runs `immure serve` there, which supervises an ordinary attempt as a guest.
//! It gets a copy of the workspace and no path of the checkout, no credential and no grant. All
//! that it sends is hostile: sizes are bounded, and trees go through the workspace's receiver.

mod caller;
mod carry;
mod guest;
mod link;
mod outing;
mod protocol;
mod ssh;
mod visit;

pub use caller::Away;
pub use guest::serve;
pub use outing::Outing;
pub use visit::Visit;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "serve";
