//! `provenance.json`: where each tool came from, and its pins.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::catalog;
use super::linkage::{self, of};
use super::pin::{FilePin, Recheck, SearchPin};
use crate::base::text::shell_word;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, dirs};
use crate::record::Tool;

const FILE: &str = "provenance.json";
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Provenance {
    version: u32,
    pub tools: BTreeMap<Tool, Record>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub path: PathBuf,
    pub version: String,
    pub sha256: String,
    pub source: Source,
    pinned_at: jiff::Timestamp,
    /// The executable, then its libraries.
    files: Vec<FilePin>,
    search_path: Vec<SearchPin>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Source {
    /// The locked conda-forge package, installed under `prefix`.
    Conda { prefix: PathBuf, build: String, package_sha256: String },
    /// The system's own, left where it is.
    Adopted,
}

/// The lock for changing a toolroot. Readers need none, since `provenance.json` is replaced whole.
pub struct WriteLock {
    dir: PathBuf,
    _held: File,
}

impl Provenance {
    pub fn load(dir: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let path = dir.join(FILE);
        let unreadable = || ErrorKind::Damaged.error(format!("cannot read {}", path.display()));
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { version: VERSION, tools: BTreeMap::new() });
            }
            Err(error) => {
                let remedy = "point IMMURE_TOOLROOT at a directory that you can read";
                return Err(unreadable().because(error).remedy(remedy));
            }
        };
        let cause = match serde_json::from_slice::<Self>(&bytes) {
            Ok(loaded) if loaded.version != VERSION => format!("unknown format {}", loaded.version),
            Ok(loaded) if loaded.tools.values().all(Record::pins_its_executable) => {
                return Ok(loaded);
            }
            Ok(_) => "a tool's path or hash differs from its pin".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(match serde_json::from_slice(&bytes) {
            Ok(Head { version }) if version > VERSION => unreadable()
                .with_kind(ErrorKind::NewerVersion)
                .because(format!("a newer immure wrote it, in format {version}"))
                .remedy("upgrade immure, or point IMMURE_TOOLROOT at another directory"),
            _ => (unreadable().because(cause))
                .remedy(format!("rm {} && immure toolroot install", shell_word(&path))),
        })
    }

    pub fn store(&self, lock: &WriteLock) -> Result<()> {
        let path = lock.dir.join(FILE);
        let json = serde_json::to_vec_pretty(self).context("cannot encode the provenance")?;
        dirs::replace_file(&path, &json, 0o644)?;
        fs::set_permissions(&path, Permissions::from_mode(0o644))
            .with_context(|| format!("cannot make {} readable", path.display()))
    }
}

impl Record {
    /// Pins the executable at `path` as it is now.
    pub fn take(tool: Tool, path: &Path, source: Source, context: &Context) -> Result<Self> {
        let failed = |cause: String| {
            ErrorKind::InvalidInput.error(format!("cannot pin {tool}")).because(cause)
        };
        let executable = FilePin::take(path).map_err(failed)?;
        let linkage = of(path, context).with_context(|| format!("cannot pin {tool}"))?;
        let version = linkage::version(tool, path)?;
        catalog::refuse_flawed(tool, &version)?;
        let sha256 = executable.sha256.clone();
        let libraries = linkage.libraries.iter().map(|library| FilePin::take(library));
        let files = [Ok(executable)].into_iter().chain(libraries);
        let search_path = linkage.search_path.iter().map(|dir| SearchPin::take(dir));
        Ok(Self {
            path: path.to_owned(),
            version,
            sha256,
            source,
            pinned_at: jiff::Timestamp::now(),
            files: files.collect::<Result<_, _>>().map_err(failed)?,
            search_path: search_path.collect::<Result<_, _>>().map_err(failed)?,
        })
    }

    pub fn files(&self) -> usize {
        self.files.len()
    }

    /// The same record with today's identities, or what differs.
    pub(super) fn check(&self, recheck: Recheck) -> Result<Self, String> {
        let mut current = self.clone();
        for file in &mut current.files {
            *file = file.check(recheck)?;
        }
        for dir in &mut current.search_path {
            *dir = dir.check(recheck)?;
        }
        Ok(current)
    }

    /// This record for a copy of the installed files at `here`, if that is not where they were put.
    pub(super) fn moved_to(&self, here: &Path) -> Option<Self> {
        let Source::Conda { prefix, .. } = &self.source else { return None };
        if prefix == here || here.canonicalize().is_ok_and(|real| real == *prefix) {
            return None;
        }
        let mut copy = self.clone();
        let files = copy.files.iter_mut().map(|file| &mut file.path);
        let dirs = copy.search_path.iter_mut().map(|dir| &mut dir.path);
        for path in files.chain(dirs).chain([&mut copy.path]) {
            if let Ok(rest) = path.strip_prefix(prefix) {
                *path = here.join(rest);
            }
        }
        Some(copy)
    }

    fn pins_its_executable(&self) -> bool {
        self.files.first().is_some_and(|pin| pin.path == self.path && pin.sha256 == self.sha256)
    }
}

impl WriteLock {
    /// Creates the toolroot if need be, and waits for any other writer.
    pub fn take(dir: &Path) -> Result<Self> {
        let take = || -> std::io::Result<Self> {
            if !dir.exists() {
                fs::create_dir_all(dir)?;
                fs::set_permissions(dir, Permissions::from_mode(0o755))?;
            }
            let file = Self::open(dir)?;
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                tell("waiting for another immure that is setting up the toolroot");
            }
            file.lock()?;
            Ok(Self { dir: dir.canonicalize()?, _held: file })
        };
        take().map_err(|error| {
            Error::new(format!("cannot change the toolroot {}", dir.display()))
                .because(error)
                .remedy("point IMMURE_TOOLROOT at a directory that you can write to")
        })
    }

    pub fn try_take(dir: &Path) -> Option<Self> {
        let file = Self::open(dir).ok()?;
        file.try_lock().ok().map(|()| Self { dir: dir.to_owned(), _held: file })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    fn open(dir: &Path) -> std::io::Result<File> {
        File::options().create(true).append(true).open(dir.join(".lock"))
    }
}

pub fn tell(line: &str) {
    let _ = writeln!(std::io::stderr(), "immure: {line}");
}
