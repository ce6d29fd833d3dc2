//! The attempts on disk: their directories, locks, logs and what must be kept of them.

pub mod attempt;
mod ballast;
mod disposable;
pub mod execs;
pub mod index;
pub mod lockdown;
pub mod logs;
pub mod policy;
pub mod resume;
pub mod retention;
pub mod root;
pub mod sweep;

pub use self::attempt::AttemptDir;
pub use self::index::{Intent, LAST};
pub use self::policy::ResolvedPolicy;
pub use self::resume::Resumed;
pub use self::root::Store;
