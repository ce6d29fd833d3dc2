//! The confinement as plain data, which every engine consumes and the gate checks.
//!
//! Only [`sources`] looks at the host, to resolve paths. The rest is pure.

pub mod build;
pub mod capabilities;
mod environment;
pub mod forbidden;
mod gaps;
pub mod in_place;
mod limits;
mod model;
pub mod oci;
pub mod root;
pub mod sources;
pub mod stage;
#[cfg(test)]
mod tests;

pub use self::build::{Inputs, build, default_home};
pub use self::capabilities::{Capabilities, Isolation};
pub use self::environment::Environment;
pub use self::model::{
    ETC_COPY, Etc, HOSTNAME, INIT, INNER_ID, ImageRoot, Mount, MountKind, Plan, RESOLVER, Role,
    RootEntry, Scratch, User,
};
pub use self::sources::Sources;
