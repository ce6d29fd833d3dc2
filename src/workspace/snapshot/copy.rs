//! Copies what the scan selected, on several cores.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;

use super::selection::{Folder, Item, Role, Selection};
use crate::base::{Error, Result, ResultExt};
use crate::workspace::manifest::{Base, MAX_KEPT, ManifestEntry};
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Content, Dir, Node, Pack, Stamp, mtime_of};

/// Up to this size, one read and one write beat asking the kernel to copy.
const SMALL: u64 = 64 << 10;
const FILES_PER_TASK: usize = 512;
const FILES_PER_THREAD: usize = 150;
const MAX_THREADS: usize = 8;

#[derive(Default)]
pub(super) struct Copies {
    pub entries: Vec<Copy>,
    pub unreadable: Vec<RelPath>,
}

pub struct Copy {
    pub path: RelPath,
    pub entry: ManifestEntry,
    /// The repository whose index this file equals.
    pub clean_in: Option<usize>,
}

struct Copier<'a> {
    found: &'a Selection,
    source: &'a Dir,
    tree: &'a Dir,
    kept: Option<&'a Pack>,
    /// Whether to try reflinks. It is cleared when the file system first refuses one.
    reflinks: AtomicBool,
}

pub(super) fn copy(
    found: &Selection,
    source: &Dir,
    tree: &Dir,
    kept: Option<&Pack>,
) -> Result<Copies> {
    let copier = Copier { found, source, tree, kept, reflinks: AtomicBool::new(true) };
    let mut tasks: Vec<(&Folder, &[Item])> = Vec::new();
    for folder in &found.folders {
        let empty = folder.items.is_empty().then_some(&[][..]);
        tasks.extend(folder.items.chunks(FILES_PER_TASK).chain(empty).map(|items| (folder, items)));
    }
    let next = AtomicUsize::new(0);
    let work = || {
        let mut copies = Copies::default();
        while let Some((folder, items)) = tasks.get(next.fetch_add(1, Relaxed)) {
            copier
                .folder(folder, items, &mut copies)
                .inspect_err(|_| next.store(tasks.len(), Relaxed))?;
        }
        Ok::<_, Error>(copies)
    };
    let files: usize = found.folders.iter().map(|folder| folder.items.len() + 1).sum();
    let threads = match files / FILES_PER_THREAD {
        0 | 1 => 1,
        most => {
            most.min(MAX_THREADS).min(std::thread::available_parallelism().map_or(1, usize::from))
        }
    };
    let mut copies = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut all = work()?;
        for helper in helpers {
            let theirs = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            all.entries.extend(theirs.entries);
            all.unreadable.extend(theirs.unreadable);
        }
        Ok::<_, Error>(all)
    })?;
    for folder in found.folders.iter().skip(1).filter(|folder| folder.role != Role::Cache) {
        let entry = ManifestEntry {
            ignored: folder.role == Role::Ignored,
            ..ManifestEntry::new(Node::Dir)
        };
        copies.entries.push(Copy { path: folder.path.clone(), entry, clean_in: None });
    }
    Ok(copies)
}

/// Gives the directories their times, once nothing more is made in them.
pub(super) fn finish_folders(folders: &[Folder], tree: &Dir) -> io::Result<()> {
    for folder in folders {
        let path = if folder.path.is_root() { b"." } else { folder.path.as_bytes() };
        fs::utimensat(tree, path, &mtime_of(&folder.stat), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

impl Copier<'_> {
    fn folder(&self, folder: &Folder, items: &[Item], copies: &mut Copies) -> Result<()> {
        let failed = || format!("cannot copy {}", folder.path);
        let to = self.make(folder).with_context(failed)?;
        let Some(from) = self.source.descend(&folder.path).with_context(failed)? else {
            return Ok(());
        };
        for item in items {
            let path = folder.path.join(&item.name);
            let copied = match item.is_link {
                true => link(&from, &to, item),
                false => self.file(&from, &to, item, folder.repo),
            };
            match copied {
                Ok(Some((entry, clean_in))) if item.role != Role::Cache => {
                    let entry = ManifestEntry { ignored: item.role == Role::Ignored, ..entry };
                    copies.entries.push(Copy { path, entry, clean_in });
                }
                Ok(_) => {}
                Err(error)
                    if error.kind() == io::ErrorKind::PermissionDenied
                        && item.tracked.is_none() =>
                {
                    copies.unreadable.push(path);
                }
                Err(error) => {
                    let remedy = match error.kind() {
                        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                            "free some space with `immure gc`, or set IMMURE_HOME to a larger disk"
                        }
                        _ => "make it readable, or leave it out with --hide",
                    };
                    return Err(Error::new(format!("cannot copy {path}"))
                        .because(error)
                        .remedy(remedy));
                }
            }
        }
        Ok(())
    }

    /// Makes a directory by its path. No worker has run yet, so that path holds no symlink.
    fn make(&self, folder: &Folder) -> io::Result<Dir> {
        let path = if folder.path.is_root() { b"." } else { folder.path.as_bytes() };
        let mode = Mode::from_raw_mode(folder.stat.st_mode & 0o777 | 0o700);
        let dir = match fs::mkdirat(self.tree, path, mode) {
            Ok(()) | Err(Errno::EXIST) => self.tree.child(path)?,
            // Another thread is still on its way to the parent.
            Err(Errno::NOENT) => self.tree.make_all(&folder.path)?,
            Err(error) => return Err(error.into()),
        };
        fs::fchmod(&dir, mode)?;
        Ok(dir)
    }

    fn file(
        &self,
        from: &Dir,
        to: &Dir,
        item: &Item,
        repo: Option<usize>,
    ) -> io::Result<Option<(ManifestEntry, Option<usize>)>> {
        let Some((source, stat)) = from.file(&item.name)? else { return Ok(None) };
        let (original, mode) = (Stamp::of(&stat), stat.st_mode & 0o777);
        let target = to.create(&item.name, mode)?;
        let bytes = self.fill(source, original.size, &target)?;
        fs::futimens(&target, &mtime_of(&stat))?;
        let mut copied = fs::fstat(&target)?;
        if copied.st_mode & 0o777 != mode {
            fs::fchmod(&target, Mode::from_raw_mode(mode))?;
            copied = fs::fstat(&target)?;
        }

        let size = copied.st_size as u64;
        let clean = (repo.zip(item.tracked)).filter(|(repo, at)| {
            size == original.size && self.found.repos[*repo].is_clean(*at, &original)
        });
        let blob =
            clean.and_then(|(repo, at)| Some(Base::Blob(repo, self.found.repos[repo].blob(at)?)));
        let base = match self.kept {
            Some(kept) if blob.is_none() && item.role == Role::Source && size <= MAX_KEPT => {
                let content = bytes.map_or_else(|| Content::whole(target, size), Content::Bytes);
                Some(Base::Kept(kept.add(&content)?))
            }
            _ => blob,
        };
        let entry = ManifestEntry {
            original: Some(original),
            base,
            ..ManifestEntry::new(Node::file(&copied))
        };
        Ok(Some((entry, clean.map(|(repo, _)| repo))))
    }

    /// Copies a file's content, and returns the bytes if they passed through memory.
    fn fill(&self, mut source: File, size: u64, mut target: &File) -> io::Result<Option<Vec<u8>>> {
        if self.reflinks.load(Relaxed) {
            if fs::ioctl_ficlone(target, &source).is_ok() {
                return Ok(None);
            }
            self.reflinks.store(false, Relaxed);
        }
        if size > SMALL {
            return Content::whole(source, size).write_to(target).map(|()| None);
        }
        let (mut bytes, mut filled) = (vec![0; size as usize], 0);
        while filled < bytes.len() {
            match source.read(&mut bytes[filled..])? {
                0 => bytes.truncate(filled),
                read => filled += read,
            }
        }
        target.write_all(&bytes)?;
        Ok(Some(bytes))
    }
}

fn link(from: &Dir, to: &Dir, item: &Item) -> io::Result<Option<(ManifestEntry, Option<usize>)>> {
    let (Some(Node::Link(target)), Some(stat)) = (from.node(&item.name)?, from.stat(&item.name)?)
    else {
        return Ok(None);
    };
    fs::symlinkat(&target.0, to, &item.name)?;
    fs::utimensat(to, &item.name, &mtime_of(&stat), AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(Some((ManifestEntry::new(Node::Link(target)), None)))
}
