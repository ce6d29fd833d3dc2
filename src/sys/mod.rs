//! The only module with `unsafe`.

pub mod descriptors;
pub mod signals;
