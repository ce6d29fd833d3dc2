//! Images, unpacked once by podman and kept as plain directories.
//!
//! podman works in a store that is thrown away afterwards, and nothing of the image is run.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::launcher::Launcher;
use super::{Tools, podman};
use crate::error::{Context, Error, Result};
use crate::init::wire::Step;
use crate::plan::User;
use crate::plan::stage::Access;
use crate::{dirs, host, text, workspace};

const VERSION: u32 = 1;
const STORE: &str = "/run/immure/unpacking";
const ARCHIVE: &str = "/run/immure/archive";
const TRUST: &str = "/run/immure/policy.json";
/// What a pull needs to know of the user's network and logins.
const FOR_PULLING: [&str; 9] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CONTAINERS_REGISTRIES_CONF",
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    version: u32,
    pub id: String,
    pub env: Vec<String>,
    #[serde(skip)]
    pub root: PathBuf,
}

pub struct Images<'a> {
    pub state: &'a Path,
    pub tools: &'a Tools,
    pub user: &'a User,
}

pub fn directory(state: &Path) -> PathBuf {
    state.join("images")
}

impl Images<'_> {
    /// `reference` is an archive if it is an absolute path, and a name otherwise.
    pub fn get(&self, reference: &str, notice: &dyn Fn(String)) -> Result<Image> {
        let obtain = || {
            let key = key(reference)?;
            if let Some(image) = self.known(&key) {
                return Ok(image);
            }
            dirs::create_private(&directory(self.state).join("names"))?;
            let lock = File::open(directory(self.state)).and_then(|dir| dir.lock().map(|()| dir));
            let _one_at_a_time = lock.context("cannot lock the images")?;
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
        let root = directory(self.state).join(&image.id);
        (image.version == VERSION && root.is_dir()).then_some(Image { root, ..image })
    }

    fn unpack(&self, reference: &str, key: String) -> Result<Image> {
        let store = directory(self.state).join("unpacking");
        workspace::remove_tree(&store)?;
        dirs::create_private(&store)?;
        let unpacked = self.unpack_in(&store, reference);
        workspace::remove_tree(&store)?;
        let (image, tags) = unpacked?;
        let record = serde_json::to_vec(&image).context("cannot encode the image's record")?;
        // An archive chooses its own tags, so it may not claim one that a registry serves.
        let local = tags.iter().filter_map(|tag| tag.strip_prefix("localhost/")).map(name_key);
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
            return Err(
                Error::new("it does not hold exactly one image").remedy("save one image alone")
            );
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
        let (layer, root) = (store.join(layer), directory(self.state).join(id));
        if !root.exists() {
            (fs::set_permissions(&layer, fs::Permissions::from_mode(0o755)))
                .and_then(|()| fs::rename(&layer, &root))
                .context("cannot keep its files")?;
        }
        Ok((
            Image { version: VERSION, id: id.into(), env: strings("/0/Config/Env"), root },
            strings("/0/RepoTags"),
        ))
    }

    fn podman(&self, store: &Path, archive: Option<&Path>, args: &[&str]) -> Result<String> {
        let mut stage = self.tools.stage(self.user);
        stage.pin(store, STORE.into(), Access::Write);
        archive.into_iter().for_each(|archive| stage.pin(archive, ARCHIVE.into(), Access::Read));
        let mut steps = stage.steps();
        steps.extend(host_settings());
        let passed = FOR_PULLING
            .iter()
            .filter_map(|name| Some([name.into(), std::env::var_os(name)?].join("=".as_ref())));
        let env: Vec<OsString> =
            passed.chain(["REGISTRY_AUTH_FILE=/run/immure/auth.json".into()]).collect();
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
        crate::runtime::block_on(async {
            let mut launcher = Launcher::spawn(&init, None, Some(stdout.into()))?;
            launcher.send(steps).await;
            while launcher.next().await?.is_some() {}
            launcher.handle.ended().await.context("cannot wait for podman")?;
            if launcher.reap() {
                return Ok(());
            }
            Err(Error::new(format!("podman {} failed", args[0])).because(launcher.complaint().await).remedy(
                "name a registry in full, or give an archive from `podman save` or `docker save`: \
                 immure does not read your own store",
            ))
        })?;
        let mut reply = String::new();
        (std::io::Seek::rewind(&mut output).and_then(|()| output.read_to_string(&mut reply)))
            .context("cannot read podman's reply")?;
        Ok(reply)
    }
}

/// The host's signature policy, logins and resolver, which the launcher's own `/run` would hide.
fn host_settings() -> Vec<Step> {
    let accept = || br#"{"default":[{"type":"insecureAcceptAnything"}]}"#.to_vec();
    let trust = fs::read("/etc/containers/policy.json").unwrap_or_else(|_| accept());
    let mut files = vec![(PathBuf::from(TRUST), trust)];
    let in_runtime =
        std::env::var_os("XDG_RUNTIME_DIR").map(|dir| Path::new(&dir).join("containers/auth.json"));
    let mut logins =
        std::env::var_os("REGISTRY_AUTH_FILE").map(PathBuf::from).into_iter().chain(in_runtime);
    let logins = logins.find_map(|path| fs::read(path).ok()).unwrap_or_else(|| b"{}".to_vec());
    files.push(("/run/immure/auth.json".into(), logins));
    let resolver = host::resolve("/etc/resolv.conf".as_ref());
    if let (true, Ok(bytes)) = (resolver.starts_with("/run"), fs::read(&resolver)) {
        files.push((resolver, bytes));
    }
    files.into_iter().map(|(path, bytes)| Step::File { path, bytes }).collect()
}

/// An archive is known by its identity on disk, so that a changed one is unpacked anew.
fn key(reference: &str) -> Result<String> {
    if !reference.starts_with('/') {
        return Ok(name_key(reference.strip_prefix("localhost/").unwrap_or(reference)));
    }
    let file = fs::metadata(reference)
        .map_err(|cause| Error::new(cause.to_string()).remedy("correct the path"))?;
    Ok(format!(
        "{reference} {:?}",
        (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    ))
}

fn name_key(name: &str) -> String {
    name.strip_suffix(":latest").unwrap_or(name).to_owned()
}

fn refuse_linked_dev(image: Image) -> Result<Image> {
    if image.root.join("dev").is_symlink() {
        return Err(Error::new("its /dev is a link")
            .because("crun below 1.28 follows it out of the root (CVE-2026-47766)")
            .remedy("use an image whose /dev is a directory"));
    }
    Ok(image)
}
