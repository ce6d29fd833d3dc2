//! The receipt log: append-only JSON Lines, chained by SHA-256.
//!
//! Grants and revocations are in the same log, so replaying it gives the whole state of authority.

mod chain;
pub mod entry;
pub mod history;
mod inherit;
mod ledger;
mod log;
mod summary;
#[cfg(test)]
mod tests;

pub use self::entry::{Ending, Intent, LogEntry, Measures};
pub use self::history::{Follower, History, read};
pub use self::inherit::{EarlierLog, spent_grants};
pub use self::ledger::Ledger;
pub use self::log::{LOG, Log};
pub use self::summary::SIDE_TRAFFIC;
