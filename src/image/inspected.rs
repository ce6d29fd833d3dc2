//! What `podman image inspect` says.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::record::Image;
use super::reference::is_id;
use crate::base::{ErrorKind, Result, ResultExt};

/// The most layers of an image. The options of its overlay must fit in a page.
const MAX_LAYERS: usize = 180;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspected {
    pub id: String,
    #[serde(default)]
    pub repo_tags: Option<Vec<String>>,
    #[serde(default)]
    config: Config,
    graph_driver: Driver,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    env: Vec<String>,
    working_dir: String,
    user: String,
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Driver {
    data: Option<BTreeMap<String, String>>,
}

impl Inspected {
    /// Parses a reply that must describe one image, however often.
    pub fn parse(reply: &[u8]) -> Result<Self> {
        let mut all: Vec<Self> =
            serde_json::from_slice(reply).context("podman's reply is not as expected")?;
        all.dedup_by(|one, other| one.id == other.id);
        let only = all.pop().filter(|one| all.is_empty() && is_id(&one.id));
        only.ok_or_else(|| {
            ErrorKind::InvalidInput
                .error("it does not hold exactly one image")
                .remedy("save one image alone")
        })
    }

    /// The ids of its layers in an overlay store, topmost first.
    pub fn layer_ids(&self) -> Result<Vec<String>> {
        let data = self.graph_driver.data.iter();
        let lists =
            data.flat_map(|data| ["UpperDir", "LowerDir"].map(|key| data.get(key))).flatten();
        let ids = lists.flat_map(|list| list.split(':')).map(|diff| {
            Some(Path::new(diff).parent()?.file_name()?.to_str().filter(|id| is_id(id))?.to_owned())
        });
        let ids: Option<Vec<_>> = ids.collect();
        ids.filter(|ids| (1..=MAX_LAYERS).contains(&ids.len())).ok_or_else(|| {
            ErrorKind::Unsupported
                .error(format!("it has no layer, or more than {MAX_LAYERS}"))
                .remedy("use an image with files, or build it with fewer steps")
        })
    }

    /// The image, without its name and layers.
    pub fn into_image(self) -> Image {
        let Config { env, working_dir: workdir, user, mut labels } = self.config;
        Image {
            id: self.id,
            env,
            workdir,
            user,
            devcontainer: labels.remove("devcontainer.metadata"),
            ..Image::default()
        }
    }
}
