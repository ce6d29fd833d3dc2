//! One attempt, from its request to its settlement, and what it leaves behind.
//!
//! The life of an attempt is a chain of types: [`Request`], [`Prepared`], [`Running`], and at last
//! [`Evidence`]. Nothing is written before a request is prepared, and no worker runs before the gate.

mod bridge;
mod bring_up;
mod cell;
mod client;
mod confined;
mod control;
mod disk;
mod doors;
pub mod events;
pub mod evidence;
mod finish;
mod gate;
mod here;
mod line;
mod live;
pub mod lockdown;
pub mod logs;
mod mount_points;
mod output;
mod prepare;
mod publish;
mod reconcile;
pub mod remote;
mod remove;
mod resume;
mod roster;
mod scan;
mod session;
mod start;
mod store;
pub mod stored;
mod supervisor;
mod sweep;

pub use client::Following;
pub use confined::Confinement;
pub use control::{Command, Input};
pub use evidence::{Evidence, Outcome, State};
pub use gate::Observed;
pub use live::{Stop, Stopper};
pub use output::Sink;
pub use prepare::{Request, prepare};
pub use start::Wiring;
pub use store::{Intent, LAST, Store};
pub use stored::Stored;
pub use sweep::sweep;
