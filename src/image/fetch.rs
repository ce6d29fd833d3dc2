//! Has podman pull or load an image into the shared store.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::catalog::{Images, STORE};
use super::inspected::Inspected;
use super::record::{Image, Origin};
use super::reference::{self, LOCAL};
use super::settings::{LOGINS, REGISTRIES, TRUST, host_settings};
use crate::base::{Error, ErrorKind, Result, ResultExt, Size, dirs, runtime, text};
use crate::engine::launcher::Launcher;
use crate::engine::podman::{self, Storage};
use crate::engine::{self, Tools};
use crate::plan::User;
use crate::plan::sources::can_hold_overlay;
use crate::plan::stage::Access;
use crate::policy::EngineKind;
use crate::{host, workspace};

/// Where podman sees the shared store.
pub(super) const STAGED: &str = "/run/immure/store";
const ARCHIVE: &str = "/run/immure/archive";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);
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

impl Images<'_> {
    /// Finds or unpacks an image. `reference` is an archive if it is an absolute path, and a name or
    /// an id otherwise.
    pub fn get(&self, reference: &str, notice: &dyn Fn(String)) -> Result<Image> {
        let obtain = || {
            if let Some(image) = self.find(reference)? {
                return Ok(image);
            }
            if reference.starts_with(LOCAL) || reference::is_id_prefix(reference) {
                return Err(ErrorKind::NotFound.error("no archive or build has brought an image of that name").remedy(
                    "`podman save` it and give the archive once: immure does not read your own store",
                ));
            }
            let podman = Podman::open(self.host)?;
            let _one_at_a_time = dirs::lock(&podman.store)?;
            self.find(reference)?.map_or_else(|| self.unpack(&podman, reference, notice), Ok)
        };
        obtain().with_context(|| format!("cannot use the image {reference}"))
    }

    fn unpack(&self, podman: &Podman, reference: &str, notice: &dyn Fn(String)) -> Result<Image> {
        let (key, shown) = (reference::key(reference)?, text::escape(reference));
        notice(format!("unpacking {shown}, once"));
        // An archive chooses its own tags, and podman would resolve a short name by them.
        let tagged = podman.run(
            &["images", "--quiet", "--no-trunc", "--filter=dangling=false"],
            None,
            &|| (),
        )?;
        for id in tagged.lines() {
            podman.run(&["untag", id.trim_start_matches("sha256:")], None, &|| ())?;
        }
        let (began, before) = (Instant::now(), dirs::space(&podman.store).unwrap_or_default().0);
        let progress = || {
            let written = before.saturating_sub(dirs::space(&podman.store).unwrap_or_default().0);
            notice(format!(
                "unpacking {shown}: about {} in {} s",
                Size(written),
                began.elapsed().as_secs()
            ))
        };
        let archive = reference.starts_with('/').then(|| host::resolve(reference.as_ref()));
        let trust = format!("--signature-policy={TRUST}");
        let (origin, fetch) = match archive {
            Some(_) => (Origin::Archive, ["load", "--quiet", &trust, "--input", ARCHIVE]),
            None => (Origin::Registry, ["pull", "--quiet", &trust, "--", reference]),
        };
        let fetched = podman.run(&fetch, archive.as_deref(), &progress)?;
        let names = fetched
            .lines()
            .filter_map(|line| line.rsplit(' ').next())
            .flat_map(|list| list.split(','));
        let inspect = Vec::from_iter(["image", "inspect", "--"].into_iter().chain(names));
        let inspected = Inspected::parse(podman.run(&inspect, None, &|| ())?.as_bytes())?;

        let paths: Vec<PathBuf> = if podman.is_layered {
            inspected
                .layer_ids()?
                .iter()
                .map(|id| [STORE, "overlay", id, "diff"].iter().collect())
                .collect()
        } else {
            let mounted = podman.run(&["image", "mount", &inspected.id], None, &|| ())?;
            let within = Path::new(mounted.trim()).strip_prefix(STAGED);
            vec![Path::new(STORE).join(within.context("podman mounted it elsewhere")?)]
        };
        // podman closes a layer's top directory to writing, and no step of a build has the capability
        // to write there anyway.
        for path in &paths {
            fs::set_permissions(self.dir().join(path), fs::Permissions::from_mode(0o755))
                .context("cannot open a layer")?;
        }
        // An archive may not claim a name that a registry serves, so it gets that name's short form.
        let tags = inspected.repo_tags.iter().flatten().filter(|_| origin == Origin::Archive);
        let tags = tags.map(|tag| reference::local_form(tag));
        let mut keys = Vec::from_iter(tags.map(|tag| (reference::name_key(&tag), tag)));
        keys.push((key, reference.into()));
        let layers = paths.into_iter().map(|path| self.measure(path)).collect();
        let (name, has_triggers) = (reference.into(), podman.has_triggers(&inspected.id));
        self.add(Image { name, origin, layers, has_triggers, ..inspected.into_image() }, &keys)
    }
}

/// The pinned podman, on the shared store.
pub(super) struct Podman<'a> {
    host: &'a host::Host,
    pub tools: Tools,
    pub store: PathBuf,
    pub is_layered: bool,
}

impl<'a> Podman<'a> {
    pub fn open(host: &'a host::Host) -> Result<Self> {
        let store = super::directory(&host.state).join(STORE);
        dirs::create_private(&store)?;
        let tools = Tools::check(engine::capabilities(EngineKind::Podman).tools, &host.context)?;
        Ok(Self { host, tools, is_layered: can_hold_overlay(&store), store })
    }

    /// Whether an image may have `ONBUILD` steps. podman does not show them, so this reads its store.
    fn has_triggers(&self, id: &str) -> bool {
        let name = format!("={}", BASE64_STANDARD.encode(format!("sha256:{id}")));
        let config = fs::read(self.store.join("overlay-images").join(id).join(name)).ok();
        let config = config.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        config.is_none_or(|config| config["config"]["OnBuild"].get(0).is_some())
    }

    /// Runs podman and returns its output. `progress` is called every few seconds.
    pub fn run(
        &self,
        args: &[&str],
        archive: Option<&Path>,
        progress: &dyn Fn(),
    ) -> Result<String> {
        let (context, user) = (&self.host.context, User::of(self.host));
        // What an interrupted podman left here would stay for ever.
        let _ = workspace::remove_tree(&self.store.join("tmp"));
        dirs::create_private(&self.store.join("tmp"))?;
        let mut stage = self.tools.stage(&user);
        stage.pin(&self.store, STAGED.into(), Access::Write);
        archive.into_iter().for_each(|archive| stage.pin(archive, ARCHIVE.into(), Access::Read));
        let mut steps = stage.steps();
        steps.extend(host_settings(context)?);
        let passed = FOR_PULLING.iter().filter_map(|name| {
            Some([name.into(), context.variable(name)?.to_owned()].join("=".as_ref()))
        });
        let env: Vec<OsString> =
            passed.chain([format!("REGISTRY_AUTH_FILE={LOGINS}").into()]).collect();
        let storage = Storage { path: STAGED, is_layered: self.is_layered, read_only: None };
        let words = args.iter().map(|arg| arg.to_string()).collect();
        steps.extend(podman::command(&self.tools, &user, &storage, words, env)?);

        let init = crate::init::install(&self.host.state)?;
        let mut output =
            tempfile::tempfile_in(&self.store).context("cannot make a file for podman's reply")?;
        let stdout = output.try_clone().context("cannot make a file for podman's reply")?;
        runtime::block_on(async {
            let mut launcher = Launcher::spawn(&init, None, Some(stdout.into()))?;
            launcher.send(steps).await;
            let ended = async {
                while launcher.next().await?.is_some() {}
                launcher.handle.ended().await.context("cannot wait for podman")
            };
            let report = async {
                loop {
                    tokio::time::sleep(PROGRESS_INTERVAL).await;
                    progress();
                }
            };
            tokio::select! { ended = ended => ended?, never = report => never };
            if launcher.reap() {
                return Ok(());
            }
            let cause = launcher.stderr_tail().await.replace(REGISTRIES, "registries.conf");
            let remedy = match args[0] {
                "pull" if cause.contains("short-name") => {
                    "name its registry in full, list one as `unqualified-search-registries` in registries.conf, or give its archive once"
                }
                "pull" => {
                    "check the name and your registries.conf, or give an archive: immure does not read your own store"
                }
                "load" => "give an archive from `podman save` or `docker save`",
                _ => "run `immure gc --images`, and try again",
            };
            Err(Error::new(format!("podman {} failed", args[0])).because(cause).remedy(remedy))
        })?;
        let mut reply = String::new();
        (io::Seek::rewind(&mut output).and_then(|()| output.read_to_string(&mut reply)))
            .context("cannot read podman's reply")?;
        Ok(reply)
    }
}
