//! Patterns in the syntax of `.gitignore`: the checkout's own, and those of `hide` and `include`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use gix::glob::Pattern;
use gix::glob::pattern::{Case, Mode};
use serde::{Deserialize, Serialize};

use super::path::{Raw, RelPath};
use super::tree::{Dir, MAX_DEPTH};
use crate::base::{ErrorKind, Result};
use crate::policy::glob;

#[derive(Debug, Clone, Default)]
pub struct Globs(Vec<Pattern>);

impl Globs {
    pub fn from_lines(text: &[u8]) -> Self {
        Self(gix::ignore::parse(text, false).map(|(pattern, ..)| pattern).collect())
    }

    /// Parses patterns. A pattern that spells out the way to the checkout at `root` counts in both
    /// of its readings.
    pub fn parse(globs: &[String], root: &Path) -> Result<Self> {
        let mut patterns = Vec::new();
        for text in globs {
            patterns.push(glob::parse(text)?);
            patterns.extend(from_the_top(text, root)?.as_deref().map(glob::parse).transpose()?);
        }
        Ok(Self(patterns))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the last pattern that matches `path` itself says, if there is one.
    pub fn verdict(&self, path: &[u8], is_dir: bool) -> Option<bool> {
        let name = path.iter().rposition(|byte| *byte == b'/').map(|at| at + 1);
        let slashes = gix::glob::wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let matches = |pattern: &&Pattern| {
            let is_dir = Some(is_dir);
            pattern.matches_repo_relative_path(path.into(), name, is_dir, Case::Sensitive, slashes)
        };
        self.0.iter().rev().find(matches).map(|pattern| !pattern.is_negative())
    }

    pub fn matches(&self, path: &RelPath, is_dir: bool) -> bool {
        self.verdict(path.as_bytes(), is_dir) == Some(true)
    }

    /// Whether a file at `path`, or a directory above it, matches.
    pub fn covers(&self, path: &RelPath) -> bool {
        let above = |dir: &[u8]| !dir.is_empty() && self.verdict(dir, true) == Some(true);
        self.matches(path, false) || path.ancestors().any(above)
    }

    /// A path below `dir`, which is at `path`, that matches or that cannot be looked into.
    pub fn first_below(&self, dir: &Dir, path: &RelPath, depth: usize) -> Option<RelPath> {
        if !self.may_match_below(path) {
            return None;
        }
        let Some(listing) = dir.list().ok().filter(|_| depth < MAX_DEPTH) else {
            return Some(path.clone());
        };
        listing.iter().find_map(|entry| {
            let (child, is_dir) = (path.join(&entry.name), entry.kind.is_dir());
            match is_dir.then(|| dir.child(&entry.name)) {
                _ if self.matches(&child, is_dir) => Some(child),
                Some(Ok(dir)) => self.first_below(&dir, &child, depth + 1),
                Some(Err(_)) => Some(child),
                None => None,
            }
        })
    }

    /// False only if nothing below the directory `dir` can match.
    pub fn may_match_below(&self, dir: &RelPath) -> bool {
        let dir = [dir.as_bytes(), b"/"].concat();
        self.0.iter().any(|pattern| {
            let fixed = &pattern.text[..pattern.first_wildcard_pos.unwrap_or(pattern.text.len())];
            let anywhere = pattern.mode & (Mode::NO_SUB_DIR | Mode::ABSOLUTE) == Mode::NO_SUB_DIR;
            anywhere || fixed.starts_with(&dir) || dir.starts_with(fixed)
        })
    }
}

/// `glob` from the top of the checkout, if it is a path of the host that leads there.
fn from_the_top(glob: &str, root: &Path) -> Result<Option<String>> {
    let (sign, path) = glob.split_at(usize::from(glob.starts_with('!')));
    let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
    let entered = ends.filter(|_| path.starts_with('/')).find_map(|end| {
        let real = Path::new(&path[..end]).canonicalize().ok()?;
        Some((real.strip_prefix(root).ok()?.to_string_lossy().into_owned(), &path[end..]))
    });
    let Some((inside, rest)) = entered else { return Ok(None) };
    let whole = glob::literal(&inside) + rest;
    match whole.trim_start_matches('/') {
        "" => Err(ErrorKind::InvalidInput
            .error(format!("`{glob}` is the whole checkout"))
            .remedy("name a path in it, with ./ before a name at its top")),
        below => Ok(Some(format!("{sign}/{below}"))),
    }
}

/// The ignore rules of one directory, as they stood at the start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IgnoreFile {
    pub text: Raw,
    /// Rules from further up stop at the top of a repository.
    pub is_top: bool,
}

#[derive(Default)]
pub struct Ignores(HashMap<RelPath, (Globs, bool)>);

impl Ignores {
    pub fn new(files: &BTreeMap<RelPath, IgnoreFile>) -> Self {
        let mut ignores = Self::default();
        files.iter().for_each(|(dir, file)| ignores.add(dir, file));
        ignores
    }

    pub fn add(&mut self, dir: &RelPath, file: &IgnoreFile) {
        self.0.insert(dir.clone(), (Globs::from_lines(&file.text.0), file.is_top));
    }

    /// Whether `path` itself is ignored. The caller knows whether its parent is.
    pub fn ignores(&self, path: &RelPath, is_dir: bool) -> bool {
        for dir in path.ancestors() {
            let Some((globs, is_top)) = self.0.get(dir) else { continue };
            match globs.verdict(path.below(dir).unwrap_or_default(), is_dir) {
                Some(verdict) => return verdict,
                None if *is_top => break,
                None => {}
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RelPath {
        RelPath::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn the_nearest_rule_wins_and_none_crosses_into_a_nested_repository() {
        let mut ignores = Ignores::default();
        for (dir, text, is_top) in [("", "*.log", true), ("a", "!keep.log", false), ("b", "", true)]
        {
            ignores.add(&path(dir), &IgnoreFile { text: Raw(text.into()), is_top });
        }
        let ignored = ["x.log", "a/x.log", "a/keep.log", "b/x.log"];
        assert_eq!(ignored.map(|at| ignores.ignores(&path(at), false)), [true, true, false, false]);
    }

    #[test]
    fn a_glob_covers_what_lies_in_a_directory_that_it_names() {
        let globs = Globs::parse(&["./data/private".into()], "/top".as_ref()).unwrap();
        assert!(globs.covers(&path("data/private/a/b")) && !globs.covers(&path("x/data/private")));
        assert!(globs.may_match_below(&path("data")) && !globs.may_match_below(&path("target")));
    }
}
