//! Copies what the scan selected, on several cores, but for the files that the tree has already.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;

use super::selection::{Folder, Item, Options, Selection};
use crate::base::{Error, Result, ResultExt};
use crate::workspace::contents::Contents;
use crate::workspace::index::{DirRecord, FileRecord, Index, Presence, Role};
use crate::workspace::manifest::{MAX_KEPT, ManifestEntry};
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Content, Dir, Node, Stamp, in_parallel, remove_in};
use crate::workspace::uv;

/// Up to this size, one read and one write beat asking the kernel to copy.
const SMALL: u64 = 64 << 10;
const FILES_PER_TASK: usize = 512;
const SECONDS_BETWEEN_REPORTS: u64 = 2;

/// What was copied into one directory, or into all.
#[derive(Default)]
pub(super) struct Copies {
    files: Vec<FileRecord>,
    /// The symlinks outside caches, which the index does not list.
    pub links: Vec<(RelPath, ManifestEntry)>,
    /// The repository, the place in its index and the copy's stamp of each file that equals that entry.
    pub clean: Vec<(usize, usize, Stamp)>,
    pub unreadable: Vec<RelPath>,
}

pub(super) struct Copier<'a> {
    pub found: &'a Selection,
    pub options: &'a Options,
    pub source: &'a Dir,
    pub tree: &'a Dir,
    /// What a recycled tree holds. A file that has a `source` is still a copy of it.
    pub recycled: &'a Index,
    pub contents: &'a Contents<'a>,
    /// Set when the file system first refuses a reflink.
    pub lacks_reflinks: AtomicBool,
}

impl Copier<'_> {
    /// Returns the records of the directories, which still lack their stamps.
    pub fn copy(&self) -> Result<(Vec<DirRecord>, Copies)> {
        let mut tasks = Vec::new();
        for (at, folder) in self.found.folders.iter().enumerate() {
            let empty = folder.items.is_empty().then_some(&[][..]);
            tasks.extend(folder.items.chunks(FILES_PER_TASK).chain(empty).map(|items| (at, items)));
        }
        let total: usize = self.found.folders.iter().map(|folder| folder.items.len()).sum();
        let (began, done, reports) = (Instant::now(), AtomicUsize::new(0), AtomicU64::new(0));
        let results = in_parallel(&tasks, total + tasks.len(), |(at, items)| {
            let copies = self.folder(&self.found.folders[*at], items)?;
            let done = done.fetch_add(items.len(), Relaxed) + items.len();
            let due = began.elapsed().as_secs() / SECONDS_BETWEEN_REPORTS;
            if let Some(progress) =
                self.options.progress.as_ref().filter(|_| reports.fetch_max(due, Relaxed) < due)
            {
                progress(format!("copying the checkout: {done} of {total} files"));
            }
            Ok::<_, Error>(copies)
        })?;

        let record = |folder: &Folder| DirRecord {
            path: folder.path.clone(),
            role: folder.role,
            mode: mode_of(folder),
            copy: Stamp::of(&folder.stat),
            presence: if folder.path.is_root() || uv::is_key_dir(&folder.path, self.source) {
                Presence::Pinned
            } else {
                Presence::InTree
            },
            files: Vec::new(),
        };
        let (mut dirs, mut all): (Vec<_>, _) =
            (self.found.folders.iter().map(record).collect(), Copies::default());
        for ((at, _), copies) in tasks.iter().zip(results) {
            match &mut dirs[*at].files {
                files if files.is_empty() => *files = copies.files,
                files => files.extend(copies.files),
            }
            all.links.extend(copies.links);
            all.clean.extend(copies.clean);
            all.unreadable.extend(copies.unreadable);
        }

        dirs.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok((dirs, all))
    }

    fn folder(&self, folder: &Folder, items: &[Item]) -> Result<Copies> {
        let failed = || format!("cannot copy {}", folder.path);
        let recycled =
            self.recycled.position(folder.path.as_bytes()).map(|at| &self.recycled.dirs[at]);
        let to = match recycled.filter(|dir| dir.mode == mode_of(folder)) {
            Some(_) => self.tree.beneath(&folder.path),
            None => self.make(folder),
        };
        let (to, from) =
            (to.with_context(failed)?, self.source.descend(&folder.path).with_context(failed)?);
        let mut copies = Copies { files: Vec::with_capacity(items.len()), ..Copies::default() };
        for item in items {
            let old = recycled.and_then(|dir| Some(&dir.files[dir.position(&item.name)?]));
            let copied = self.item(from.as_ref(), &to, item, old);
            match copied.and_then(|file| {
                file.map_or(Ok(()), |file| self.record(file, folder, item, &to, &mut copies))
            }) {
                Ok(()) => {}
                Err(error)
                    if error.kind() == io::ErrorKind::PermissionDenied
                        && item.tracked.is_none() =>
                {
                    remove_in(&to, &item.name).with_context(failed)?;
                    copies.unreadable.push(folder.path.join(&item.name));
                }
                Err(error) => {
                    let remedy = match error.kind() {
                        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                            "free some space with `immure gc`, or set IMMURE_HOME to a larger disk"
                        }
                        _ => "make it readable, or leave it out with --hide",
                    };
                    let path = folder.path.join(&item.name);
                    return Err(Error::new(format!("cannot copy {path}"))
                        .because(error)
                        .remedy(remedy));
                }
            }
        }
        Ok(copies)
    }

    /// Makes a directory by its path. No worker has written here, so that path holds no symlink.
    fn make(&self, folder: &Folder) -> io::Result<Dir> {
        let (path, mode) = (folder.path.or_dot(), Mode::from_raw_mode(mode_of(folder)));
        let dir = match fs::mkdirat(self.tree, path, mode) {
            Ok(()) | Err(Errno::EXIST) => self.tree.child(path)?,
            // Another thread is still on its way to the parent.
            Err(Errno::NOENT) => self.tree.make_all(&folder.path)?,
            Err(error) => return Err(error.into()),
        };
        fs::fchmod(&dir, mode)?;
        Ok(dir)
    }

    /// Copies a file or a symlink, unless `old` is a copy of it. `None` if it is gone.
    fn item(
        &self,
        from: Option<&Dir>,
        to: &Dir,
        item: &Item,
        old: Option<&FileRecord>,
    ) -> io::Result<Option<FileRecord>> {
        let name = &item.name;
        if let Some(old) = old {
            if old.source.is_some() {
                return Ok(Some(FileRecord { role: item.role, ..old.clone() }));
            }
            remove_in(to, name)?;
        }
        let Some(from) = from else { return Ok(None) };
        let (source, source_is_racy, copy, link_target);
        if item.is_link {
            let (Some(stat), Some(Node::Link(target))) = (from.stat(name)?, from.node(name)?)
            else {
                return Ok(None);
            };
            source = Stamp::of(&stat);
            source_is_racy = source.is_recent();
            fs::symlinkat(&target.0, to, name)?;
            fs::utimensat(to, name, &source.times(), AtFlags::SYMLINK_NOFOLLOW)?;
            (copy, link_target) =
                (fs::statat(to, name, AtFlags::SYMLINK_NOFOLLOW)?, Some(target.0));
        } else {
            let Some((file, stat)) = from.file(name)? else { return Ok(None) };
            source = Stamp::of(&stat);
            source_is_racy = source.is_recent();
            (copy, link_target) = (self.file(file, &stat, to, name)?, None);
        }
        Ok(Some(FileRecord {
            name: name.clone(),
            role: item.role,
            mode: copy.st_mode & 0o777,
            copy: Stamp::of(&copy),
            presence: if item.role != Role::Cache && uv::is_key_file(name) {
                Presence::Pinned
            } else {
                Presence::InTree
            },
            source: Some(source),
            source_is_racy,
            blob: None,
            location: None,
            link_target,
        }))
    }

    fn file(&self, source: File, stat: &fs::Stat, to: &Dir, name: &[u8]) -> io::Result<fs::Stat> {
        let (stamp, mode) = (Stamp::of(stat), stat.st_mode & 0o777);
        let target = to.create(name, mode)?;
        self.fill(source, stamp.size, &target)?;
        fs::futimens(&target, &stamp.times())?;
        let copied = fs::fstat(&target)?;
        if copied.st_mode & 0o777 == mode {
            return Ok(copied);
        }
        fs::fchmod(&target, Mode::from_raw_mode(mode))?;
        Ok(fs::fstat(&target)?)
    }

    fn fill(&self, mut source: File, size: u64, mut target: &File) -> io::Result<()> {
        if !self.lacks_reflinks.load(Relaxed) {
            if fs::ioctl_ficlone(target, &source).is_ok() {
                return Ok(());
            }
            self.lacks_reflinks.store(true, Relaxed);
        }
        if size > SMALL {
            return Content::whole(source, size).write_to(target);
        }
        let (mut bytes, mut filled) = (vec![0; size as usize], 0);
        while filled < bytes.len() {
            match source.read(&mut bytes[filled..])? {
                0 => bytes.truncate(filled),
                read => filled += read,
            }
        }
        target.write_all(&bytes)
    }

    /// Adds a copy to `copies`, and stores its content if git could not give that back.
    fn record(
        &self,
        mut file: FileRecord,
        folder: &Folder,
        item: &Item,
        to: &Dir,
        copies: &mut Copies,
    ) -> io::Result<()> {
        if let Some(entry) = file.link_target.as_ref().and_then(|_| file.entry()) {
            let entry = ManifestEntry { original: None, racy: false, ..entry };
            copies.links.push((folder.path.join(&item.name), entry));
            return Ok(());
        }
        let is_clean = |(repo, at): &(usize, usize)| {
            file.source.is_some_and(|source| {
                source.size == file.copy.size && self.found.repos[*repo].is_clean(*at, &source)
            })
        };
        let clean = folder.repo.zip(item.tracked).filter(is_clean);
        copies.clean.extend(clean.map(|(repo, at)| (repo, at, file.copy)));
        file.blob = clean.and_then(|(repo, at)| Some((repo, self.found.repos[repo].blob(at)?)));
        let needs_base =
            file.blob.is_none() && file.role == Role::Source && file.copy.size <= MAX_KEPT;
        if needs_base
            && !self.options.throwaway
            && !file.location.is_some_and(|at| self.contents.has(&at))
        {
            let (copy, _) = to.file(&file.name)?.ok_or(io::ErrorKind::NotFound)?;
            file.location = self.contents.add(&Content::whole(copy, file.copy.size), &|| true)?;
        }
        copies.files.push(file);
        Ok(())
    }
}

fn mode_of(folder: &Folder) -> u32 {
    folder.stat.st_mode & 0o777 | 0o700
}

/// Gives the directories the times of the checkout's, once nothing more is made in them, and
/// records their stamps.
pub(super) fn finish_dirs(dirs: &mut [DirRecord], tree: &Dir) -> io::Result<()> {
    dirs.iter_mut().try_for_each(|dir| {
        let stamp = || {
            fs::statat(tree, dir.path.or_dot(), AtFlags::SYMLINK_NOFOLLOW)
                .map(|stat| Stamp::of(&stat))
        };
        let mut now = stamp()?;
        if now.mtime != dir.copy.mtime {
            fs::utimensat(tree, dir.path.or_dot(), &dir.copy.times(), AtFlags::SYMLINK_NOFOLLOW)?;
            now = stamp()?;
        }
        dir.copy = now;
        Ok(())
    })
}
