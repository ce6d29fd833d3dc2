//! Images, unpacked once by podman and kept as plain directories.
//!
//! podman works in a store that is thrown away afterwards, and nothing of the image is run.

mod settings;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::settings::{LOGINS, TRUST, host_settings};
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, dirs, runtime, text};
use crate::engine::launcher::Launcher;
use crate::engine::{Tools, podman};
use crate::plan::User;
use crate::plan::stage::Access;
use crate::{host, workspace};

const VERSION: u32 = 1;
const STORE: &str = "/run/immure/unpacking";
const ARCHIVE: &str = "/run/immure/archive";
/// How podman spells a name that no registry serves.
const LOCAL: &str = "localhost/";
/// The environment variables that a pull needs.
const FOR_PULLING: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    version: u32,
    pub id: String,
    pub env: Vec<String>,
    /// Names its directory. It comes from the layers' bytes, while an archive can claim any `id`.
    layers: String,
    #[serde(skip)]
    pub root: PathBuf,
}

pub struct Images<'a> {
    pub context: &'a Context,
    pub state: &'a Path,
    pub tools: &'a Tools,
    pub user: &'a User,
}

pub fn directory(state: &Path) -> PathBuf {
    state.join("images")
}

fn lock(state: &Path) -> Result<File> {
    dirs::create_private(&directory(state))?;
    dirs::lock(&directory(state))
}

/// Removes all images, after waiting for one that is being unpacked.
pub fn remove_all(state: &Path) -> Result<()> {
    let _lock = lock(state)?;
    let entries = fs::read_dir(directory(state)).context("cannot list the images")?;
    entries.flatten().try_for_each(|entry| workspace::remove_tree(&entry.path()))
}

impl Images<'_> {
    /// Finds or unpacks an image. `reference` is an archive if it is an absolute path, and a name
    /// otherwise.
    pub fn get(&self, reference: &str, notice: &dyn Fn(String)) -> Result<Image> {
        let obtain = || {
            let key = key(reference)?;
            let local = || self.known(&format!("{LOCAL}{key}")).filter(|_| is_short(reference));
            if let Some(image) = local().or_else(|| self.known(&key)) {
                return Ok(image);
            }
            if reference.starts_with(LOCAL) {
                return Err(ErrorKind::NotFound.error("no archive has brought an image of that name").remedy(
                    "`podman save` it and give the archive once: immure does not read your own store",
                ));
            }
            let _one_at_a_time = lock(self.state)?;
            dirs::create_private(&directory(self.state).join("names"))?;
            self.known(&key).map_or_else(
                || {
                    notice(format!("unpacking {}, once", text::escape(reference)));
                    self.unpack(reference, key)
                },
                Ok,
            )
        };
        obtain()
            .and_then(refuse_linked_dev)
            .with_context(|| format!("cannot use the image {reference}"))
    }

    fn record(&self, key: &str) -> PathBuf {
        directory(self.state).join("names").join(text::sha256_hex(key.as_bytes()))
    }

    fn known(&self, key: &str) -> Option<Image> {
        let image: Image = serde_json::from_slice(&fs::read(self.record(key)).ok()?).ok()?;
        let root = directory(self.state).join(&image.layers);
        (image.version == VERSION && root.is_dir()).then_some(Image { root, ..image })
    }

    fn unpack(&self, reference: &str, key: String) -> Result<Image> {
        // The podman of an interrupted run may still be writing to its own store.
        let stores = directory(self.state).join("unpacking");
        let _ = workspace::remove_tree(&stores);
        let store = stores.join(dirs::random_hex(4));
        dirs::create_private(&store.join("tmp"))?;
        let unpacked = self.unpack_in(&store, reference);
        workspace::remove_tree(&store)?;
        let (image, tags) = unpacked?;
        let record = serde_json::to_vec(&image).context("cannot encode the image's record")?;
        // An archive chooses its own tags, so it may not claim one that a registry serves.
        let local = tags.iter().filter(|tag| tag.starts_with(LOCAL)).map(|tag| name_key(tag));
        for key in local.chain([key]) {
            dirs::replace_file(&self.record(&key), &record, 0o600)?;
        }
        Ok(image)
    }

    fn unpack_in(&self, store: &Path, reference: &str) -> Result<(Image, Vec<String>)> {
        let archive = reference.starts_with('/').then(|| host::resolve(reference.as_ref()));
        let trust = format!("--signature-policy={TRUST}");
        let fetch = match archive {
            Some(_) => ["load", "--quiet", &trust, "--input", ARCHIVE],
            None => ["pull", "--quiet", &trust, "--", reference],
        };
        self.podman(store, archive.as_deref(), &fetch)?;
        let listed = self.podman(store, None, &["images", "--quiet", "--no-trunc"])?;
        let mut ids: Vec<_> = listed.lines().map(|id| id.trim_start_matches("sha256:")).collect();
        ids.dedup();
        let (&[id], true) = (&ids[..], ids.concat().bytes().all(|byte| byte.is_ascii_hexdigit()))
        else {
            return Err(ErrorKind::InvalidInput
                .error("it does not hold exactly one image")
                .remedy("save one image alone"));
        };
        let inspected = self.podman(store, None, &["image", "inspect", id])?;
        let inspected: serde_json::Value =
            serde_json::from_str(&inspected).context("podman's reply is not JSON")?;
        let strings = |at| {
            inspected.pointer(at).and_then(|list| Vec::deserialize(list).ok()).unwrap_or_default()
        };

        let mounted = self.podman(store, None, &["image", "mount", id])?;
        let layer =
            Path::new(mounted.trim()).strip_prefix(STORE).context("podman mounted it elsewhere")?;
        let layers = layer.file_name().unwrap_or(id.as_ref()).to_string_lossy().into_owned();
        let (layer, root) = (store.join(layer), directory(self.state).join(&layers));
        if !root.exists() {
            (fs::set_permissions(&layer, fs::Permissions::from_mode(0o755)))
                .and_then(|()| clear_mount_points(&layer))
                .and_then(|()| fs::rename(&layer, &root))
                .context("cannot keep its files")?;
        }
        Ok((
            Image { version: VERSION, id: id.into(), env: strings("/0/Config/Env"), layers, root },
            strings("/0/RepoTags"),
        ))
    }

    fn podman(&self, store: &Path, archive: Option<&Path>, args: &[&str]) -> Result<String> {
        let mut stage = self.tools.stage(self.user);
        stage.pin(store, STORE.into(), Access::Write);
        archive.into_iter().for_each(|archive| stage.pin(archive, ARCHIVE.into(), Access::Read));
        let mut steps = stage.steps();
        steps.extend(host_settings(self.context)?);
        let passed = FOR_PULLING.iter().filter_map(|name| {
            Some([name.into(), self.context.variable(name)?.to_owned()].join("=".as_ref()))
        });
        let env: Vec<OsString> =
            passed.chain([format!("REGISTRY_AUTH_FILE={LOGINS}").into()]).collect();
        steps.extend(podman::command(
            self.tools,
            self.user,
            STORE,
            args.iter().map(|arg| arg.to_string()).collect(),
            env,
        )?);

        let init = crate::init::install(self.state)?;
        let mut output =
            tempfile::tempfile_in(store).context("cannot make a file for podman's reply")?;
        let stdout = output.try_clone().context("cannot make a file for podman's reply")?;
        runtime::block_on(async {
            let mut launcher = Launcher::spawn(&init, None, Some(stdout.into()))?;
            launcher.send(steps).await;
            while launcher.next().await?.is_some() {}
            launcher.handle.ended().await.context("cannot wait for podman")?;
            if launcher.reap() {
                return Ok(());
            }
            let remedy = match args[0] {
                "pull" => {
                    "name its registry in full, or give an archive: immure does not read \
                           your own store"
                }
                _ => "give an archive from `podman save` or `docker save`",
            };
            let failure = Error::new(format!("podman {} failed", args[0]));
            Err(failure.because(launcher.stderr_tail().await).remedy(remedy))
        })?;
        let mut reply = String::new();
        (io::Seek::rewind(&mut output).and_then(|()| output.read_to_string(&mut reply)))
            .context("cannot read podman's reply")?;
        Ok(reply)
    }
}

/// The cache key of an image. An archive's includes its inode and ctime, so a change is noticed.
fn key(reference: &str) -> Result<String> {
    if !reference.starts_with('/') {
        return Ok(name_key(reference));
    }
    let file = fs::metadata(reference)
        .map_err(|cause| ErrorKind::NotFound.error(cause.to_string()).remedy("correct the path"))?;
    if !file.is_file() {
        return Err(ErrorKind::InvalidInput
            .error("it is not a file")
            .remedy("give an archive from `podman save`"));
    }
    Ok(format!(
        "{reference} {:?}",
        (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    ))
}

/// Whether `name` says nothing of a registry, by podman's rule.
fn is_short(name: &str) -> bool {
    name.split_once('/')
        .is_none_or(|(first, _)| !first.contains(['.', ':']) && first != "localhost")
}

fn name_key(name: &str) -> String {
    name.strip_suffix(":latest").unwrap_or(name).to_owned()
}

/// Removes symlinks at podman's own mount points, which it would follow. Parents come first.
fn clear_mount_points(root: &Path) -> io::Result<()> {
    let points = ["sys", "run", "run/.containerenv"].iter().map(|path| root.join(path));
    points.filter(|path| path.is_symlink()).try_for_each(fs::remove_file)
}

fn refuse_linked_dev(image: Image) -> Result<Image> {
    if image.root.join("dev").is_symlink() {
        return Err(ErrorKind::Denied
            .error("its /dev is a link")
            .because("crun below 1.28 follows it out of the root (CVE-2026-47766)")
            .remedy("use an image whose /dev is a directory"));
    }
    Ok(image)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_without_a_registry_can_mean_an_archives_image() {
        for name in ["tools", "tools:1.2", "team/tools"] {
            assert!(is_short(name), "{name}");
        }
        for name in ["registry.example.com/tools", "host:5000/tools", "localhost/tools"] {
            assert!(!is_short(name), "{name}");
        }
    }
}
