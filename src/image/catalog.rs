//! Finds images by their records, and adds new ones.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::record::{Image, Layer, Lease, Origin, VERSION};
use super::reference::{self, LOCAL};
use crate::base::{Result, ResultExt, dirs, text};
use crate::host::Host;
use crate::workspace;

pub(super) const NAMES: &str = "names";
pub(super) const STORE: &str = "store";
pub(super) const BUILDS: &str = "builds";
pub(super) const LAYERS: &str = "layers";
pub(super) const TREES: &str = "trees";

pub fn directory(state: &Path) -> PathBuf {
    state.join("images")
}

/// Each record in the directory of images, with its image if it can be read.
pub(super) fn records(dir: &Path) -> Vec<(PathBuf, Option<Image>)> {
    let read =
        |path: PathBuf| (path.clone(), fs::read(path).ok().and_then(|bytes| Image::parse(&bytes)));
    dirs::entries(&dir.join(NAMES)).into_iter().map(read).collect()
}

/// The images of a host. None is removed while this, or an image from it, lives.
pub struct Images<'a> {
    pub(super) host: &'a Host,
    pub(super) lease: Arc<Lease>,
}

impl<'a> Images<'a> {
    pub fn open(host: &'a Host) -> Result<Self> {
        let dir = directory(&host.state);
        dirs::create_private(&dir)?;
        let lock = File::open(&dir).and_then(|file| file.lock_shared().map(|()| file));
        let _lock = lock.with_context(|| format!("cannot lock {}", dir.display()))?;
        Ok(Self { host, lease: Arc::new(Lease { dir, _lock }) })
    }

    pub(super) fn dir(&self) -> &Path {
        &self.lease.dir
    }

    fn record(&self, key: &str) -> PathBuf {
        self.dir().join(NAMES).join(text::sha256_hex(key.as_bytes()))
    }

    /// The image that is recorded under `key`, which may be its id.
    pub fn known(&self, key: &str) -> Option<Image> {
        let image = Image::parse(&fs::read(self.record(key)).ok()?)?;
        // An older image is unpacked again, unless only an archive could bring it.
        let is_usable = (image.version == VERSION || key.starts_with(LOCAL))
            && image.parts().all(|layer| self.dir().join(&layer.path).is_dir());
        is_usable.then(|| Image { held: Some(self.lease.clone()), ..image })
    }

    /// The image that `reference` means, if it is here already.
    pub fn find(&self, reference: &str) -> Result<Option<Image>> {
        let key = reference::key(reference)?;
        let local = reference::is_short(reference) && !reference::is_id(reference);
        Ok(local
            .then(|| self.known(&format!("{LOCAL}{key}")))
            .flatten()
            .or_else(|| self.known(&key))
            .or_else(|| self.with_id_prefix(reference)))
    }

    fn with_id_prefix(&self, prefix: &str) -> Option<Image> {
        let all = reference::is_id_prefix(prefix).then(|| records(self.dir()))?;
        let mut images = all.into_iter().filter_map(|(_, image)| image);
        self.known(&images.find(|image| image.id.starts_with(prefix))?.id)
    }

    /// Records `image` under its id and under each key, which has a name to show. Its files reach the
    /// disk first.
    pub(super) fn add(&self, image: Image, keys: &[(String, String)]) -> Result<Image> {
        let image = Image {
            version: VERSION,
            created: Timestamp::now(),
            held: Some(self.lease.clone()),
            ..image
        };
        dirs::create_private(&self.dir().join(NAMES))?;
        if image.origin != Origin::Devcontainer {
            rustix::fs::syncfs(&self.lease._lock).context("cannot write the image to the disk")?;
        }
        for (key, name) in [(image.id.clone(), image.name.clone())].iter().chain(keys) {
            let record = serde_json::to_vec(&Image { name: name.clone(), ..image.clone() });
            dirs::replace_file(
                &self.record(key),
                &record.context("cannot encode the image's record")?,
                0o600,
            )?;
        }
        Ok(image)
    }

    pub(super) fn measure(&self, path: PathBuf) -> Layer {
        Layer { bytes: workspace::disk_usage(&self.dir().join(&path)), path }
    }

    /// `base` with further variables.
    pub fn with_env(&self, base: Image, env: Vec<String>, name: &str) -> Result<Image> {
        if env.is_empty() {
            return Ok(base);
        }
        let id = text::sha256_hex(format!("{} {env:?}", base.id).as_bytes());
        let env = [base.env.clone(), env].concat();
        match self.known(&id) {
            Some(image) => Ok(image),
            None => self.add(
                Image { id, env, name: name.into(), origin: Origin::Devcontainer, ..base },
                &[],
            ),
        }
    }

    /// Waits until nobody else makes the image `key`, and holds others off while the result lives.
    pub fn take_turn(&self, key: &str) -> Result<File> {
        let dir = self.dir().join(LAYERS).join(text::sha256_hex(key.as_bytes()));
        dirs::create_private(&dir)?;
        dirs::lock(&dir)
    }

    /// A new directory for [`Self::add_layers`]. It is not there yet.
    pub fn new_layers(&self) -> PathBuf {
        self.dir().join(LAYERS).join(dirs::random_hex(32))
    }

    /// Records `base` under those of the directories `layers` in `made` that exist, topmost first.
    pub fn add_layers(
        &self,
        base: Image,
        key: &str,
        made: &Path,
        layers: [&str; 2],
        additions: &str,
    ) -> Result<Image> {
        let id = made.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let measure = |name: &str| {
            made.join(name).exists().then(|| self.measure([LAYERS, &id, name].iter().collect()))
        };
        let (additions, name) = (measure(additions), base.name.clone());
        let layers = layers.into_iter().filter_map(measure).chain(base.layers.clone()).collect();
        self.add(
            Image { id, origin: Origin::Setup, layers, additions, ..base },
            &[(key.into(), name)],
        )
    }
}
