//! Turns the paths that were asked for into mounts, resolved and checked.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::forbidden::{self, Forbidden};
use super::model::{Mount, MountKind, Role, Scratch};
use crate::base::{ErrorKind, Result, ResultExt, text};
use crate::host::route::SymlinkRoute;
use crate::host::toolchains::Toolchains;
use crate::host::{self, Host};
use crate::policy::Filesystem;
use crate::workspace::Mounts;

/// The size of a tmpfs that covers a directory. It only has to hold mount points.
const COVER_SIZE: u64 = 64 << 10;

pub struct Sources<'a> {
    host: &'a Host,
    checkout: &'a Path,
    forbidden: Forbidden,
    /// Where the throwaway halves of overlays go.
    scratch: PathBuf,
    pub mounts: Vec<Mount>,
}

impl<'a> Sources<'a> {
    /// Refuses a checkout that cannot be a workspace.
    pub fn new(host: &'a Host, checkout: &'a Path, scratch: PathBuf) -> Result<Self> {
        // Under `sudo`, HOME is root's.
        if host.home.starts_with(checkout) || host::user::is_its_owners_home(checkout) {
            return Err(ErrorKind::Denied
                .error(format!("{} cannot be a workspace", checkout.display()))
                .because("it is, or contains, a home directory")
                .remedy("run immure from a project's own directory"));
        }
        if host.state.starts_with(checkout) {
            return Err(ErrorKind::Denied
                .error(format!("{} cannot be a workspace", checkout.display()))
                .because(format!("it holds immure's own state, {}", host.state.display()))
                .remedy("set IMMURE_HOME to a directory outside it"));
        }
        let mut homes = vec![host.home.as_path()];
        homes.extend(host.user.home.as_deref().filter(|home| *home != host.home));
        let own = [
            &host.state,
            &host::resolve(&host.context.toolroot_dir()?),
            &host::resolve(&host.context.config_dir()?),
        ];
        let mut forbidden = Forbidden::new(&homes, &own.map(PathBuf::as_path));
        // A variable that points into the checkout, or above it, names no store of its own.
        let moved = forbidden::moved_stores(|name| host.context.path(name));
        let moved = moved.iter().map(|store| host::resolve(store));
        forbidden.add_stores(moved.filter(|store| !overlap(store, checkout)));
        forbidden.follow_links(real_path);
        forbidden.check(checkout, || format!("the workspace {}", checkout.display()))?;

        let mounts: Vec<_> = homes.iter().filter_map(|home| cover(host, home)).collect();
        if host.layout.holds(&host.state)
            && !mounts.iter().any(|cover| host.state.starts_with(&cover.target))
        {
            return Err(ErrorKind::Denied
                .error(format!("every worker could read {}", host.state.display()))
                .because("immure's state lies in a system directory that workers see")
                .remedy("set IMMURE_HOME to a directory outside it"));
        }
        Ok(Self { host, checkout, forbidden, scratch, mounts })
    }

    pub fn add_workspace(&mut self, workspace: &Mounts, copied_from: Option<&Path>) -> Result<()> {
        self.mounts.push(Mount::bind(Role::Workspace, &workspace.tree, &workspace.target, true));
        for cache in &workspace.caches {
            let scratch = Some(Scratch { upper: cache.upper.clone(), work: cache.work.clone() });
            let kind = MountKind::Overlay { lower: cache.lower.clone(), scratch };
            self.mounts.push(Mount { target: cache.target.clone(), role: Role::Cache, kind });
        }
        for store in &workspace.borrowed {
            // A workspace from an image borrows from immure's own copy of that directory.
            if !copied_from.is_some_and(|own| store.source.starts_with(own)) {
                self.forbidden
                    .check(&store.source, || format!("the git store {}", store.source.display()))?;
            }
            let kind = MountKind::Overlay { lower: store.source.clone(), scratch: None };
            self.mounts.push(Mount { target: store.target.clone(), role: Role::GitObjects, kind });
        }
        Ok(())
    }

    /// Mounts the toolchains. One in a forbidden place is skipped, since nobody asked for it by
    /// name.
    pub fn add_toolchains(&mut self, toolchains: &Toolchains) {
        let is_writable =
            |path| toolchains.installs.contains(path) && can_hold_overlay(&self.host.state);
        let role = |path| if is_writable(path) { Role::Scratch } else { Role::Toolchain };
        let read: Vec<_> = toolchains.read.iter().map(|path| (path, role(path))).collect();
        for (path, role) in
            read.into_iter().chain(toolchains.scratch.iter().map(|path| (path, Role::Scratch)))
        {
            let Ok(source) = self.resolve(path, "the toolchain") else { continue };
            let is_planted = refuse_planted_link(path, &source, &[self.checkout.into()]).is_err();
            if is_planted || overlap(&source, self.checkout) {
                continue;
            }
            let target = self.inside(path);
            let masked = toolchains.masked.iter().filter_map(|file| file.strip_prefix(path).ok());
            let masks: Vec<_> = masked.map(|file| target.join(file)).collect();
            let kind = self.kind(role, source, true);
            self.mounts.push(Mount { target, role, kind });
            self.mounts.extend(masks.into_iter().map(|target| Mount {
                target,
                role,
                kind: MountKind::Mask,
            }));
        }
    }

    pub fn add_agent(&mut self, mounts: &[(PathBuf, PathBuf)]) -> Result<()> {
        for (source, target) in mounts {
            let source = self.resolve(source, "the agent's")?;
            let target = self.inside(target);
            let shown = |mount: &Mount| {
                let rest = target.strip_prefix(&mount.target).ok();
                mount.source().zip(rest).is_some_and(|(root, rest)| root.join(rest) == source)
            };
            if !self.mounts.iter().any(shown) {
                let kind = self.kind(Role::Agent, source.clone(), source.is_dir());
                self.mounts.push(Mount { target, role: Role::Agent, kind });
            }
        }
        Ok(())
    }

    pub fn add_policy(&mut self, filesystem: &Filesystem) -> Result<()> {
        let lists = [
            (&filesystem.read, Role::Read, "--read"),
            (&filesystem.scratch, Role::Scratch, "--scratch"),
            (&filesystem.write, Role::Write, "--write"),
        ];
        if lists.iter().any(|(paths, ..)| !paths.is_empty()) {
            // Root can read them all, and under `sudo` the user's own is one of these.
            let others = fs::read_dir("/home").into_iter().flatten().flatten();
            others.for_each(|home| self.forbidden.add_home(&home.path()));
            self.forbidden.follow_links(real_path);
        }
        let written = filesystem.write.iter().map(|path| host::resolve(path));
        let hostile: Vec<_> = written.chain([self.checkout.to_owned()]).collect();
        for (paths, role, flag) in lists {
            for path in paths {
                let source = self.resolve(path, flag)?;
                (refuse_planted_link(path, &source, &hostile))
                    .and_then(|()| self.check_role(&source, role))
                    .with_context(|| format!("cannot mount {flag} {}", text::shell_word(path)))?;
                // The path works as written, unless the link that it goes through is inside too,
                // or the real checkout would show under it, with all that the workspace hides.
                let written = self.inside(path);
                let shown =
                    |mount: &Mount| mount.source().is_some() && written.starts_with(&mount.target);
                let linked = written != source
                    && !self.checkout.starts_with(&source)
                    && !written.components().any(|part| part == Component::ParentDir);
                let as_written =
                    linked && !self.host.layout.holds(&written) && !self.mounts.iter().any(shown);
                let target = if as_written { written } else { source.clone() };
                let kind = self.kind(role, source.clone(), source.is_dir());
                self.mounts.push(Mount { target, role, kind });
            }
        }
        Ok(())
    }

    fn resolve(&self, path: &Path, asked_as: &str) -> Result<PathBuf> {
        let named = || format!("{asked_as} {}", text::shell_word(path));
        let source = host::resolve(path);
        self.forbidden.check(&source, named)?;
        let unusable = |cause: String, remedy: &str| {
            ErrorKind::InvalidInput
                .error(format!("cannot mount {}", named()))
                .because(cause)
                .remedy(remedy)
        };
        match fs::metadata(&source) {
            Ok(found) if found.is_dir() || found.is_file() => Ok(source),
            Ok(_) => Err(unusable(
                "it is a socket, a pipe or a device, and so a way out".into(),
                "reach a service of the host through a `port` grant",
            )),
            Err(error) => Err(unusable(error.to_string(), "create it first, or correct the path")),
        }
    }

    fn check_role(&self, source: &Path, role: Role) -> Result<()> {
        if source == self.checkout || (role == Role::Write && overlap(source, self.checkout)) {
            return Err(ErrorKind::Denied
                .error("it overlaps the checkout, which stays untouched until `apply`")
                .remedy("leave it out: the worker has a writable copy of the checkout"));
        }
        match (source.is_dir(), source.starts_with(self.checkout), role) {
            (false, true, _) => Err(ErrorKind::InvalidInput
                .error("it is a file of the checkout, and its mount point would count as a change")
                .remedy("bring an ignored file into the workspace with --include GLOB")),
            (false, _, Role::Scratch) => Err(ErrorKind::InvalidInput
                .error("an overlay can cover only a directory")
                .remedy("name its directory, or give the file with --read")),
            _ => Ok(()),
        }
    }

    fn kind(&self, role: Role, source: PathBuf, directory: bool) -> MountKind {
        match role {
            Role::Read if directory => MountKind::Overlay { lower: source, scratch: None },
            Role::Scratch if directory => {
                let parent = self.scratch.join(self.mounts.len().to_string());
                let scratch = Scratch { upper: parent.join("upper"), work: parent.join("work") };
                MountKind::Overlay { lower: source, scratch: Some(scratch) }
            }
            _ => MountKind::Bind { source, writable: role == Role::Write, directory },
        }
    }

    /// Translates a host path to the worker's view, in which the home is at its resolved path.
    fn inside(&self, path: &Path) -> PathBuf {
        let in_home =
            path.strip_prefix(&self.host.written_home).map(|rest| self.host.home.join(rest));
        in_home.as_deref().unwrap_or(path).components().collect()
    }
}

/// Whether the file system of `dir`, which need not exist yet, can hold the writable half of an overlay.
pub fn can_hold_overlay(dir: &Path) -> bool {
    use libc::{
        BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC, XFS_SUPER_MAGIC,
    };
    let kind =
        dir.ancestors().find_map(|dir| rustix::fs::statfs(dir).ok()).map(|found| found.f_type);
    matches!(
        kind,
        Some(
            BTRFS_SUPER_MAGIC | EXT4_SUPER_MAGIC | F2FS_SUPER_MAGIC | TMPFS_MAGIC | XFS_SUPER_MAGIC
        )
    )
}

fn real_path(path: &Path) -> Option<PathBuf> {
    path.exists().then(|| path.canonicalize().ok())?
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// Covers a home that lies below `/usr` with an empty directory. A service account's `/usr/sbin` or
/// `/bin` is no real home, and stays.
fn cover(host: &Host, home: &Path) -> Option<Mount> {
    let is_real = || home.components().count() > 3 && home.is_dir();
    (host.layout.holds(home) && is_real()).then(|| Mount {
        target: home.into(),
        role: Role::Private,
        kind: MountKind::Tmpfs { size: COVER_SIZE },
    })
}

/// Refuses a path that leads through a symlink in a `hostile` directory, which a worker could have
/// made.
fn refuse_planted_link(path: &Path, source: &Path, hostile: &[PathBuf]) -> Result<()> {
    for dir in hostile {
        let route = SymlinkRoute::follow(path, dir).context("cannot follow its links")?;
        if let Some(link) = route.planted_link {
            let (link, source) = (link.display(), source.display());
            return Err(ErrorKind::Denied
                .error(format!(
                    "the link {link}, which a worker could have made, leads it to {source}"
                ))
                .remedy("name that path itself, if you mean it"));
        }
    }
    Ok(())
}
