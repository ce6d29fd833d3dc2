//! Makes a worker of the podman that builds an image.
//!
//! That worker has the host's root, the relay, and a filter that lets it make namespaces. Each step
//! runs in a container within it, with no capability and the whole deny-list.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::catalog::{BUILDS, Images, STORE};
use super::dockerfile::MAX_FILE;
use super::fetch::Podman;
use super::inspected::Inspected;
use super::record::{Image, Origin};
use crate::base::{ErrorKind, Result, ResultExt, dirs};
use crate::engine::podman::{self, Settings, Storage};
use crate::plan::{Environment, INIT, INNER_ID, Mount, Plan, Role, RootEntry, root};
use crate::policy::Build;
use crate::record::Tool;
use crate::seccomp::{self, Variant};
use crate::workspace::Layers;

/// Inside: podman's settings, its own store, and the shared one.
const OWN: &str = "/immure/build";
const PROJECT_STORE: &str = "/immure/stores/project";
const SHARED_STORE: &str = "/immure/stores/shared";
/// The file in the project's store that describes the built image.
const RESULT: &str = "result.json";
const SCRIPT: &str = r#"podman=$1 result=$2; shift 2; mkdir -p /tmp/podman
"$podman" build --iidfile=/tmp/podman/id "$@" && "$podman" image inspect "$(cat /tmp/podman/id)" >"$result""#;
const FLAGS: &str = "--pull=never --layers --force-rm --isolation=rootless --network=host --cap-drop=all --format=docker \
    --cgroupns=host --security-opt=no-new-privileges --security-opt=label=disable \
    --runtime-flag=cgroup-manager=disabled --http-proxy=true --volume=/sys:/sys:ro";

#[derive(Clone)]
pub struct Builder {
    /// The project's store, on the host.
    pub store: PathBuf,
    pub mounts: Vec<Mount>,
    podman: PathBuf,
    settings: Settings,
    flags: Vec<String>,
    /// Where the context is inside.
    context: PathBuf,
}

impl Images<'_> {
    /// Waits until nobody else builds from `context`, and holds others off while the file lives.
    pub fn builder(&self, context: &Path) -> Result<(Builder, File)> {
        let Podman { tools, store: shared, is_layered, .. } = Podman::open(self.host)?;
        if !is_layered {
            return Err(ErrorKind::Unsupported
                .error(format!(
                    "the file system of {} cannot hold an overlay's upper layer",
                    self.host.state.display()
                ))
                .remedy("set IMMURE_HOME to a directory on ext4, XFS or btrfs"));
        }
        let store = self.dir().join(BUILDS).join(dirs::checkout_key(context));
        dirs::create_private(&store)?;
        let lock = dirs::lock(&store)?;
        for stale in [RESULT, "tmp", "overlay-containers"] {
            crate::workspace::remove_tree(&store.join(stale))?;
        }
        dirs::create_private(&store.join("tmp"))?;
        let has_bases = shared.join("overlay-images").exists();
        let storage = Storage {
            path: PROJECT_STORE,
            is_layered,
            read_only: has_bases.then_some(SHARED_STORE),
        };
        let settings =
            podman::settings(&tools, (INNER_ID, INNER_ID), &storage, [OWN, "/tmp/podman"])?;
        let mut mounts = vec![
            Mount::bind(Role::Private, &store, PROJECT_STORE.as_ref(), true),
            Mount::bind(Role::Toolchain, &shared, SHARED_STORE.as_ref(), false),
        ];
        let homes = tools.homes().filter(|home| !self.host.layout.holds(home));
        mounts.extend(homes.map(|home| Mount::bind(Role::Toolchain, home, home, false)));
        let podman = tools.path(Tool::Podman)?.into();
        Ok((
            Builder { store, mounts, podman, settings, flags: Vec::new(), context: context.into() },
            lock,
        ))
    }

    /// Records what `builder` has built, under `key` if there is one. A step that broke out of its
    /// container could have written all that is read here.
    pub fn add_built(&self, builder: &Builder, name: &str, key: Option<String>) -> Result<Image> {
        let store = Layers::open(std::slice::from_ref(&builder.store))
            .context("cannot open the build's store")?;
        let inspected = Inspected::parse(&store.read(RESULT, MAX_FILE).unwrap_or_default())?;
        let own = builder.store.strip_prefix(self.dir()).unwrap_or(&builder.store);
        let locate = |id: &String| {
            let places =
                [Path::new(STORE), own].map(|store| store.join("overlay").join(id).join("diff"));
            let is_real = |path: &PathBuf| {
                self.dir().join(path).canonicalize().is_ok_and(|real| real == self.dir().join(path))
            };
            let found = places.into_iter().find(is_real).map(|path| self.measure(path));
            found.ok_or_else(|| {
                ErrorKind::Damaged
                    .error("a layer of the built image is missing")
                    .remedy("run `immure gc --images`")
            })
        };
        let layers: Vec<_> = inspected.layer_ids()?.iter().map(locate).collect::<Result<_>>()?;
        // The id that podman reports could be that of another project's image.
        let id =
            crate::base::text::sha256_hex(format!("{} {}", own.display(), inspected.id).as_bytes());
        let image = Image {
            id,
            name: name.into(),
            origin: Origin::Dockerfile,
            layers,
            ..inspected.into_image()
        };
        self.add(image, &Vec::from_iter(key.map(|key| (key, name.into()))))
    }
}

impl Builder {
    /// Sets what to build. `ignore` takes the place of the context's own ignore file.
    pub fn load(
        &mut self,
        dockerfile: String,
        ignore: Option<String>,
        build: &Build,
        is_cached: bool,
    ) -> Result<()> {
        let mut profile = seccomp::oci(Variant::Standard);
        let pretended = seccomp::oci(Variant::Pretend).syscalls().clone().unwrap_or_default();
        profile.set_syscalls(Some(
            [profile.syscalls().clone().unwrap_or_default(), pretended].concat(),
        ));
        let profile =
            serde_json::to_string(&profile).context("cannot encode the seccomp profile")?;
        let files = [
            ("--file", "Dockerfile", Some(dockerfile)),
            ("--ignorefile", "ignore", ignore),
            ("--security-opt=seccomp", "seccomp.json", Some(profile)),
            ("--signature-policy", "policy.json", Some(super::settings::ACCEPT_ALL.into())),
        ];
        self.flags = FLAGS.split_whitespace().map(Into::into).collect();
        for (flag, name, text) in files {
            let Some(text) = text else { continue };
            self.flags.push(format!("{flag}={OWN}/{name}"));
            self.settings.files.push(RootEntry::File { path: Path::new(OWN).join(name), text });
        }
        self.flags
            .extend(build.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        self.flags.extend(build.target.iter().map(|stage| format!("--target={stage}")));
        self.flags.extend((!is_cached).then(|| "--no-cache".into()));
        Ok(())
    }

    /// Adds podman's files to the plan, and the filter that lets it start containers.
    pub fn adapt(&self, plan: &mut Plan, bundle: Option<&Path>) {
        plan.seccomp = Variant::Builder;
        plan.rootfs.entries.extend(self.settings.files.iter().cloned());
        let trust = bundle.map(root::apt_trust).unwrap_or_default();
        plan.rootfs.entries.extend([
            RootEntry::File {
                path: Path::new(OWN).join("apt.conf"),
                text: root::APT_SETTINGS.to_owned() + &trust,
            },
            RootEntry::Directory { path: "/sys/fs/cgroup".into() },
            RootEntry::Directory { path: "/run".into() },
        ]);
    }

    /// The worker's command, whose variables go into `env`. A step gets those that are `passed`, and
    /// the files of the home that are `seeded`.
    pub fn command<'a>(
        &self,
        env: &mut Environment,
        passed: impl Iterator<Item = &'a str>,
        seeded: impl Iterator<Item = &'a Path>,
    ) -> Vec<OsString> {
        let home = PathBuf::from(env.get("HOME").unwrap_or_default());
        let mut flags = self.flags.clone();
        env.set("APT_CONFIG", Path::new(OWN).join("apt.conf"));
        flags.push(format!("--volume={OWN}/apt.conf:{OWN}/apt.conf:ro"));
        // podman itself passes the proxy's variables, and keeps them out of the image.
        let is_proxy = |name: &&str| {
            ["http_proxy", "https_proxy", "no_proxy"].contains(&&*name.to_lowercase())
        };
        for name in
            passed.chain(["APT_CONFIG"]).filter(|name| !is_proxy(name) && env.get(name).is_some())
        {
            flags.extend([format!("--env={name}"), format!("--unsetenv={name}")]);
        }
        for path in seeded {
            let mut homes = vec![Path::new("/root"), &home];
            homes.dedup();
            flags.extend(homes.iter().map(|at| {
                format!("--volume={}:{}", home.join(path).display(), at.join(path).display())
            }));
        }
        self.settings.variables.iter().for_each(|(name, value)| env.set(name, value));
        let result = Path::new(PROJECT_STORE).join(RESULT);
        let start = [
            INIT.as_ref(),
            "nest".as_ref(),
            "/bin/sh".as_ref(),
            "-c".as_ref(),
            SCRIPT.as_ref(),
            "build".as_ref(),
            &*self.podman,
            &*result,
        ];
        let flags = flags.into_iter().map(OsString::from);
        start.iter().map(OsString::from).chain(flags).chain([self.context.clone().into()]).collect()
    }
}
