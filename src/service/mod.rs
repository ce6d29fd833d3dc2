//! Each operation that has more than one step, written once for the command line and the API.
//! A single request to a supervisor is a method in `supervisor/client.rs`.

pub mod attempts;
pub mod changes;
#[cfg(feature = "cli")]
pub mod copy;
pub mod exec;
pub mod files;
pub mod gc;
pub mod grants;
pub mod hosted;
mod location;
pub mod prepare;
pub mod request;
mod resume;
pub mod review;
