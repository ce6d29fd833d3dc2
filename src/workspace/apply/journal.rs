//! The record of an apply, written whole before the checkout is touched.
//!
//! `applies/open` is the apply or the undo under way. One rename gives it a number once it is
//! whole. Whoever finds it still open takes the checkout back to the `before` of every step.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::{ErrorKind, Result, ResultExt, dirs};
use crate::workspace::manifest::{self, ManifestEntry};
use crate::workspace::open::Workspace;
use crate::workspace::path::{Raw, RelPath};
use crate::workspace::tree::numbered;
use crate::workspace::tree::{Dir, Pack, remove_in};

const APPLIES: &[u8] = b"applies";
const OPEN: &str = "open";
const JOURNAL: &str = "journal.json";
const PACK: &[u8] = b"contents";

#[derive(Debug, Serialize, Deserialize)]
pub struct Journal {
    pub version: u32,
    pub request: ApplyRequest,
    /// Which state of the tree was applied. A later one has a larger number.
    #[serde(default)]
    pub epoch: u64,
    /// The directory at the top of the checkout where files wait for their turn.
    pub staging: RelPath,
    /// In the order of their paths.
    pub steps: Vec<Step>,
    /// The worker's versions that the checkout now has, or has merged.
    pub taken: BTreeMap<RelPath, Option<ManifestEntry>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub path: RelPath,
    pub before: Option<Saved>,
    pub after: Option<Saved>,
}

/// All that is needed to make an entry of the checkout again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Saved {
    pub shape: Shape,
    pub mode: u32,
    pub owner: (u32, u32),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Dir,
    /// Its bytes are in the journal's pack.
    File {
        start: u64,
        len: u64,
    },
    Link(Raw),
    Fifo,
}

pub struct Journals<'a>(&'a Dir);

impl<'a> Journals<'a> {
    pub fn of(workspace: &'a Workspace) -> Self {
        Self(&workspace.home)
    }

    fn dir(&self, name: &str) -> io::Result<Dir> {
        self.0.child(APPLIES)?.child(name.as_bytes())
    }

    /// The numbers of the finished applies, oldest first.
    pub fn numbers(&self) -> Result<Vec<u32>> {
        let listing =
            self.0.try_child(APPLIES).and_then(|dir| dir.map_or(Ok(Vec::new()), |dir| dir.list()));
        let listing = listing.context("cannot list the journals")?;
        Ok(numbered(&listing))
    }

    pub fn load(&self, number: u32) -> Result<Journal> {
        let dir = self.dir(&number.to_string()).context("cannot open a journal")?;
        manifest::load(&dir, JOURNAL)?
            .ok_or_else(|| ErrorKind::Damaged.error(format!("apply {number} has no journal")))
    }

    /// Loads a journal, or gives `None` if it is damaged. What it took is then offered again, and
    /// merges as no change.
    pub fn load_if_intact(&self, number: u32) -> Result<Option<Journal>> {
        manifest::ignore_damage(self.load(number).map(Some))
    }

    pub fn pack(&self, number: u32) -> io::Result<File> {
        open_pack(&self.dir(&number.to_string())?)
    }

    pub fn is_interrupted(&self) -> bool {
        self.dir(OPEN).is_ok_and(|dir| matches!(dir.stat(JOURNAL.as_bytes()), Ok(Some(_))))
    }

    pub fn interrupted(&self) -> Result<Option<(Journal, File)>> {
        let Ok(dir) = self.dir(OPEN) else { return Ok(None) };
        let damaged = |cause| ErrorKind::Damaged.error("cannot open a journal").because(cause);
        let with_pack = |journal| Ok((journal, open_pack(&dir).map_err(damaged)?));
        manifest::load(&dir, JOURNAL)?.map(with_pack).transpose()
    }

    /// Starts a journal, which counts for nothing until it is `recorded`.
    pub fn begin(&self) -> io::Result<Pack> {
        self.drop_open()?;
        Ok(Pack::new(self.0.make(APPLIES)?.make(OPEN.as_bytes())?.create(PACK, 0o600)?))
    }

    pub fn record(&self, journal: &Journal, pack: Pack) -> io::Result<File> {
        let pack = pack.finish()?;
        pack.sync_all()?;
        manifest::store(&self.dir(OPEN)?, JOURNAL, journal, true)?;
        rustix::fs::fsync(self.0.child(APPLIES)?)?;
        rustix::fs::fsync(self.0)?;
        Ok(pack)
    }

    pub fn close(&self, number: u32) -> io::Result<()> {
        self.rename(OPEN, &number.to_string())
    }

    pub fn reopen(&self, number: u32) -> io::Result<()> {
        self.drop_open()?;
        self.rename(&number.to_string(), OPEN)
    }

    /// Moves a damaged open journal out of the way, and returns its path in the workspace.
    pub fn set_aside(&self) -> io::Result<RelPath> {
        let name = format!("damaged-{}", dirs::random_hex(4));
        self.rename(OPEN, &name).map(|()| RelPath::default().join(APPLIES).join(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let applies = self.0.child(APPLIES)?;
        rustix::fs::renameat(&applies, from, &applies, to)?;
        Ok(rustix::fs::fsync(&applies)?)
    }

    pub fn drop_open(&self) -> io::Result<()> {
        let Ok(open) = self.dir(OPEN) else { return Ok(()) };
        // First, so that no journal is ever left without its pack.
        remove_in(&open, JOURNAL.as_bytes())?;
        remove_in(&self.0.child(APPLIES)?, OPEN.as_bytes())
    }
}

/// Whether the workspace in `dir` has an apply that is under way or was interrupted.
pub fn has_open_journal(dir: &Path) -> bool {
    RelPath::default().join(APPLIES).join(OPEN).join(JOURNAL).under(dir).exists()
}

fn open_pack(dir: &Dir) -> io::Result<File> {
    Ok(dir.file(PACK)?.ok_or(io::ErrorKind::NotFound)?.0)
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ApplyRequest {
    /// Only changes at or below these. A held-back or ignored path is applied if it is one of them.
    pub paths: Vec<RelPath>,
    /// Go on despite conflicts: mark those in text, and leave the others unapplied.
    pub markers: bool,
    #[serde(skip)]
    pub dry_run: bool,
}
