//! Each operation on attempts, written once. The command line and the API only translate to these.

pub mod attempts;
#[cfg(feature = "cli")]
pub mod copy;
pub mod gc;
pub mod grants;
mod location;
pub mod prepare;
pub mod request;
mod resume;
pub mod review;
