//! Keeps the copy of `/etc` that workers get, and makes another when the host's has changed.
//!
//! Making one takes tens of milliseconds, and checking one a `stat` of each setting. The copies are a
//! cache: one that is unreadable, outdated or from another boot is replaced.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::{Result, ResultExt, dirs};
use crate::host::etc::{EtcEntry, Packages, Selector};
use crate::host::{Host, process};
use crate::plan::{Capabilities, ETC_COPY, Etc, Isolation, Mount};
use crate::policy::Axis;
use crate::workspace;

const VERSION: &str = concat!("1 ", env!("CARGO_PKG_VERSION"));
const COPIES: &str = "etc";
const MANIFEST: &str = "manifest";
const TREE: &str = "tree";
/// OpenSSL fails if it may not read these, so without mounts they are shown even if edited.
const OPENSSL: [&str; 2] = ["/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf"];

/// A copy, which is not removed while this lives.
pub struct EtcCopy {
    dir: PathBuf,
    manifest: Manifest,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    /// The version and the boot. Nothing is synced, so no copy is trusted after a crash.
    origin: String,
    /// What changes the copy when it changes.
    settings: Vec<(PathBuf, Stamp)>,
    /// The rest that was read. The copy has only its packaged form, which no edit makes secret.
    packaged: Vec<(PathBuf, Stamp)>,
    verbatim: Vec<PathBuf>,
    links: Vec<(PathBuf, PathBuf)>,
}

/// A device, an inode and a ctime.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    path.symlink_metadata()
        .ok()
        .map(|found| (found.dev(), found.ino(), found.ctime(), found.ctime_nsec()))
}

fn origin() -> String {
    format!("{VERSION} {}", process::boot_id().unwrap_or_default())
}

/// Removes the copies in the state directory that no attempt uses.
pub fn remove_unused(state: &Path) {
    let copies = state.join(COPIES);
    // Under this lock none is half made.
    if let Ok(_alone) = dirs::lock(&copies) {
        fs::read_dir(copies)
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|copy| remove_unless_used(&copy.path()));
    }
}

impl EtcCopy {
    /// The copy for an engine. `None` if that confines no file.
    pub fn get(host: &Host, engine: Capabilities) -> Result<Option<Self>> {
        if !engine.confines(Axis::Filesystem) {
            return Ok(None);
        }
        let (copies, shows_originals) =
            (host.state.join(COPIES), engine.isolation == Isolation::Shared);
        let all =
            || fs::read_dir(&copies).into_iter().flatten().flatten().map(|entry| entry.path());
        let find = || all().find_map(|dir| Self::open(dir, shows_originals));
        if let Some(fresh) = find() {
            return Ok(Some(fresh));
        }
        dirs::create_private(&copies)?;
        let _alone = dirs::lock(&copies)?;
        if let Some(made_meanwhile) = find() {
            return Ok(Some(made_meanwhile));
        }
        all().for_each(|dir| remove_unless_used(&dir));
        let dir = copies.join(dirs::random_hex(6));
        let made = Self::make(dir.clone(), host).inspect_err(|_| remove_unless_used(&dir));
        made.map(Some)
            .context("cannot copy the host's /etc")
            .map_err(|error| error.remedy("make room with `immure gc`, or set IMMURE_HOME"))
    }

    fn open(dir: PathBuf, shows_originals: bool) -> Option<Self> {
        let lock = File::open(&dir).ok().filter(|lock| lock.try_lock_shared().is_ok())?;
        let manifest: Manifest = postcard::from_bytes(&fs::read(dir.join(MANIFEST)).ok()?).ok()?;
        let mut watched =
            manifest.settings.iter().chain(manifest.packaged.iter().filter(|_| shows_originals));
        (manifest.origin == origin() && watched.all(|(path, then)| stamp(path) == *then))
            .then_some(Self { dir, manifest, _lock: lock })
    }

    fn make(dir: PathBuf, host: &Host) -> io::Result<Self> {
        let mut manifest = Manifest { origin: origin(), ..Manifest::default() };
        let mut watch = |path: &Path, is_setting| {
            let list = if is_setting { &mut manifest.settings } else { &mut manifest.packaged };
            if path.to_str().is_some() && !list.iter().any(|(known, _)| known.as_os_str() == path) {
                list.push((path.into(), stamp(path)));
            }
        };
        Packages::databases().for_each(|database| watch(database, true));
        let selector = Selector {
            etc: "/etc".as_ref(),
            layout: &host.layout,
            packages: &Packages::read(),
            watch: &mut watch,
        };
        let (selected, tree) = (selector.select(), dir.join(TREE));
        fs::create_dir(&dir)?;
        let lock = File::open(&dir)?;
        lock.lock_shared()?;
        make_public_dir(&tree)?;
        selected.entries.iter().try_for_each(|entry| write(entry, &tree))?;
        manifest.verbatim =
            selected.verbatim.into_iter().filter(|path| path.to_str().is_some()).collect();
        manifest.links = links_to(&tree, "".as_ref());
        fs::write(dir.join(MANIFEST), postcard::to_stdvec(&manifest).map_err(io::Error::other)?)?;
        Ok(Self { dir, manifest, _lock: lock })
    }

    /// What a plan needs to show the copy. A directory with one of `mounts` below it gets a link for
    /// each entry in place of one of its own, which leaves room for the mount point.
    pub fn around(&self, mounts: &[Mount]) -> Etc {
        let tree = self.dir.join(TREE);
        let (mut links, mut pending) = (Vec::new(), self.manifest.links.clone());
        while let Some((path, target)) = pending.pop() {
            let holds_a_mount = || {
                mounts.iter().any(|mount| mount.target.starts_with(&path) && mount.target != path)
            };
            match target.strip_prefix(ETC_COPY) {
                Ok(below) if holds_a_mount() => pending.extend(links_to(&tree, below)),
                _ => links.push((path, target)),
            }
        }
        let originals =
            self.manifest.verbatim.iter().cloned().chain(OPENSSL.map(Into::into)).collect();
        Etc { copy: tree, links, originals }
    }
}

/// The links that show the entries of the copy's directory `below` in `/etc`.
fn links_to(tree: &Path, below: &Path) -> Vec<(PathBuf, PathBuf)> {
    let link = |entry: fs::DirEntry| {
        let path = below.join(entry.file_name().to_str()?);
        let target =
            fs::read_link(entry.path()).unwrap_or_else(|_| Path::new(ETC_COPY).join(&path));
        target.to_str().is_some().then(|| (Path::new("/etc").join(path), target))
    };
    let mut links: Vec<_> =
        fs::read_dir(tree.join(below)).into_iter().flatten().flatten().filter_map(link).collect();
    links.sort_by(|one, other| other.cmp(one));
    links
}

fn write(entry: &EtcEntry, tree: &Path) -> io::Result<()> {
    let (EtcEntry::Directory { path } | EtcEntry::File { path, .. } | EtcEntry::Link { path, .. }) =
        entry;
    let path = tree.join(path);
    make_public_dir(path.parent().unwrap_or(tree))?;
    match entry {
        EtcEntry::Directory { .. } => make_public_dir(&path),
        EtcEntry::Link { target, .. } => symlink(target, path),
        EtcEntry::File { bytes, is_executable, .. } => {
            fs::write(&path, bytes)?;
            fs::set_permissions(
                path,
                fs::Permissions::from_mode(if *is_executable { 0o755 } else { 0o644 }),
            )
        }
    }
}

/// Makes a directory and its parents for all to read, whatever the umask. Root's worker is another user.
fn make_public_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), make_public_dir)?;
    fs::create_dir(path).and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o755)))
}

fn remove_unless_used(dir: &Path) {
    if let Some(_lock) = File::open(dir).ok().filter(|lock| lock.try_lock().is_ok()) {
        let _ = fs::remove_file(dir.join(MANIFEST));
        let _ = workspace::remove_tree(dir);
    }
}
