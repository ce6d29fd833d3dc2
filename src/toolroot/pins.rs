//! A toolroot directory, and the check of the pins in it.

use std::path::{Path, PathBuf};

use super::catalog;
use super::pin::Recheck;
use super::provenance::{Provenance, Record, Source, WriteLock};
use crate::base::{Context, Error, ErrorKind, Result, text};
use crate::record::{Pinned, Tool};

/// The tools that the lock has packages of.
pub const INSTALLABLE: [Tool; 3] = [Tool::Crun, Tool::Podman, Tool::Conmon];

/// A directory of tools, and what `provenance.json` says of them.
#[derive(Debug)]
pub struct Toolroot {
    pub(super) context: Context,
    pub(super) dir: PathBuf,
    pub(super) provenance: Provenance,
}

impl Toolroot {
    /// The user's toolroot. One that does not exist yet is empty.
    pub fn open(context: &Context) -> Result<Self> {
        let dir = context.toolroot_dir()?;
        Ok(Self { context: context.clone(), provenance: Provenance::load(&dir)?, dir })
    }

    /// The user's toolroot, after installing those of `tools` that were never pinned.
    pub fn ensure(tools: &[Tool], context: &Context) -> Result<Self> {
        let mut toolroot = Self::open(context)?;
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
            ErrorKind::Denied.error(format!("the pin of {tool} does not hold")).because(cause).remedy(match record.source {
                Source::Conda { .. } => format!("reinstall it: immure toolroot install {tool}"),
                Source::Adopted => format!(
                    "if you expected the change, as after an upgrade: immure toolroot adopt {tool} --path {}",
                    text::shell_word(&record.path)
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

    /// Stores new file identities, so that the next run need not hash. A read-only toolroot is no
    /// failure.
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
        ErrorKind::NotFound
            .error(format!("{tool} is not pinned"))
            .because(format!("the toolroot {} has no record of it", self.dir.display()))
            .remedy(format!("immure toolroot {verb} {tool}"))
    }
}
