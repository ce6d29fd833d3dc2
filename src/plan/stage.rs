//! The launcher's steps that put a plan's root and sources where an engine can bind them.
//!
//! An engine never opens a host path. The launcher pins each source, following no link, and
//! attaches it under a plain name in a `/run` of its own. So a link swapped in after the check is a
//! refusal, no name needs quoting in a mount option, and root's sources can be idmapped.

use std::path::{Path, PathBuf};

use super::model::{Mount, MountKind, Plan, Role, RootEntry, Scratch};
use crate::init::wire::{Idmap, Step};

pub const ROOT: &str = "/run/immure/root";
pub const EMPTY_DIRECTORY: &str = "/run/immure/empty";
const EMPTY_FILE: &str = "/run/immure/mask";

/// Where the engine finds the source of the plan's mount number `index`.
pub fn source(index: usize, mount: &Mount) -> PathBuf {
    match mount.kind {
        MountKind::Mask => EMPTY_FILE.into(),
        _ => format!("/run/immure/source/{index}").into(),
    }
}

/// A directory that the engine needs at its own path.
pub struct Kept {
    pub path: PathBuf,
    /// An ancestor that the worker's uid cannot enter. It is covered with a tmpfs.
    pub behind: Option<PathBuf>,
}

#[derive(Default)]
pub struct Stage {
    /// The id that stands in for root.
    stand_in: Option<u32>,
    pins: Vec<Step>,
    /// Attaches the pins in their order.
    mounts: Vec<Step>,
}

impl Stage {
    pub fn new(stand_in: Option<u32>, kept: &[Kept]) -> Self {
        let mut stage = Self { stand_in, ..Self::default() };
        // crun refuses a hybrid cgroup host, and the scope has already placed us.
        stage
            .mounts
            .extend(["/sys/fs/cgroup", "/run"].map(|path| Step::Tmpfs { path: path.into() }));
        for Kept { path, behind } in kept {
            let cover = behind.clone().map(|path| Step::Tmpfs { path });
            let cover = cover.filter(|cover| !stage.mounts.contains(cover));
            stage.mounts.extend(cover);
            stage.pin(path, path.clone(), Access::Read);
        }
        stage
    }

    pub fn pin(&mut self, path: &Path, at: PathBuf, access: Access) {
        let read_only = access != Access::Write;
        let id = self.stand_in.filter(|_| access != Access::System);
        // Without its idmap a source is only less readable, but it would not be writable at all.
        let idmap = id.map(|id| Idmap { id, required: !read_only });
        self.pins.push(Step::Pin { path: path.into(), recursive: true, read_only, idmap });
        self.mounts.push(Step::Attach { path: at });
    }

    pub fn add_plan(&mut self, plan: &Plan) {
        self.mounts.push(Step::Directory { path: EMPTY_DIRECTORY.into() });
        self.mounts.push(Step::File { path: EMPTY_FILE.into(), bytes: Vec::new() });
        self.add_root(plan);
        for (index, mount) in plan.mounts.iter().enumerate() {
            let at = source(index, mount);
            match &mount.kind {
                MountKind::Bind { source, writable: true, .. } => {
                    self.pin(source, at, Access::Write)
                }
                MountKind::Bind { source, .. }
                    if matches!(mount.role, Role::System | Role::Init) =>
                {
                    self.pin(source, at, Access::System);
                }
                MountKind::Bind { source, .. } => self.pin(source, at, Access::Read),
                MountKind::Overlay { lower, scratch } => {
                    self.add_overlay(lower, scratch.as_ref(), at)
                }
                MountKind::Cgroup => {
                    self.pins.push(Step::PinOwnCgroup);
                    self.mounts.push(Step::Attach { path: at });
                }
                _ => {}
            }
        }
    }

    fn add_root(&mut self, plan: &Plan) {
        let top =
            Path::new(if plan.rootfs.image.is_some() { "/run/immure/generated" } else { ROOT });
        let under = |path: &Path| top.join(path.strip_prefix("/").unwrap_or(path));
        self.mounts.extend(plan.rootfs.entries.iter().map(|entry| match entry {
            RootEntry::Directory { path } => Step::Directory { path: under(path) },
            RootEntry::File { path, text } => {
                Step::File { path: under(path), bytes: text.clone().into() }
            }
            RootEntry::Settings { path, bytes } => {
                Step::File { path: under(path), bytes: bytes.clone() }
            }
            RootEntry::Link { path, target } => {
                Step::Link { path: under(path), target: target.clone() }
            }
        }));
        if let Some(image) = &plan.rootfs.image {
            // A generated directory hides a link of the image's, so no mount point leads through one.
            self.pin(image, "/run/immure/image".into(), Access::Read);
            self.mounts.push(Step::Directory { path: "/run/immure/work".into() });
            let options = "lowerdir=/run/immure/image,upperdir=/run/immure/generated,\
                           workdir=/run/immure/work,userxattr";
            self.mounts.push(Step::Overlay { path: ROOT.into(), options: options.into() });
        }
    }

    fn add_overlay(&mut self, lower: &Path, scratch: Option<&Scratch>, path: PathBuf) {
        let at = path.display();
        self.pin(lower, format!("{at}.lower").into(), Access::Read);
        let options = match scratch {
            None => format!("lowerdir={at}.lower:{EMPTY_DIRECTORY}"),
            Some(Scratch { upper, work }) => {
                let parent =
                    upper.ancestors().find(|parent| work.starts_with(parent)).unwrap_or(upper);
                self.pin(parent, format!("{at}.scratch").into(), Access::Write);
                let [upper, work] =
                    [upper, work].map(|half| half.strip_prefix(parent).unwrap_or(half).display());
                // Without `volatile`, unmounting syncs the whole disk for data that is thrown away.
                format!(
                    "lowerdir={at}.lower,upperdir={at}.scratch/{upper},workdir={at}.scratch/{work},\
                     userxattr,volatile"
                )
            }
        };
        self.mounts.push(Step::Overlay { path, options: options.into() });
    }

    /// Orders the steps. Root pins sources first, while it can idmap them. Others must first enter
    /// a namespace.
    pub fn steps(self) -> Vec<Step> {
        match self.stand_in {
            Some(id) => [self.pins, vec![Step::Become { id }, Step::Enter], self.mounts].concat(),
            None => [vec![Step::Enter], self.pins, self.mounts].concat(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Read-only, with the permissions that any stranger has.
    System,
    Read,
    Write,
}
