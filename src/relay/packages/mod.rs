//! Package registries: which ones the user has, what may be fetched from them, and their indexes.

mod apt;
mod cargo;
pub mod catalog;
mod go;
pub mod index;
mod maven;
mod npm;
mod pip;
pub mod project;
mod registry;
pub mod shape;

pub use self::registry::{Registry, Setup};
use crate::base::Result;
use crate::policy::grant::Ecosystem;
use crate::relay::config::Config;

/// Adds the registries that the user's own tools for `ecosystem` use, and the worker's settings.
pub async fn learn(ecosystem: Ecosystem, config: &Config, setup: &mut Setup) -> Result<()> {
    match ecosystem {
        Ecosystem::Npm => npm::learn(config, setup).await,
        Ecosystem::Pip => pip::learn(config, setup).await,
        Ecosystem::Cargo => cargo::learn(config, setup).await,
        Ecosystem::Go => go::learn(config, setup).await,
        Ecosystem::Maven => maven::learn(config, setup).await,
        Ecosystem::Apt => apt::learn(config, setup).await,
    }
}
