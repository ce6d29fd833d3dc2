//! Evidence bundles: a tar of an attempt's records, with a manifest of their hashes.
//!
//! A bundle comes from someone else, so the reader unpacks nothing and bounds what it keeps.

mod manifest;
mod pack;
mod read;
mod signature;
#[cfg(test)]
mod tests;
mod verify;

pub use self::pack::export;
pub use self::signature::{Signature, Trust};
pub use self::verify::{Verification, verify};
