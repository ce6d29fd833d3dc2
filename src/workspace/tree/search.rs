//! Finds the git repositories and worktrees that a worker made outside the reviewed files.

use std::io;
use std::path::Path;

use super::MAX_DEPTH;
use super::dir::{Dir, absent_as_none};
use crate::workspace::path::RelPath;

/// The most repositories that are listed. One is enough to keep an attempt.
const MAX_FOUND: usize = 16;
/// Where tools keep clones that they can fetch again.
const HOME_CACHES: [&[u8]; 4] = [b".cache", b".cargo", b".npm", b"node_modules"];

/// What a worker left in its home directory.
#[derive(Debug, Default)]
pub struct HomeSurvey {
    pub repositories: Vec<RelPath>,
    /// Whether it has any file that is not empty. Mount points are empty.
    pub has_content: bool,
}

struct Search {
    is_cache: fn(&[u8]) -> bool,
    found: HomeSurvey,
}

/// The repositories at or below `path`, an entry of `parent`. It does not enter caches.
pub fn find_repositories(
    parent: &Dir,
    path: &RelPath,
    is_cache: fn(&[u8]) -> bool,
) -> io::Result<Vec<RelPath>> {
    let mut search = Search { is_cache, found: HomeSurvey::default() };
    search.visit(parent, path.name(), path, 0)?;
    Ok(search.found.repositories)
}

pub fn scan_home(home: &Path) -> io::Result<HomeSurvey> {
    let is_cache = |name: &[u8]| HOME_CACHES.contains(&name);
    let mut search = Search { is_cache, found: HomeSurvey::default() };
    if let Some((parent, name)) = home.parent().zip(home.file_name())
        && let Some(parent) = absent_as_none(Dir::open(parent))?
    {
        search.visit(&parent.unlocking(), name.as_encoded_bytes(), &RelPath::default(), 0)?;
    }
    Ok(search.found)
}

impl Search {
    fn visit(&mut self, parent: &Dir, name: &[u8], path: &RelPath, depth: usize) -> io::Result<()> {
        let Some(dir) = parent.try_child(name)? else { return Ok(()) };
        if depth >= MAX_DEPTH {
            return Err(io::Error::other(format!("directories are nested over {MAX_DEPTH} deep")));
        }
        let listing = dir.list()?;
        let has = |name: &[u8]| listing.iter().any(|entry| entry.name == name);
        // Agents keep their own snapshots as bare repositories in hidden directories.
        let is_bare = has(b"HEAD") && has(b"objects") && has(b"refs");
        if has(b".git") || (is_bare && !path.as_bytes().starts_with(b".")) {
            self.found.has_content = true;
            self.found.repositories.push(path.clone());
            return Ok(());
        }
        for entry in &listing {
            if self.found.repositories.len() >= MAX_FOUND {
                break;
            } else if !entry.kind.is_dir() {
                self.found.has_content = self.found.has_content
                    || entry.kind.is_file()
                        && dir.stat(&entry.name)?.is_some_and(|file| file.st_size > 0);
            } else if !(self.is_cache)(&entry.name) {
                self.visit(&dir, &entry.name, &path.join(&entry.name), depth + 1)?;
            }
        }
        Ok(())
    }
}
