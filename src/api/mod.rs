//! The API for harnesses. Its types wrap the inner ones, so that those stay free to change.
#![warn(missing_docs)]

mod attempt;
mod grant;
mod names;
mod offload;
mod policy;
mod records;
mod review;
mod run;
mod streams;

pub use attempt::{Approval, Attempt, Executed};
pub use grant::{Credential, Grant};
pub use names::{Answer, Axis, Ending, Engine, GrantState, Outcome, Refusal, State};
pub use policy::Policy;
pub use records::{Event, Evidence, GrantStatus, Question, Receipt};
pub use review::{Applied, Change, Diff};
pub use run::Run;
pub use streams::{Chunk, Events, Input, Output};
