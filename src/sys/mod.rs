//! The only module with `unsafe`.

pub mod descriptors;
pub mod pages;
pub mod probe;
pub mod signals;
