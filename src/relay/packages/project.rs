//! What a checkout's files say of its packages. They are hints, and give no authority.

use std::path::{Path, PathBuf};

use crate::policy::grant::{Ecosystem, Url};

const MARKS: [(Ecosystem, &[&str]); 5] = [
    (Ecosystem::Npm, &["package.json"]),
    (
        Ecosystem::Pip,
        &["pyproject.toml", "requirements.txt", "requirements-dev.txt", "setup.py", "Pipfile"],
    ),
    (Ecosystem::Cargo, &["Cargo.toml"]),
    (Ecosystem::Go, &["go.mod"]),
    (Ecosystem::Maven, &["pom.xml"]),
];
const LOCK_FILES: [&str; 5] =
    ["uv.lock", "pylock.toml", "package-lock.json", "pnpm-lock.yaml", "yarn.lock"];
const MAX_DIRECTORIES: usize = 500;
const MAX_LOCK_FILE: u64 = 32 << 20;
const MAX_ORIGINS: usize = 16;

/// The top of the checkout, and the directories up to two levels below it.
fn directories(top: &Path) -> Vec<PathBuf> {
    let below = |dir: &PathBuf| {
        let is_source = |name: &str| {
            !name.starts_with('.') && !["node_modules", "target", "vendor", "venv"].contains(&name)
        };
        let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
        entries
            .filter(move |entry| {
                entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && is_source(&entry.file_name().to_string_lossy())
            })
            .map(|entry| entry.path())
    };
    let levels = std::iter::successors(Some(vec![top.to_owned()]), |level| {
        Some(level.iter().flat_map(below).take(MAX_DIRECTORIES).collect())
    });
    levels.take(3).flatten().collect()
}

pub fn ecosystems(checkout: &Path) -> Vec<Ecosystem> {
    let directories = directories(checkout);
    let is_used = |names: &[&str]| {
        directories.iter().any(|dir| names.iter().any(|name| dir.join(name).exists()))
    };
    MARKS.iter().filter(|(_, names)| is_used(names)).map(|(ecosystem, _)| *ecosystem).collect()
}

/// The origins from which the lock files download. A client goes there without asking an index.
pub fn locked_origins(checkout: &Path) -> Vec<Url> {
    let mut origins = Vec::new();
    let files =
        directories(checkout).into_iter().flat_map(|dir| LOCK_FILES.map(|name| dir.join(name)));
    for file in files.filter(|file| {
        file.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_LOCK_FILE)
    }) {
        let text = std::fs::read_to_string(file).unwrap_or_default();
        let urls = text
            .split(['"', '\'', ' ', '#', '}', '\n'])
            .filter(|word| [".whl", ".tar.gz", ".tgz"].iter().any(|end| word.ends_with(end)));
        for (origin, _) in urls.filter_map(super::index::split_url) {
            if !origins.contains(&origin) && origins.len() < MAX_ORIGINS {
                origins.push(origin);
            }
        }
    }
    origins
}
