//! The API for harnesses. Its types wrap the inner ones, so that those stay free to change.
#![warn(missing_docs)]

mod attempt;
mod exec;
mod files;
mod grant;
mod names;
mod offload;
mod policy;
mod records;
mod review;
mod run;
mod streams;

pub use self::attempt::{Approval, Attempt};
pub use self::exec::{Exec, Executed, Process};
pub use self::files::{FileInfo, SandboxPath};
pub use self::grant::{Credential, Grant};
pub use self::names::{
    Answer, Axis, Ending, Engine, FileKind, GrantState, Outcome, Refusal, State,
};
pub use self::policy::Policy;
pub use self::records::{Event, Evidence, GrantStatus, Question, Receipt};
pub use self::review::{Applied, Branched, Change, Diff};
pub use self::run::Run;
pub use self::streams::{Chunk, Events, Input, Output};
