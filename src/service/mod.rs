//! Each operation that has more than one step, written once for the command line and the API.
//! A single request to a supervisor is a method in `supervisor/client.rs`.

pub mod attempts;
mod basis;
#[cfg(feature = "cli")]
pub mod batch;
mod build;
pub mod changes;
#[cfg(feature = "cli")]
pub mod copy;
mod environment;
pub mod exec;
pub mod files;
pub mod gc;
pub mod grants;
pub mod hosted;
mod jobs;
mod location;
mod plan;
pub mod prepare;
pub mod request;
mod resume;
pub mod review;
mod setup;
mod shared_checkout;
