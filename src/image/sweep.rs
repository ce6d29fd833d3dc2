//! Lists the images, and removes those that nothing needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::catalog::{BUILDS, Images, LAYERS, NAMES, STORE, TREES, directory, records};
use super::fetch::Podman;
use super::record::{Image, Origin};
use crate::base::{Result, ResultExt, dirs};
use crate::host::Host;
use crate::workspace::{disk_usage, remove_tree};

#[derive(Serialize)]
pub struct Listed {
    pub id: String,
    pub names: BTreeSet<String>,
    pub origin: Origin,
    pub created: Timestamp,
    pub layers: usize,
    pub bytes: u64,
    /// The bytes of the layers that no other image has.
    pub own_bytes: u64,
}

impl Images<'_> {
    /// Newest first.
    pub fn list(&self) -> Vec<Listed> {
        let mut by_id: BTreeMap<String, (Image, BTreeSet<String>)> = BTreeMap::new();
        for image in records(self.dir()).into_iter().filter_map(|(_, image)| image) {
            let name = Some(image.name.clone()).filter(|name| !name.is_empty());
            by_id.entry(image.id.clone()).or_insert((image, BTreeSet::new())).1.extend(name);
        }
        let mut users: BTreeMap<&Path, usize> = BTreeMap::new();
        for layer in by_id.values().flat_map(|(image, _)| image.parts()) {
            *users.entry(&layer.path).or_default() += 1;
        }
        let list = |(image, names): &(Image, BTreeSet<String>)| {
            let sizes = image.parts().map(|layer| match image.version {
                1 => (disk_usage(&self.dir().join(&layer.path)), 1),
                _ => (layer.bytes, users[&*layer.path]),
            });
            let sizes = Vec::from_iter(sizes);
            Listed {
                id: image.id.clone(),
                names: names.clone(),
                origin: image.origin,
                created: image.created,
                layers: image.layers.len(),
                bytes: sizes.iter().map(|(bytes, _)| bytes).sum(),
                own_bytes: sizes
                    .iter()
                    .filter(|(_, users)| *users == 1)
                    .map(|(bytes, _)| bytes)
                    .sum(),
            }
        };
        let mut listed = Vec::from_iter(by_id.values().map(list));
        listed.sort_by_key(|image| std::cmp::Reverse(image.created));
        listed
    }
}

/// Removes all images but those with the `needed` ids, and what those are made of. Returns the bytes
/// that it frees, or `None` if an image is in use.
///
/// The records go first, and a directory is renamed before it is emptied. So nothing partial ever
/// counts as whole.
pub fn sweep(host: &Host, needed: &BTreeSet<String>, dry_run: bool) -> Result<Option<u64>> {
    let dir = directory(&host.state);
    dirs::create_private(&dir)?;
    let lock = File::open(&dir).context("cannot lock the images")?;
    if lock.try_lock().is_err() {
        return Ok(None);
    }
    let all = records(&dir);
    let wanted = all
        .iter()
        .filter_map(|(_, image)| image.as_ref())
        .filter(|image| needed.contains(&image.id));
    let layers: BTreeSet<_> =
        wanted.flat_map(Image::parts).map(|layer| dir.join(&layer.path)).collect();
    let is_kept =
        |image: &Image| image.parts().all(|layer| layers.contains(&dir.join(&layer.path)));
    let dropped =
        Vec::from_iter(all.iter().filter(|(_, image)| !image.as_ref().is_some_and(is_kept)));

    let is_spare = |path: &PathBuf| {
        !layers.iter().any(|layer| layer.starts_with(path))
            && !needed.iter().any(|id| path.ends_with(Path::new(TREES).join(id)))
    };
    let is_container =
        |path: &PathBuf| [NAMES, BUILDS, LAYERS, TREES].iter().any(|name| path.ends_with(name));
    let mut spare =
        Vec::from_iter(dirs::entries(&dir).into_iter().filter(|path| !is_container(path)));
    spare.extend([BUILDS, LAYERS, TREES].iter().flat_map(|name| dirs::entries(&dir.join(name))));
    spare.retain(is_spare);
    let keeps_store = !spare.contains(&dir.join(STORE));
    let in_store = dropped
        .iter()
        .filter_map(|(_, image)| image.as_ref())
        .filter(|image| keeps_store && image.is_in_store());
    let unused: BTreeSet<_> = in_store
        .clone()
        .flat_map(Image::parts)
        .filter(|layer| !layers.contains(&dir.join(&layer.path)))
        .collect();
    let bytes = spare
        .iter()
        .map(|path| disk_usage(path))
        .chain(unused.iter().map(|layer| layer.bytes))
        .sum();
    if dry_run {
        return Ok(Some(bytes));
    }

    dropped.iter().try_for_each(|(record, _)| remove_tree(record))?;
    for path in spare {
        let aside = dir.join(format!("removed.{}", dirs::random_hex(4)));
        fs::rename(&path, &aside).with_context(|| format!("cannot remove {}", path.display()))?;
        remove_tree(&aside)?;
    }
    let ids: BTreeSet<_> = in_store.map(|image| image.id.as_str()).collect();
    if !ids.is_empty() {
        let remove = ["rmi", "--force", "--ignore", "--no-prune"].into_iter().chain(ids);
        Podman::open(host)?.run(&Vec::from_iter(remove), None, &|| ())?;
    }
    Ok(Some(bytes))
}
