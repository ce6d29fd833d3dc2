//! What the user asks for: parsing, validation and presets.
#![forbid(unsafe_code)]

mod document;
pub mod engine;
pub mod file;
pub mod glob;
pub mod grant;
mod layer;
pub mod load;
mod model;
pub mod preset;
pub mod prices;
mod publish;
mod strict;
#[cfg(test)]
mod tests;
pub mod trust;
mod validate;

pub use self::engine::{Axis, EngineKind};
pub use self::grant::{GrantSpec, RelaySettings};
pub use self::layer::absolute;
pub use self::load::{Loaded, PolicyFile, Sources, load};
pub use self::model::{
    Build, Caches, Env, FILE_NAME, Filesystem, IMAGE_USER, LimitMode, Limits, Policy,
};
pub use self::publish::Publish;
