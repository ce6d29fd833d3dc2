//! The tools that immure starts, pinned by hash.
//!
//! A pin covers the executable, the libraries that it loads (glibc is the host's), and the
//! directories of its own search path, where an added file would be loaded in place of another.
//! Pins notice an upgrade, damage or a stray write. They do not stop someone who can write to the
//! toolroot, since `provenance.json` lies there too.

mod catalog;
mod conda;
pub mod linkage;
mod pin;
mod pins;
mod provenance;
mod setup;

pub use self::catalog::{Advisory, advisories};
pub use self::pins::{INSTALLABLE, Toolroot};
pub use self::provenance::Source;
