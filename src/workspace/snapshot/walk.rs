//! Deciding, for each path of the checkout, whether the worker gets it.

use std::io;
use std::ops::Range;

use rustix::fs::FileType;

use super::names;
use super::selection::{Folder, Item, Options, Selection};
use crate::base::{ErrorKind, Result, ResultExt};
use crate::host::Checkout;
use crate::policy::Caches;
use crate::workspace::git::{MAX_TEXT, Repo};
use crate::workspace::index::Role;
use crate::workspace::manifest::STAGING;
use crate::workspace::mounts::Placement;
use crate::workspace::path::{Raw, RelPath};
use crate::workspace::rules::{Globs, IgnoreFile, Ignores};
use crate::workspace::tree::{Dir, Listed, MAX_DEPTH, MAX_PATH};

/// The most caches that get an overlay, since each is a mount. Further ones are copied.
const MAX_OVERLAYS: usize = 256;
/// A cache with more bytes or files than these gets an overlay, unless the policy says to copy it.
pub const MAX_CACHE_BYTES: u64 = 2 << 30;
pub const MAX_CACHE_FILES: u64 = 500_000;

pub(super) fn walk(
    checkout: &Checkout,
    options: &Options,
    hide: &Globs,
    include: &Globs,
) -> Result<Selection> {
    let (secrets, ignores, found) = (names::secrets(), Ignores::default(), Selection::default());
    let mut walk = Walk { checkout, options, hide, include, secrets, ignores, found };
    let root = Dir::open(&checkout.root).context("cannot open it")?;
    let top = Place { repo: None, role: Role::Source, included: false, depth: 0 };
    walk.folder(&root, RelPath::default(), top)?;
    Ok(walk.found)
}

struct Walk<'a> {
    checkout: &'a Checkout,
    options: &'a Options,
    hide: &'a Globs,
    include: &'a Globs,
    secrets: Globs,
    ignores: Ignores,
    found: Selection,
}

/// What a directory passes on to its entries.
#[derive(Clone, Copy)]
struct Place {
    repo: Option<usize>,
    role: Role,
    included: bool,
    depth: usize,
}

impl Walk<'_> {
    fn folder(&mut self, dir: &Dir, path: RelPath, mut place: Place) -> Result<()> {
        if place.depth >= MAX_DEPTH || path.as_bytes().len() > MAX_PATH - 256 {
            return Err(ErrorKind::LimitExceeded
                .error(format!("{path} is nested too deeply"))
                .remedy("leave it out with --hide, or ignore it"));
        }
        let unreadable = || format!("cannot read {path}");
        let mut listing = dir.list().with_context(unreadable)?;
        listing.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let stat = rustix::fs::fstat(dir).with_context(unreadable)?;
        if place.role != Role::Cache {
            self.read_rules(dir, &path, &listing, &mut place)?;
        }
        let at = self.found.folders.len();
        let (role, repo) = (place.role, place.repo);
        let indexed = repo.map_or(0..0, |repo| self.found.repos[repo].range_below(&path));
        self.found.folders.push(Folder { path: path.clone(), stat, role, repo, items: Vec::new() });
        for entry in listing {
            let child = path.join(&entry.name);
            let is_staging = path.is_root() && entry.name.starts_with(STAGING.as_bytes());
            if entry.name == b".git" || is_staging {
                continue;
            } else if self.hide.matches(&child, entry.kind.is_dir()) {
                self.found.withheld.insert(child);
            } else if entry.kind.is_dir() {
                self.subfolder(dir, child, place)?;
            } else if let Some(item) = self.item(entry, child, place, indexed.clone()) {
                self.found.folders[at].items.push(item);
            }
        }
        Ok(())
    }

    /// Takes in the repository, the ignore rules and the attributes that start at `path`.
    fn read_rules(
        &mut self,
        dir: &Dir,
        path: &RelPath,
        listing: &[Listed],
        place: &mut Place,
    ) -> Result<()> {
        let has = |name: &[u8]| listing.iter().any(|entry| entry.name == name);
        let read = |name: &[u8]| match has(name) {
            true => {
                dir.read(name, MAX_TEXT).with_context(|| format!("cannot read {}", path.join(name)))
            }
            false => Ok(None),
        };
        let mut rules = IgnoreFile { text: Raw::default(), is_top: false };
        let is_source = place.role == Role::Source;
        if is_source && has(b".git") && (self.checkout.is_git || !path.is_root()) {
            match Repo::open(&self.checkout.root, path, &self.options.context) {
                Ok(repo) => {
                    rules = IgnoreFile {
                        text: Raw([&repo.excludes[..], b"\n"].concat()),
                        is_top: true,
                    };
                    place.repo = Some(self.found.repos.len());
                    self.found.repos.push(repo);
                }
                Err(error) if path.is_root() => return Err(error),
                Err(_) => self.found.unreadable.push(path.join(".git")),
            }
        }
        if let Some(text) = read(b".gitignore")? {
            rules.text.0.extend(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text));
        }
        if !rules.text.0.is_empty() {
            self.ignores.add(path, &rules);
            self.found.ignores.insert(path.clone(), rules);
        }
        if let Some((repo, text)) = place.repo.zip(read(b".gitattributes")?) {
            self.found.repos[repo].note_attributes(&text);
        }
        Ok(())
    }

    fn item(
        &mut self,
        entry: Listed,
        path: RelPath,
        place: Place,
        indexed: Range<usize>,
    ) -> Option<Item> {
        if !matches!(entry.kind, FileType::RegularFile | FileType::Symlink) {
            self.found.withheld.insert(path);
            return None;
        }
        let tracked = place.repo.and_then(|repo| self.found.repos[repo].tracked_in(&path, indexed));
        let role = match place.role {
            Role::Cache => Role::Cache,
            _ if tracked.is_some() => Role::Source,
            _ => {
                let named = self.include.matches(&path, false);
                if !named && self.secrets.matches(&path, false) {
                    self.withhold_secret(path);
                    return None;
                }
                let ignored = place.role == Role::Ignored || self.ignores.ignores(&path, false);
                if ignored && !named && !place.included {
                    self.found.ignored.push(path);
                    return None;
                }
                if ignored { Role::Ignored } else { Role::Source }
            }
        };
        Some(Item { name: entry.name, is_link: entry.kind == FileType::Symlink, role, tracked })
    }

    fn withhold_secret(&mut self, path: RelPath) {
        self.found.secrets.push(path.clone());
        self.found.withheld.insert(path);
    }

    fn subfolder(&mut self, parent: &Dir, path: RelPath, above: Place) -> Result<()> {
        let mut place = Place { depth: above.depth + 1, ..above };
        let repo = above.repo.map(|repo| &self.found.repos[repo]);
        let is_submodule = repo.is_some_and(|repo| repo.tracked(&path).is_some());
        let tracked = is_submodule || repo.is_some_and(|repo| repo.tracks_below(&path));
        let mut wanted = true;
        if above.role != Role::Cache {
            let named = self.include.matches(&path, true);
            let hooks = repo.and_then(|repo| repo.hooks_in_tree.as_ref());
            let (is_hooks, leads_to_hooks) =
                (hooks == Some(&path), hooks.is_some_and(|hooks| hooks.is_within(&path)));
            if !tracked && !named && self.secrets.matches(&path, true) {
                self.withhold_secret(path);
                return Ok(());
            }
            place.included |= named || is_hooks;
            if is_submodule {
                place.role = Role::Source;
            } else if self.ignores.ignores(&path, true) {
                place.role = Role::Ignored;
            }
            wanted = place.role == Role::Source || tracked || place.included;
            if !wanted
                && !names::is_cache_name(path.name())
                && !self.include.may_match_below(&path)
                && !leads_to_hooks
            {
                self.found.ignored.push(path);
                return Ok(());
            }
        }
        let dir = match parent.try_child(path.name()) {
            Ok(Some(dir)) => dir,
            Ok(None) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.found.unreadable.push(path.clone());
                self.found.withheld.insert(path);
                return Ok(());
            }
            Err(error) => return Err(error).with_context(|| format!("cannot open {path}")),
        };
        if above.role != Role::Cache && !tracked && is_cache(&dir, &path, place) {
            return self.cache(&dir, path, place);
        }
        let before = (self.found.folders.len(), self.found.caches.len(), self.found.ignored.len());
        self.folder(&dir, path.clone(), place)?;
        // It was entered only in case `include` named something in it.
        let is_empty = self.found.folders[before.0].items.is_empty()
            && (self.found.folders.len(), self.found.caches.len()) == (before.0 + 1, before.1);
        if !wanted && is_empty {
            self.found.folders.pop();
            self.found.ignored.truncate(before.2);
            self.found.ignored.push(path);
        }
        Ok(())
    }

    fn cache(&mut self, dir: &Dir, path: RelPath, place: Place) -> Result<()> {
        self.found.caches.insert(path.clone());
        // An overlay would show what `hide` names in it.
        let can_overlay = || {
            self.found.overlays.len() < MAX_OVERLAYS
                && self.hide.first_below(dir, &path, place.depth).is_none()
        };
        let overlay = match (self.options.caches, self.options.placement) {
            (Some(Caches::None), _) | (None | Some(Caches::Overlay), Placement::Portable)
                if !place.included =>
            {
                return Ok(());
            }
            (Some(Caches::Overlay), Placement::Mounted) => can_overlay(),
            (None, Placement::Mounted) => {
                let is_oversized = !fits(dir, place.depth, &mut (MAX_CACHE_BYTES, MAX_CACHE_FILES))
                    && can_overlay();
                self.found.oversized.extend(is_oversized.then(|| path.clone()));
                is_oversized
            }
            _ => false,
        };
        if overlay {
            self.found.overlays.push(path);
            return Ok(());
        }
        self.folder(dir, path, Place { role: Role::Cache, repo: None, ..place })
    }
}

/// Whether a directory is a cache. A `target` or `vendor` that nothing marks as one may be the
/// user's work.
fn is_cache(dir: &Dir, path: &RelPath, place: Place) -> bool {
    let marked = |marker: &&str| matches!(dir.stat(marker.as_bytes()), Ok(Some(_)));
    names::is_cache_name(path.name())
        && (place.role == Role::Ignored
            || (place.repo.is_none() && path.name() == b"node_modules")
            || names::CACHE_MARKERS.iter().any(marked))
}

/// Whether what lies below `dir` is within the bytes and files of `room`, and not nested too deeply.
fn fits(dir: &Dir, depth: usize, room: &mut (u64, u64)) -> bool {
    depth < MAX_DEPTH
        && dir.list().unwrap_or_default().iter().all(|entry| {
            if entry.kind.is_dir() {
                return dir.child(&entry.name).ok().is_none_or(|dir| fits(&dir, depth + 1, room));
            }
            let size = dir.stat(&entry.name).ok().flatten().map_or(0, |stat| stat.st_size as u64);
            let left = room.0.checked_sub(size).zip(room.1.checked_sub(1));
            left.map(|left| *room = left).is_some()
        })
}
