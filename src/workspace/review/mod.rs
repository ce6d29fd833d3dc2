//! What the worker changed.

mod baseline;
mod between;
pub mod change;
mod change_set;
mod compare;
mod configured;
mod held;
mod links;
mod listed;
mod named;
mod originals;
mod patch;
mod programs;

pub(super) use self::baseline::Baseline;
pub use self::change::{Change, HeldBack, Status};
pub use self::change_set::ChangeSet;
pub(super) use self::held::HoldBackRules;
pub(super) use self::originals::ORIGINALS;
pub use self::patch::{FilePatch, Omission};
pub(super) use self::patch::{is_binary, line_changes};
