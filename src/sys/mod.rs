//! The only module with `unsafe`.

pub mod descriptors;
pub mod probe;
pub mod signals;
pub mod trace;
