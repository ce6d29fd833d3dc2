//! Moving the checkout from one side of a journal to the other.
//!
//! New versions are first written whole into a staging directory. Each then takes its place by
//! one rename, and what it displaces lands in the staging directory. So a path never holds part
//! of a file, and going back needs no free space. Each run first looks at what is there, so it can
//! be repeated after a crash at any point.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, RenameFlags};
use rustix::io::Errno;

use super::fault;
use super::journal::{Journal, Saved, Shape};
use crate::base::{Result, ResultExt};
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Content, Dir, Node, remove_in};

/// With more files than this, one sync of the file system is quicker than one of each.
const SYNCED_SINGLY: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Back,
}

/// Called before each step. An error stops the work there.
pub type Proceed<'a> = &'a dyn Fn() -> Result<()>;
/// Never stops the work. Rollbacks use it.
pub const ALWAYS: Proceed = &|| Ok(());

pub struct Commit<'a> {
    checkout: &'a Dir,
    journal: &'a Journal,
    pack: Arc<File>,
    direction: Direction,
    moves: Vec<Move<'a>>,
    /// Steps whose path holds neither version, since someone else changed it. They are left alone.
    pub foreign: BTreeSet<usize>,
}

struct Move<'a> {
    /// The place of the step, which is also its name in the staging directory.
    step: usize,
    path: &'a RelPath,
    found: Option<Node>,
    to: Option<&'a Saved>,
}

impl Move<'_> {
    fn slot(&self) -> Vec<u8> {
        self.step.to_string().into_bytes()
    }

    fn staged(&self) -> Option<&Saved> {
        self.to.filter(|to| to.shape != Shape::Dir)
    }
}

pub fn changed_meanwhile() -> io::Error {
    io::Error::other("it changed meanwhile")
}

impl<'a> Commit<'a> {
    /// Finds what is left to do.
    pub fn new(
        checkout: &'a Dir,
        journal: &'a Journal,
        pack: Arc<File>,
        direction: Direction,
    ) -> Result<Self> {
        let mut commit = Self {
            checkout,
            journal,
            pack,
            direction,
            moves: Vec::new(),
            foreign: BTreeSet::new(),
        };
        for (step, path) in journal.steps.iter().map(|step| &step.path).enumerate() {
            commit.classify(step).with_context(|| format!("cannot read {path}"))?;
        }
        Ok(commit)
    }

    fn classify(&mut self, at: usize) -> io::Result<()> {
        let step = &self.journal.steps[at];
        let (from, to) = match self.direction {
            Direction::Forward => (step.before.as_ref(), step.after.as_ref()),
            Direction::Back => (step.after.as_ref(), step.before.as_ref()),
        };
        let found = self.checkout.node_at(&step.path)?;
        let holds = |saved| self.holds(self.checkout, &step.path, found.as_ref(), saved);
        if holds(to)? {
            return Ok(());
        }
        // Between a directory and what replaces it, the path is empty for a moment.
        let between =
            found.is_none() && [from, to].iter().flatten().any(|side| side.shape == Shape::Dir);
        let blocked = found == Some(Node::Dir) && to.is_some() && self.has_strangers(&step.path)?;
        match (between || holds(from)?) && !blocked {
            true => self.moves.push(Move { step: at, path: &step.path, found, to }),
            false => _ = self.foreign.insert(at),
        }
        Ok(())
    }

    fn has_strangers(&self, dir: &RelPath) -> io::Result<bool> {
        let listing = self.checkout.descend(dir)?.map_or(Ok(Vec::new()), |dir| dir.list())?;
        let is_step = |path: RelPath| {
            self.journal.steps.binary_search_by(|step| step.path.cmp(&path)).is_ok()
        };
        Ok(!listing.iter().all(|entry| is_step(dir.join(&entry.name))))
    }

    fn holds(
        &self,
        root: &Dir,
        path: &RelPath,
        found: Option<&Node>,
        saved: Option<&Saved>,
    ) -> io::Result<bool> {
        let (Some(found), Some(saved)) = (found, saved) else {
            return Ok(found.is_none() && saved.is_none());
        };
        Ok(match (found, &saved.shape, self.content(saved)) {
            (Node::File { .. }, _, Some(content)) => {
                found.is_executable() == (saved.mode & 0o100 != 0)
                    && content.same_as(&Content::at(root, path)?)?
            }
            (Node::Link(found), Shape::Link(saved), _) => found == saved,
            (Node::Dir, Shape::Dir, _) | (Node::Fifo, Shape::Fifo, _) => true,
            _ => false,
        })
    }

    pub fn content(&self, saved: &Saved) -> Option<Content> {
        let Shape::File { start, len } = saved.shape else { return None };
        Some(Content::Span { file: self.pack.clone(), start, len })
    }

    /// Writes the new versions aside. No file of the user's is touched yet.
    pub fn stage(&self, proceed: Proceed) -> Result<()> {
        if self.moves.is_empty() {
            return Ok(());
        }
        let staging = self.staging().context("cannot make a staging directory in the checkout")?;
        let singly = self.moves.len() <= SYNCED_SINGLY;
        for step in &self.moves {
            let Some(to) = step.staged() else { continue };
            proceed()?;
            self.stage_one(&staging, &step.slot(), to, singly)
                .with_context(|| format!("cannot write {}", step.path))?;
        }
        if !singly {
            fs::syncfs(&staging).context("cannot write to the checkout")?;
        }
        Ok(())
    }

    fn staging(&self) -> io::Result<Dir> {
        fault::point()?;
        let name = self.journal.staging.as_bytes();
        if let Some(staging) = self.checkout.try_child(name)? {
            return Ok(staging);
        }
        fs::mkdirat(self.checkout, name, Mode::RWXU)?;
        let staging = self.checkout.child(name)?;
        // After a crash, `git add -A` must not pick these up.
        staging.write(b".gitignore", b"*\n")?;
        Ok(staging)
    }

    fn stage_one(&self, staging: &Dir, slot: &[u8], to: &Saved, sync: bool) -> io::Result<()> {
        // On the way back, the slot usually holds the very file that was displaced.
        if let Some(found) = staging.node(slot)? {
            let has_mode = !matches!(found, Node::File { mode, .. } if mode != to.mode);
            if has_mode
                && self.holds(staging, &RelPath::default().join(slot), Some(&found), Some(to))?
            {
                return Ok(());
            }
            remove_in(staging, slot)?;
        }
        fault::point()?;
        let mode = Mode::from_raw_mode(to.mode);
        match (&to.shape, self.content(to)) {
            (Shape::Link(target), _) => fs::symlinkat(&target.0, staging, slot)?,
            (_, None) => fs::mknodat(staging, slot, FileType::Fifo, mode, 0)?,
            (_, Some(content)) => {
                let file = staging.create(slot, 0o600)?;
                fault::point()?;
                content.write_to(&file)?;
                staging.give(slot, to.owner);
                modeless_is_fine(fs::fchmod(&file, mode))?;
                return if sync { file.sync_all() } else { Ok(()) };
            }
        }
        staging.give(slot, to.owner);
        Ok(())
    }

    /// Removes what goes, deepest first, and then renames what comes into place, parents first.
    pub fn switch(&mut self, proceed: Proceed) -> Result<()> {
        let Some(staging) = self
            .checkout
            .try_child(self.journal.staging.as_bytes())
            .context("cannot open the staging directory")?
        else {
            return Ok(());
        };
        let moves = std::mem::take(&mut self.moves);
        let leaving = moves.iter().rev().map(|step| (step, Self::vacate as Act));
        for (step, act) in leaving.chain(moves.iter().map(|step| (step, Self::fill as Act))) {
            if self.foreign.contains(&step.step) {
                continue;
            }
            proceed()?;
            match act(self.checkout, &staging, step) {
                Err(error) if self.direction == Direction::Back && is_interference(&error) => {
                    self.foreign.insert(step.step);
                }
                done => done.with_context(|| format!("cannot change {}", step.path))?,
            }
        }
        self.sync(&moves).context("cannot write to the checkout")
    }

    fn vacate(checkout: &Dir, staging: &Dir, step: &Move) -> io::Result<()> {
        let Some(found) =
            step.found.as_ref().filter(|found| found.is_dir() || step.staged().is_none())
        else {
            return Ok(());
        };
        fault::point()?;
        let (parent, name) = (checkout.parent_of(step.path)?, step.path.name());
        if found.is_dir() {
            return match fs::unlinkat(&parent, name, AtFlags::REMOVEDIR) {
                // What the user put there since keeps its directory.
                Err(Errno::NOTEMPTY) if step.to.is_none() => Ok(()),
                removed => Ok(removed?),
            };
        }
        expect(&parent, name, found)?;
        fs::renameat(&parent, name, staging, step.slot())?;
        expect(staging, &step.slot(), found)
            .inspect_err(|_| drop(staging.rename_new(&step.slot(), &parent, name)))
    }

    fn fill(checkout: &Dir, staging: &Dir, step: &Move) -> io::Result<()> {
        let Some(to) = step.to else { return Ok(()) };
        fault::point()?;
        let (parent, name, slot) = (checkout.parent_of(step.path)?, step.path.name(), step.slot());
        match &step.found {
            _ if to.shape == Shape::Dir => {
                let mode = Mode::from_raw_mode(to.mode | 0o700);
                fs::mkdirat(&parent, name, mode)?;
                parent.give(name, to.owner);
                modeless_is_fine(fs::fchmod(parent.child(name)?, mode))
            }
            None | Some(Node::Dir) => staging.rename_new(&slot, &parent, name),
            Some(found) => {
                expect(&parent, name, found)?;
                let exchange =
                    || fs::renameat_with(staging, &slot, &parent, name, RenameFlags::EXCHANGE);
                match exchange() {
                    // An editor may have saved in the instant before.
                    Ok(()) => expect(staging, &slot, found).inspect_err(|_| _ = exchange()),
                    Err(Errno::INVAL) => Ok(fs::renameat(staging, &slot, &parent, name)?),
                    Err(error) => Err(error.into()),
                }
            }
        }
    }

    fn sync(&self, moves: &[Move]) -> io::Result<()> {
        fault::point()?;
        let parents: BTreeSet<RelPath> = moves.iter().map(|step| step.path.parent()).collect();
        if parents.len() > SYNCED_SINGLY {
            return Ok(fs::syncfs(self.checkout)?);
        }
        for parent in &parents {
            self.checkout.descend(parent)?.map(fs::fsync).transpose()?;
        }
        Ok(())
    }
}

type Act = fn(&Dir, &Dir, &Move) -> io::Result<()>;

/// Fails unless `name` is still `expected`. The ctime is not compared, since a rename changes it.
fn expect(dir: &Dir, name: &[u8], expected: &Node) -> io::Result<()> {
    let same = match (dir.node(name)?, expected) {
        (Some(Node::File { stamp: now, .. }), Node::File { stamp, .. }) => {
            (now.size, now.mtime) == (stamp.size, stamp.mtime)
        }
        (found, _) => found.as_ref() == Some(expected),
    };
    if same { Ok(()) } else { Err(changed_meanwhile()) }
}

fn is_interference(error: &io::Error) -> bool {
    use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotFound, Other};
    matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotFound | Other)
}

fn modeless_is_fine(changed: rustix::io::Result<()>) -> io::Result<()> {
    match changed {
        Err(Errno::PERM | Errno::OPNOTSUPP) => Ok(()),
        changed => Ok(changed?),
    }
}
