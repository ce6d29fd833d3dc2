//! Plans for hosts that the machine running the tests is not.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Etc;
use super::model::RootEntry;
use super::*;
use crate::base::{Context, Result};
use crate::host::layout::Layout;
use crate::host::toolchains::Toolchains;
use crate::host::{Host, user};
use crate::policy::{EngineKind, Env};
use crate::seccomp::Variant;

struct Case {
    host: Host,
    mounts: Vec<Mount>,
    env: Env,
    image_env: Option<Vec<String>>,
}

fn pairs(list: &[(&str, &str)]) -> Vec<(PathBuf, PathBuf)> {
    list.iter().map(|(one, other)| (one.into(), other.into())).collect()
}

impl Case {
    /// An ordinary user on a host with a merged `/usr`.
    fn new(home: &str) -> Self {
        let user = user::User {
            name: "user".into(),
            home: None,
            uid: 1234,
            gid: 1234,
            groups: Vec::new(),
            is_root: false,
        };
        let layout = Layout {
            directories: pairs(&[("/usr", "/usr")]),
            links: pairs(&[("/bin", "usr/bin")]),
            has_processors: false,
            shell: "/bin/sh".into(),
        };
        let (written_home, state) = (home.into(), "/state".into());
        let host = Host {
            context: Context::default(),
            umask: 0o022,
            hard_limits: Default::default(),
            user,
            home: home.into(),
            written_home,
            state,
            layout,
            memory: 8 << 30,
        };
        Self { host, mounts: Vec::new(), env: Env::default(), image_env: None }
    }

    fn with(mut self, role: Role, path: impl AsRef<Path>) -> Self {
        self.mounts.push(Mount::bind(role, path.as_ref(), path.as_ref(), role == Role::Write));
        self
    }

    fn plan(&self) -> Result<Plan> {
        let on_host = [("TERM", "vt100"), ("API_TOKEN", "canary"), ("LD_PRELOAD", "/hook.so")];
        build(Inputs {
            capabilities: super::capabilities::Capabilities::OCI,
            host: &self.host,
            engine: EngineKind::Crun,
            waived: BTreeSet::new(),
            image: self
                .image_env
                .clone()
                .map(|env| super::ImageRoot {
                    layers: vec!["/state/image".into()],
                    env,
                    ..Default::default()
                })
                .as_ref(),
            home_at: super::default_home(&self.host),
            etc: self.image_env.is_none().then(Etc::default).as_ref(),
            debug: false,
            mounts: self.mounts.clone(),
            toolchains: &Toolchains::none(),
            home: Some("/state/home".as_ref()),
            limits: crate::record::limits::Limits::decide(
                &Default::default(),
                self.host.memory,
                Err("absent"),
            )?,
            cwd: "/project".as_ref(),
            env: &self.env,
            host_env: &BTreeMap::from(on_host.map(|(name, value)| (name.into(), value.into()))),
        })
    }
}

fn targets(plan: &Plan, role: Role) -> Vec<&str> {
    let of_role = plan.mounts.iter().filter(|mount| mount.role == role);
    of_role.map(|mount| mount.target.to_str().unwrap()).collect()
}

fn link(path: &str, target: &str) -> RootEntry {
    RootEntry::Link { path: path.into(), target: target.into() }
}

#[test]
fn the_hosts_links_are_made_again_and_its_directories_are_mounted_read_only() {
    let merged = Case::new("/home/user").plan().unwrap();
    assert_eq!(targets(&merged, Role::System), ["/immure/etc", "/usr"]);
    assert!(merged.rootfs.entries.contains(&link("/bin", "usr/bin")));

    let mut unmerged = Case::new("/home/user");
    unmerged.host.layout.links.clear();
    unmerged
        .host
        .layout
        .directories
        .extend(pairs(&[("/nix/store", "/data/nix"), ("/bin", "/bin")]));
    let plan = unmerged.plan().unwrap();
    assert_eq!(targets(&plan, Role::System), ["/bin", "/immure/etc", "/nix/store", "/usr"]);
    assert!(plan.rootfs.entries.contains(&RootEntry::Directory { path: "/nix/store".into() }));
    assert!(plan.mounts.iter().all(|mount| mount.role != Role::System || !mount.writable()));
}

#[test]
fn with_an_image_nothing_of_the_hosts_system_comes_in() {
    let plan = Case { image_env: Some(Vec::new()), ..Case::new("/home/user") }.plan().unwrap();
    assert_eq!(targets(&plan, Role::System), [""; 0]);
    assert!(!plan.rootfs.entries.iter().any(|entry| matches!(entry, RootEntry::Link { .. })));
}

#[test]
fn a_home_that_would_cover_the_system_moves_aside() {
    for home in ["/", "/usr/sbin", "/bin"] {
        let plan = Case::new(home).plan().unwrap();
        assert_eq!(targets(&plan, Role::Home), ["/home/worker"]);
        assert_eq!(plan.env.get("HOME").unwrap(), "/home/worker");
    }
}

#[test]
fn a_homes_name_cannot_add_a_field_or_a_user_to_passwd() {
    let plan = Case::new("/home/a:b\nother:x:0:0::/").plan().unwrap();
    let RootEntry::File { text, .. } = &plan.rootfs.entries[0] else {
        panic!("{:?}", plan.rootfs.entries[0])
    };
    assert_eq!(text.lines().map(|line| line.split(':').count()).collect::<Vec<_>>(), [7; 3]);
}

#[test]
fn parents_are_mounted_first_and_the_last_mount_of_a_path_wins() {
    let case = ["/a/b/c", "/a-b", "/a/b", "/a"]
        .iter()
        .fold(Case::new("/home/user"), |case, path| case.with(Role::Read, path));
    let plan = case.with(Role::Write, "/a/b").plan().unwrap();
    assert_eq!(targets(&plan, Role::Read), ["/a", "/a/b/c", "/a-b"]);
    assert_eq!(plan.parent_of("/a/b/c".as_ref()).unwrap().role, Role::Write);
    assert_eq!(plan.parent_of("/a-b".as_ref()), None);
}

#[test]
fn no_mount_may_replace_init_or_have_a_name_that_json_cannot_hold() {
    use std::os::unix::ffi::OsStrExt;
    for path in [&b"/immure"[..], b"/immure/bin", b"/data/\xff"] {
        let case = Case::new("/home/user").with(Role::Read, std::ffi::OsStr::from_bytes(path));
        assert!(case.plan().unwrap_err().to_string().starts_with("cannot mount"));
    }
}

#[test]
fn only_root_with_a_write_mount_loses_setuid_bits() {
    let variant = |is_root, role| {
        let mut case = Case::new("/home/user").with(role, "/data");
        case.host.user.is_root = is_root;
        case.plan().unwrap().seccomp
    };
    assert_eq!(variant(true, Role::Write), Variant::NoSetuid);
    assert_eq!([variant(true, Role::Read), variant(false, Role::Write)], [Variant::Standard; 2]);
}

#[test]
fn the_users_variables_win_over_the_images_and_are_never_recorded() {
    let mut case = Case::new("/home/user");
    case.image_env =
        Some(["PATH=/opt/bin", "API_TOKEN=image", "HOME=/root", "bare"].map(Into::into).into());
    case.env.pass.push("API_TOKEN".into());
    let plan = case.plan().unwrap();
    let expected = "API_TOKEN=canary ASAN_OPTIONS=detect_leaks=0 HOME=/home/user LOGNAME=user \
        LSAN_OPTIONS=detect_leaks=0 NPM_CONFIG_PREFIX=/home/user/.local \
        PATH=/immure/bin:/opt/bin:/home/user/.local/bin PWD=/project SHELL=/bin/sh TERM=vt100 USER=user";
    assert_eq!(plan.env.entries().join(" ".as_ref()), expected);
    assert!(!serde_json::to_string(&plan).unwrap().contains("canary"));
}

#[test]
fn an_engine_without_mounts_refuses_a_home_that_comes_with_the_system() {
    let mut case = Case::new("/usr/home/user");
    assert!(in_place::adapt(case.plan().unwrap(), None).is_ok());
    let kind = MountKind::Tmpfs { size: 1 };
    case.mounts.push(Mount { target: case.host.home.clone(), role: Role::Private, kind });
    let refusal = in_place::adapt(case.plan().unwrap(), None).unwrap_err().to_string();
    assert!(refusal.contains("cannot hide /usr/home/user"), "{refusal}");
}
