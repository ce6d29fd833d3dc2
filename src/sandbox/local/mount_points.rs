//! Mount points and seed files in the directories on disk that a worker gets.
//!
//! On `resume` an earlier worker has written there, so each step is taken from a directory handle
//! and follows no link.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, chmodat, mkdirat, openat};
use rustix::io::Errno;

use crate::base::{ErrorKind, Result, ResultExt, dirs};
use crate::plan::{Isolation, Mount, MountKind, Plan, Role, RootEntry, Scratch};
use crate::workspace;

const OWNER_ONLY: Mode = Mode::RWXU;

/// The mounts whose mount points lie in the directory bound for `role`, with their paths in it.
pub fn within(plan: &Plan, role: Role) -> impl Iterator<Item = (&Mount, &Path, &Path)> {
    plan.mounts.iter().filter(|mount| mount.role != Role::Cache).filter_map(move |mount| {
        let parent = plan.parent_of(&mount.target).filter(|parent| parent.role == role)?;
        Some((mount, parent.source()?, mount.target.strip_prefix(&parent.target).ok()?))
    })
}

pub fn make_scratch(plan: &Plan) -> Result<()> {
    for mount in &plan.mounts {
        match (mount.role, &mount.kind) {
            (Role::Scratch, MountKind::Overlay { scratch: Some(scratch), .. })
            | (_, MountKind::OverRoot { scratch }) => {
                dirs::create_private(&scratch.upper)?;
                dirs::create_private(&scratch.work)?;
            }
            (Role::Private, MountKind::Bind { source, .. }) => dirs::create_private(source)?,
            _ => {}
        }
    }
    Ok(())
}

/// Makes the layer of a writable root. In one that a worker has used, it removes what stands in the
/// way of a mount point, since an engine might follow a link there.
pub fn make_root_layer(plan: &Plan) -> Result<()> {
    let Some(Scratch { upper, work }) = &plan.rootfs.upper else { return Ok(()) };
    dirs::create_private(work)?;
    if !upper.exists() {
        dirs::create_private(upper)?;
        return rustix::fs::chmod(upper, Mode::from_raw_mode(0o755))
            .context("cannot make the root layer");
    }
    let is_file = |path: &Path| {
        plan.rootfs
            .entries
            .iter()
            .any(|entry| matches!(entry, RootEntry::File { path: at, .. } if at == path))
    };
    let own = plan.capabilities.own_mounts.iter().map(Path::new).map(|path| (path, !is_file(path)));
    let points =
        plan.mounts.iter().map(|mount| (mount.target.as_path(), mount.is_directory())).chain(own);
    for (target, is_directory) in points.filter(|(target, _)| plan.parent_of(target).is_none()) {
        make(upper, target.strip_prefix("/").unwrap_or(target), is_directory, true)
            .with_context(|| format!("cannot make {} in the root layer", target.display()))?;
    }
    rustix::fs::chmod(upper, Mode::from_raw_mode(0o755)).context("cannot open the root layer")
}

/// Makes the mount points in the workspace. It refuses to replace a file, which may be the worker's
/// work.
pub fn make_in_workspace(plan: &Plan) -> Result<()> {
    for (mount, tree, path) in within(plan, Role::Workspace) {
        make(tree, path, mount.is_directory(), false).map_err(|cause| {
            ErrorKind::Conflict
                .error(format!("cannot mount on {}", mount.target.display()))
                .because(format!("the workspace has a link or a file on the way there: {cause}"))
                .remedy("leave that mount out")
        })?;
    }
    Ok(())
}

/// The home as immure populated it, to tell afterwards whether the worker added to it.
pub struct Home {
    dir: PathBuf,
    populated: BTreeSet<PathBuf>,
    seeded: Vec<PathBuf>,
}

impl Home {
    pub fn populate(dir: PathBuf, plan: &Plan) -> Result<Self> {
        dirs::create_private(&dir)?;
        let mut home = Self { dir, populated: BTreeSet::new(), seeded: Vec::new() };
        for (mount, bound, path) in within(plan, Role::Home) {
            let path = &bound.strip_prefix(&home.dir).unwrap_or("".as_ref()).join(path);
            match (plan.capabilities.isolation, mount.source()) {
                (Isolation::Shared, Some(source)) => home.link(path, source)?,
                _ => drop(home.add(path, mount.is_directory())?),
            }
        }
        Ok(home)
    }

    pub fn seed(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = File::from(self.add(path, false)?);
        self.seeded.push(path.into());
        (file.set_len(0).and_then(|()| file.write_all(bytes)))
            .with_context(|| format!("cannot write ~/{}", path.display()))
    }

    /// Removes the seeded files, which name this attempt's relay. No worker may be running.
    pub fn unseed(&mut self) -> Result<()> {
        for path in std::mem::take(&mut self.seeded) {
            self.add(&path, false)?;
            workspace::remove_tree(&self.dir.join(path))?;
        }
        Ok(())
    }

    fn link(&mut self, path: &Path, source: &Path) -> Result<()> {
        let parent = self.add(path.parent().unwrap_or(path), true)?;
        self.populated.insert(path.into());
        workspace::remove_tree(&self.dir.join(path))?;
        rustix::fs::symlinkat(source, parent, path.file_name().unwrap_or_default())
            .with_context(|| format!("cannot make ~/{}", path.display()))
    }

    fn add(&mut self, path: &Path, directory: bool) -> Result<OwnedFd> {
        self.populated.extend(path.ancestors().map(Path::to_owned));
        make(&self.dir, path, directory, true)
            .with_context(|| format!("cannot make ~/{}", path.display()))
    }

    pub fn is_untouched(&self) -> bool {
        self.holds_only_populated("".as_ref())
    }

    fn holds_only_populated(&self, directory: &Path) -> bool {
        let was_populated = |entry: io::Result<fs::DirEntry>| {
            let Ok((entry, kind)) =
                entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))
            else {
                return false;
            };
            let path = directory.join(entry);
            self.populated.contains(&path) && (!kind.is_dir() || self.holds_only_populated(&path))
        };
        fs::read_dir(self.dir.join(directory)).is_ok_and(|mut entries| entries.all(was_populated))
    }
}

fn make(top: &Path, path: &Path, directory: bool, replace: bool) -> io::Result<OwnedFd> {
    // The worker owned this directory, and may have closed it.
    rustix::fs::chmod(top, OWNER_ONLY | Mode::from_raw_mode(if replace { 0 } else { 0o055 }))?;
    let mut at = rustix::fs::open(top, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut reached = top.to_owned();
    let mut steps = path.components().peekable();
    while let Some(step) = steps.next() {
        let Component::Normal(name) = step else { return Err(io::ErrorKind::InvalidInput.into()) };
        reached.push(name);
        let wants_directory = directory || steps.peek().is_some();
        match rustix::fs::statat(&at, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => {}
            Ok(found) if is_usable(&found, wants_directory) => {
                let needed = if wants_directory { 0o700 } else { 0o600 };
                chmodat(
                    &at,
                    name,
                    Mode::from_raw_mode(found.st_mode | needed),
                    rustix::fs::AtFlags::empty(),
                )?;
            }
            Ok(_) if replace => workspace::remove_tree(&reached).map_err(io::Error::other)?,
            other => return Err(other.err().unwrap_or(Errno::NOTDIR).into()),
        }
        let kind = if wants_directory {
            mkdirat(&at, name, OWNER_ONLY)
                .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
            OFlags::DIRECTORY
        } else {
            OFlags::CREATE | OFlags::WRONLY
        };
        at = openat(&at, name, kind | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?;
    }
    Ok(at)
}

fn is_usable(found: &rustix::fs::Stat, wants_directory: bool) -> bool {
    let kind = rustix::fs::FileType::from_raw_mode(found.st_mode);
    if wants_directory { kind.is_dir() } else { kind.is_file() }
}
