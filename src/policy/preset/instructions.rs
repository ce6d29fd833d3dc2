//! Finds the instruction files outside the checkout that an agent would read there.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::text::shell_word;
use crate::host::paths::normalised;
use crate::host::route::SymlinkRoute;

const MAX_IMPORTS: usize = 64;
const MAX_FILE: u64 = 1 << 20;

/// A resolved source, and where it is shown.
pub type Shown = (PathBuf, PathBuf);

/// The mounts that show `path` at `target`. A link would dangle inside, so a directory that holds
/// links comes in entry by entry, as one written `DIRECTORY/*` does.
pub fn mounts(path: &Path, target: &Path, checkout: &Path) -> Vec<Shown> {
    let (path, target, singly) = match path.parent().zip(target.parent()) {
        Some((directory, target)) if path.ends_with("*") => (directory, target, true),
        _ => (path, target, false),
    };
    let entries: Vec<_> = fs::read_dir(path).into_iter().flatten().flatten().collect();
    let mut wanted = vec![(path.to_owned(), target.to_owned())];
    if singly || entries.iter().any(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
        let shown = |entry: &&fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        wanted = entries
            .iter()
            .filter(shown)
            .map(|entry| (entry.path(), target.join(entry.file_name())))
            .collect();
        wanted.sort();
    }
    wanted
        .into_iter()
        .filter_map(|(path, target)| Some((source_of(&path, checkout)?, target)))
        .collect()
}

/// What the checkout controls could be a link to anything, or a file that `hide` names.
fn source_of(path: &Path, checkout: &Path) -> Option<PathBuf> {
    let source = SymlinkRoute::follow(path, checkout).ok().filter(|route| !route.inside)?.resolved;
    ((source.is_file() || source.is_dir()) && !checkout.starts_with(&source)).then_some(source)
}

/// Whether `source` may be shown for the instructions `name` in `dir`, which is above the checkout.
///
/// Such a directory may be another repository or `/tmp`, so a link there could lead to anything.
pub fn is_genuine(source: &Path, dir: &Path, name: &Path, checkout: &Path) -> bool {
    let owner = |path: &Path| path.symlink_metadata().ok().map(|found| found.uid());
    let is_trusted = |path: &Path| [Some(0), owner(checkout)].contains(&owner(path));
    let path = dir.join(name);
    (source.starts_with(&path) || (source.starts_with(dir) && is_markdown(source)))
        && path.ancestors().take_while(|step| *step != dir).chain([source]).all(is_trusted)
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "md") && path.is_file()
}

/// Follows the `@PATH` in instruction files.
pub struct Imports<'a> {
    pub home: &'a Path,
    pub checkout: &'a Path,
    pub mounts: Vec<Shown>,
    pub notes: Vec<String>,
}

impl Imports<'_> {
    /// Adds what `file` imports, and what that does in turn. A file that the user may not have written
    /// is followed only to Markdown `within` its own directory. Any other import is named in a note.
    pub fn follow(&mut self, (source, target): &Shown, within: Option<&Path>) {
        let is_text = is_markdown(source)
            && source
                .symlink_metadata()
                .is_ok_and(|found| found.is_file() && found.len() <= MAX_FILE);
        let bytes = if is_text { fs::read(source).unwrap_or_default() } else { Vec::new() };
        for name in imported(&encoding_rs::UTF_8.decode(&bytes).0) {
            let beside = |file: &Path| match name.strip_prefix("~/") {
                Some(rest) => self.home.join(rest),
                None => file.with_file_name(name),
            };
            let found = [source, target]
                .into_iter()
                .find_map(|file| source_of(&beside(file), self.checkout));
            let Some(found) = found.filter(|found| found.is_file()) else { continue };
            let import = (found, normalised(&beside(target)));
            if self.mounts.contains(&import) || self.mounts.len() + self.notes.len() >= MAX_IMPORTS
            {
                continue;
            }
            if within.is_some_and(|dir| !import.0.starts_with(dir) || !is_markdown(&import.0)) {
                let (file, import) = (shell_word(target), shell_word(&import.0));
                self.notes.push(format!(
                    "{file} imports {import}, which stays out; if you agree, give --read {import}"
                ));
                continue;
            }
            self.mounts.push(import.clone());
            self.follow(&import, within);
        }
    }
}

/// The words that start with `@`, outside blocks of code.
fn imported(text: &str) -> impl Iterator<Item = &str> {
    let prose = text.split("```").step_by(2);
    prose
        .flat_map(str::split_whitespace)
        .filter_map(|word| word.strip_prefix('@'))
        .map(|name| name.trim_end_matches(['.', ',', ';', ')']))
}
