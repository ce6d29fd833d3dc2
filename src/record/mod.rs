//! The types that are stored with an attempt and shown in JSON. Nothing here does I/O.

pub mod event;
pub mod evidence;
pub mod grant;
pub mod limits;
pub mod observed;
pub mod receipt;
pub mod remote;
pub mod tool;
pub mod usage;

pub use self::event::{Event, EventKind, Lifecycle, RelayEvent};
pub use self::evidence::{
    Assurance, AttemptOutcome, Evidence, OutcomeKind, REFUSED_STATUS, Settlement, State,
};
pub use self::grant::{Answer, Grant, GrantState, GrantStatus, Origin, Question, Refusal};
pub use self::limits::Limits;
pub use self::observed::{Cgroup, Observed, Reported, SeenMount};
pub use self::receipt::{OperationOutcome, Receipt, Summary};
pub use self::tool::{Pinned, Tool};
pub use self::usage::Usage;
