//! A running sandbox, behind traits that hide which host it is on.
//!
//! `backend` has the traits. `local` implements them for this host, and `crate::remote` for another.

pub mod backend;
pub mod copy;
pub mod files;
pub mod local;
pub mod process;
pub mod registry;
pub mod spec;
pub mod stop;

pub use self::backend::{Announce, Backend, Location, RelayEnv, Sandbox, Setup};
pub use self::copy::WorkspaceCopy;
pub use self::files::AttemptPaths;
pub use self::process::{Command, Input, Process, ProcessControl, WindowSize, Worker};
pub use self::registry::{ProcessRegistry, ProcessRole};
pub use self::spec::SandboxSpec;
pub use self::stop::{Stop, Stopper};
