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
const GENERATED: &str = "/run/immure/generated";

fn in_root(root: &str, path: &Path) -> PathBuf {
    Path::new(root).join(path.strip_prefix("/").unwrap_or(path))
}

/// Where the engine finds the source of the plan's mount number `index`.
pub fn source(index: usize, mount: &Mount) -> PathBuf {
    match mount.kind {
        MountKind::Mask => EMPTY_FILE.into(),
        _ => format!("/run/immure/source/{index}").into(),
    }
}

impl RootEntry {
    /// The step that makes this entry below `root`.
    pub fn step(&self, root: &str) -> Step {
        match self.clone() {
            Self::Directory { path } => Step::Directory { path: in_root(root, &path) },
            Self::File { path, text } => {
                Step::File { path: in_root(root, &path), bytes: text.into() }
            }
            Self::Settings { path, bytes } => Step::File { path: in_root(root, &path), bytes },
            Self::Link { path, target } => Step::Link { path: in_root(root, &path), target },
        }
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
                MountKind::OverRoot { scratch } => {
                    // The generated root has a directory there, so the path leads through no link.
                    let lower = format!("{at}.lower", at = at.display());
                    self.mounts.push(Step::Link {
                        path: (&lower).into(),
                        target: in_root(ROOT, &mount.target),
                    });
                    self.add_writable_overlay(&lower, scratch, at);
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
        let top = if plan.rootfs.layers.is_empty() { ROOT } else { GENERATED };
        self.mounts.extend(plan.rootfs.entries.iter().map(|entry| entry.step(top)));
        if plan.rootfs.layers.is_empty() {
            return;
        }
        // Short names, since all the options must fit in a page.
        let lowers: Vec<_> =
            (0..plan.rootfs.layers.len()).map(|at| format!("/run/immure/l/{at}")).collect();
        for (layer, at) in plan.rootfs.layers.iter().zip(&lowers) {
            self.pin(layer, at.into(), Access::Read);
        }
        // A generated directory hides a link of the image's, so no mount point leads through one.
        let lowers = lowers.join(":");
        if let Some(upper) = &plan.rootfs.upper {
            return self.add_writable_overlay(&format!("{GENERATED}:{lowers}"), upper, ROOT.into());
        }
        self.mounts.push(Step::Directory { path: "/run/immure/work".into() });
        let options =
            format!("lowerdir={lowers},upperdir={GENERATED},workdir=/run/immure/work,userxattr");
        self.mounts.push(Step::Overlay { path: ROOT.into(), options: options.into() });
    }

    fn add_overlay(&mut self, lower: &Path, scratch: Option<&Scratch>, path: PathBuf) {
        let at = format!("{}.lower", path.display());
        self.pin(lower, (&at).into(), Access::Read);
        match scratch {
            Some(scratch) => self.add_writable_overlay(&at, scratch, path),
            None => {
                let options = format!("lowerdir={at}:{EMPTY_DIRECTORY}").into();
                self.mounts.push(Step::Overlay { path, options });
            }
        }
    }

    fn add_writable_overlay(
        &mut self,
        lowers: &str,
        Scratch { upper, work }: &Scratch,
        path: PathBuf,
    ) {
        let at = format!("{}.scratch", path.display());
        let parent = upper.ancestors().find(|parent| work.starts_with(parent)).unwrap_or(upper);
        self.pin(parent, (&at).into(), Access::Write);
        let [upper, work] =
            [upper, work].map(|half| half.strip_prefix(parent).unwrap_or(half).display());
        // Without `volatile`, unmounting syncs the whole disk.
        let options = format!(
            "lowerdir={lowers},upperdir={at}/{upper},workdir={at}/{work},userxattr,volatile"
        );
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
