//! The tools that immure starts, pinned by hash.
//!
//! A pin covers the executable, the libraries that it loads (glibc is the host's), and the
//! directories of its own search path, where an added file would be loaded in place of another.
//! Pins notice an upgrade, damage or a stray write. They do not stop someone who can write to the
//! toolroot, since `provenance.json` lies there too.

mod catalog;
mod conda;
mod linkage;
mod pin;
mod provenance;
mod setup;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use catalog::{Advisory, advisories};
pub use provenance::{Record, Source};

use crate::error::{Error, Result};
use pin::Recheck;
use provenance::{Provenance, WriteLock};

/// A program that an engine starts.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Crun,
    Podman,
    Conmon,
    Bwrap,
    Runsc,
}

/// The tools that the lock has packages of.
pub const INSTALLABLE: [Tool; 3] = [Tool::Crun, Tool::Podman, Tool::Conmon];

/// A tool whose pins held a moment ago.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Pinned {
    pub tool: Tool,
    pub path: PathBuf,
    pub version: String,
    /// Of the executable.
    pub sha256: String,
}

/// A directory of tools, and what `provenance.json` says of them.
#[derive(Debug)]
pub struct Toolroot {
    dir: PathBuf,
    provenance: Provenance,
}

impl Toolroot {
    /// The user's toolroot. One that does not exist yet is empty.
    pub fn open() -> Result<Self> {
        Self::at(&crate::dirs::toolroot()?)
    }

    pub fn at(dir: &Path) -> Result<Self> {
        Ok(Self { dir: dir.to_owned(), provenance: Provenance::load(dir)? })
    }

    /// The user's toolroot, after installing those of `tools` that were never pinned.
    pub fn ensure(tools: &[Tool]) -> Result<Self> {
        let mut toolroot = Self::open()?;
        toolroot.provide(tools)?;
        Ok(toolroot)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn has(&self, tool: Tool) -> bool {
        self.provenance.tools.contains_key(&tool)
    }

    pub fn records(&self) -> impl Iterator<Item = (Tool, &Record)> {
        self.provenance.tools.iter().map(|(tool, record)| (*tool, record))
    }

    /// Checks the pins of `tool`, hashing only the files whose identity changed.
    pub fn tool(&self, tool: Tool) -> Result<Pinned> {
        self.check(tool, Recheck::Changed)
    }

    /// Checks the pins of `tool`, hashing every file.
    pub fn verify(&self, tool: Tool) -> Result<Pinned> {
        self.check(tool, Recheck::All)
    }

    fn check(&self, tool: Tool, recheck: Recheck) -> Result<Pinned> {
        let record = self.provenance.tools.get(&tool).ok_or_else(|| self.not_pinned(tool))?;
        catalog::refuse_flawed(tool, &record.version)?;
        let refusal = |cause| {
            Error::new(format!("the pin of {tool} does not hold")).because(cause).remedy(match record.source {
                Source::Conda { .. } => format!("reinstall it: immure toolroot install {tool}"),
                Source::Adopted => format!(
                    "if you expected the change, as after an upgrade: immure toolroot adopt {tool} --path {}",
                    crate::text::shell_word(&record.path)
                ),
            })
        };
        let current = record.check(recheck).map_err(refusal)?;
        if current != *record {
            self.remember_identities(tool, record, current);
        }
        // A copied toolroot runs its own executables, whose search path may name the original.
        let copy = record.moved_to(&self.dir.join(tool.to_string()));
        if let Some(copy) = &copy {
            copy.check(recheck).map_err(refusal)?;
        }
        let Record { path, version, sha256, .. } = copy.unwrap_or_else(|| record.clone());
        Ok(Pinned { tool, path, version, sha256 })
    }

    /// Spares the next run the hashing. It is only a saving, so a read-only toolroot is no failure.
    fn remember_identities(&self, tool: Tool, checked: &Record, current: Record) {
        let Some(lock) = WriteLock::try_take(&self.dir) else { return };
        let Ok(mut latest) = Provenance::load(&self.dir) else { return };
        if latest.tools.get(&tool) == Some(checked) {
            latest.tools.insert(tool, current);
            let _ = latest.store(&lock);
        }
    }

    fn not_pinned(&self, tool: Tool) -> Error {
        let verb = if catalog::locked(tool).is_some() { "install" } else { "adopt" };
        Error::new(format!("{tool} is not pinned"))
            .because(format!("the toolroot {} has no record of it", self.dir.display()))
            .remedy(format!("immure toolroot {verb} {tool}"))
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Crun => "crun",
            Self::Podman => "podman",
            Self::Conmon => "conmon",
            Self::Bwrap => "bwrap",
            Self::Runsc => "runsc",
        })
    }
}
