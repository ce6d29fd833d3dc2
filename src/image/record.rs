//! What is stored about an image.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 2;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Image {
    pub(super) version: u32,
    pub id: String,
    /// What the user called it.
    pub name: String,
    pub origin: Origin,
    pub created: Timestamp,
    pub env: Vec<String>,
    pub workdir: String,
    pub user: String,
    /// The label in which an image gives settings to a dev container.
    pub devcontainer: Option<String>,
    /// Whether it has `ONBUILD` steps, which may read any file of a context.
    #[serde(default)]
    pub has_triggers: bool,
    /// Topmost first.
    pub(super) layers: Vec<Layer>,
    /// What setup commands added to the workspace.
    pub(super) additions: Option<Layer>,
    #[serde(skip)]
    pub(super) held: Option<Arc<Lease>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Archive,
    Registry,
    Dockerfile,
    Devcontainer,
    Setup,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Layer {
    /// Relative to the directory of images.
    pub path: PathBuf,
    pub bytes: u64,
}

/// The directory of images, with a shared lock that keeps `gc` away.
#[derive(Debug)]
pub(super) struct Lease {
    pub dir: PathBuf,
    pub _lock: File,
}

/// A record of version 1, whose image is one directory.
#[derive(Deserialize)]
struct Flat {
    id: String,
    env: Vec<String>,
    layers: PathBuf,
}

impl Image {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let flat = || {
            let Flat { id, env, layers } = serde_json::from_slice(bytes).ok()?;
            let layers = vec![Layer { path: layers, bytes: 0 }];
            Some(Self { version: 1, id, env, layers, ..Self::default() })
        };
        serde_json::from_slice(bytes)
            .ok()
            .filter(|image: &Self| image.version == VERSION)
            .or_else(flat)
    }

    /// Whether podman's shared store has it, so that a Dockerfile can start from it.
    pub fn is_in_store(&self) -> bool {
        self.version == VERSION && matches!(self.origin, Origin::Archive | Origin::Registry)
    }

    fn locate(&self, layer: &Layer) -> PathBuf {
        self.held.iter().map(|lease| &lease.dir).chain([&layer.path]).collect()
    }

    pub fn layer_paths(&self) -> Vec<PathBuf> {
        self.layers.iter().map(|layer| self.locate(layer)).collect()
    }

    /// The directory with what setup commands added to the workspace.
    pub fn additions(&self) -> Option<PathBuf> {
        self.additions.as_ref().map(|layer| self.locate(layer))
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().chain(&self.additions)
    }
}
