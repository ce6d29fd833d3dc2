//! The lifecycle of one attempt, from its first record to its settlement.
//!
//! It is a chain of types: `Prepared` starts and gives `Running`, which finishes and gives the
//! `Evidence`. Other processes reach a live supervisor over its control socket.

pub mod checkpoints;
pub mod client;
mod control;
pub mod events;
mod hints;
mod lifecycle;
pub mod output;
mod publish;
mod reconcile;
mod remove;
pub mod run;
pub mod running;
mod shared;
pub mod start;

pub use self::client::ProcessHandle;
pub use self::events::EventListener;
pub use self::output::Sink;
pub use self::run::RunContext;
pub use self::start::{AttemptIo, PortServer, Prepared};
